"""Makes a `Config`. Later layers win: defaults, facts, files, `_CONDOR_*` variables, overrides."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

from minipool.languages.config.catalog import EXACT
from minipool.languages.config.facts import detect_facts, subsystem_facts
from minipool.languages.config.inventory import take_inventory
from minipool.languages.config.stock import STOCK_MACROS
from minipool.languages.config.templates import template_text
from minipool.languages.config.values import Config, Note
from minipool.languages.macros import MacroError, MacroTable, Origin
from minipool.languages.macros.limits import MAX_INCLUDES
from minipool.languages.macros.origin import COMMAND_LINE
from minipool.languages.macros.reader import Reader, locate
from minipool.languages.macros.sources import command_text, file_text

_NOTHING: Mapping[str, str] = MappingProxyType({})
_VARIABLE = re.compile(r"_CONDOR_([\w.]+)", re.IGNORECASE | re.ASCII)
_COLON_ASSIGNMENT = re.compile(r"([\w.]+)\s*:\s*(.*)", re.ASCII)
_IMAGINARY_HOST = {
    "FULL_HOSTNAME": "localhost",
    "HOSTNAME": "localhost",
    "IP_ADDRESS": "127.0.0.1",
    "ARCH": "X86_64",
    "OPSYS": "LINUX",
    "DETECTED_CPUS": "4",
    "DETECTED_MEMORY": "8192",
    "DETECTED_DISK": str(100 * 2**20),
}


def load_config(
    files: Sequence[str | os.PathLike[str]],
    *,
    subsystem: str = "",
    facts: Mapping[str, str] = _NOTHING,
    overrides: Mapping[str, str] = _NOTHING,
) -> Config:
    """Read files as the daemon `subsystem` sees them. `facts` replace what is detected."""
    detected = detect_facts(facts.get("LOCAL_DIR") or os.path.expanduser("~"))
    if files:
        detected["CONFIG_ROOT"] = os.path.dirname(os.path.abspath(files[0]))
    loader = _Loader(subsystem, {**detected, **facts}, os.environ)
    for path in files:
        loader.read(file_text(path), os.fspath(path))
        loader.read_local_files()
    for variable, value in os.environ.items():
        if match := _VARIABLE.fullmatch(variable):
            loader.table.set(match[1], value, Origin(f"${variable}"))
    return loader.finish(overrides)


def config_from_text(text: str, *, name: str = "config", subsystem: str = "") -> Config:
    """A `Config` that is the same on every host: no environment, 4 CPUs and 8,192 MB."""
    loader = _Loader(subsystem, _IMAGINARY_HOST, _NOTHING)
    loader.read(text, name)
    return loader.finish(_NOTHING)


class _SettingsTable(MacroTable):
    def set(self, name: str, text: str, origin: Origin | None = None) -> None:
        """Defines a macro. As in HTCondor, a truth value that repeats the default is spelt so."""
        setting = EXACT.get(name.upper())
        default = (setting and setting.default) or ""
        if text.lower() == default.lower() and text.lower() in ("true", "false"):
            text = default
        super().set(name, text, origin)


class _Loader:
    def __init__(
        self, subsystem: str, facts: Mapping[str, str], environ: Mapping[str, str]
    ) -> None:
        self.table = _SettingsTable(prefix=subsystem, environ=dict(environ))
        self._warnings: list[Note] = []
        self._reader = Reader(self.table, use=template_text, on_warning=self._warn)
        self._local_sources: set[str] = set()
        defaults = {setting.name: setting.default for setting in EXACT.values() if setting.default}
        # Roles and `$(DAEMON_LIST), X` build on the master alone. See `finish`.
        defaults["DAEMON_LIST"] = "MASTER"
        for layer in (STOCK_MACROS, defaults, subsystem_facts(subsystem), facts):
            for name, value in layer.items():
                self.table.set(name, value)

    def read(self, text: str, name: str) -> None:
        for statement in self._reader.read_text(text, name):
            # HTCondor's early configurations wrote their expressions as `START : True`.
            if not (match := _COLON_ASSIGNMENT.fullmatch(statement.text)):
                raise statement.not_understood()
            self.table.set(match[1], match[2], statement.origin)

    def read_local_files(self) -> None:
        """Read what LOCAL_CONFIG_DIR and LOCAL_CONFIG_FILE name, and what that names in turn."""
        while True:
            before = len(self._local_sources)
            config = self._config()
            folders = filter(os.path.isdir, _paths(config, "LOCAL_CONFIG_DIR"))
            files = [path for folder in folders for path in _files_in(folder, config)]
            self._read_new(files, config.origin("LOCAL_CONFIG_DIR"))
            config = self._config()
            self._read_new(_named_files(config), config.origin("LOCAL_CONFIG_FILE"))
            if len(self._local_sources) == before:
                return

    def finish(self, overrides: Mapping[str, str]) -> Config:
        for name, value in overrides.items():
            self.table.set(name, value, COMMAND_LINE)
        if self._config().origin("DAEMON_LIST") is None:
            self.table.set("DAEMON_LIST", EXACT["DAEMON_LIST"].default or "")
        return self._config()

    def _config(self) -> Config:
        return Config(
            self.table,
            inventory=take_inventory,
            warnings=self._warnings,
            excused=frozenset(
                macro.name
                for macro in self.table
                if macro.used or macro.origin in self._reader.template_lines
            ),
        )

    def _warn(self, message: str, origin: Origin) -> None:
        self._warnings.append(Note("warning", "", origin, message))

    def _read_new(self, sources: Iterable[str], origin: Origin | None) -> None:
        for source in sources:
            if source in self._local_sources:
                continue
            self._local_sources.add(source)
            if len(self._local_sources) > MAX_INCLUDES:
                raise MacroError(f"more than {MAX_INCLUDES:,} local configuration files", origin)
            if source.endswith("|"):
                self.read(command_text(source[:-1], origin), f"output of `{source[:-1].strip()}`")
            else:
                self.read(file_text(source, origin), source)


def _named_files(config: Config) -> list[str]:
    text = config.text("LOCAL_CONFIG_FILE") or ""
    if text.endswith("|"):
        return [text]
    required = config.boolean("REQUIRE_LOCAL_CONFIG_FILE")
    paths = _paths(config, "LOCAL_CONFIG_FILE")
    return [path for path in paths if required or os.path.exists(path)]


def _paths(config: Config, name: str) -> Iterator[str]:
    """The paths in a list. A space separates two, unless it is part of a path that exists."""
    origin = config.origin(name)
    for item in filter(None, map(str.strip, (config.text(name) or "").split(","))):
        for path in [item] if os.path.exists(locate(item, origin)) else item.split():
            yield os.path.normpath(locate(path, origin))


def _files_in(folder: str, config: Config) -> list[str]:
    setting = "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"
    try:
        excluded = re.compile(config.text(setting) or "^$")
        names = sorted(os.listdir(folder))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise config.mistake(setting, f"not a regular expression: {error}") from None
    except OSError as error:
        cause = f"cannot list {folder}: {error.strerror}"
        raise config.mistake("LOCAL_CONFIG_DIR", cause) from None
    paths = (os.path.join(folder, name) for name in names if not excluded.search(name))
    return list(filter(os.path.isfile, paths))
