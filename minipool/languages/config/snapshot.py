"""A checked configuration, stored so that daemons never read a file that someone is editing.

Values stay unexpanded, so each daemon still sees its own `STARTD.X`. Only `$ENV` and the random
functions are resolved, since every daemon must get the same answer from them.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.languages.config.inventory import take_inventory
from minipool.languages.config.values import Config, Note
from minipool.languages.macros import Macro, MacroError, MacroTable, Origin
from minipool.languages.macros.syntax import references
from minipool.system.home import Home, read_document, write_document


def save_snapshot(config: Config, path: Path, mode: int = 0o600) -> str:
    """Store the configuration whole or not at all, and return its new stamp."""
    macros = config.table.definitions()
    config.table.forget_use()
    texts = [_resolved(macro, config.table) for macro in macros]
    stamp = os.urandom(8).hex()
    document = {
        "stamp": stamp,
        "macros": [
            (macro.name, text, macro.origin, macro.replaced)
            for macro, text in zip(macros, texts, strict=True)
        ],
        "warnings": [(note.message, note.origin) for note in config.warnings],
        "excused": sorted(config.excused | {macro.name for macro in macros if macro.used}),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_document(path, document, mode)
    return stamp


def config_in_force(home: Home, machine: str | None = None, subsystem: str = "") -> Config:
    """The settings of the last good `up` or `reconfig`: the pool's, or those of one machine."""
    path = home.config_snapshot(machine)
    if not path.exists():
        raise home.no_pool()
    return load_snapshot(path, subsystem)


def load_snapshot(path: Path, subsystem: str = "") -> Config:
    document = read_document(path)
    table = MacroTable(prefix=subsystem)
    try:
        for name, text, origin, replaced in document["macros"]:
            table.restore(Macro(name, text, origin and Origin(*origin), replaced))
        return Config(
            table,
            inventory=take_inventory,
            warnings=[Note("warning", "", Origin(*at), text) for text, at in document["warnings"]],
            excused=frozenset(document["excused"]),
            stamp=document["stamp"],
        )
    except (KeyError, TypeError, ValueError):
        raise MinipoolError(f"{path} is damaged. Run `minipool reconfig` to rewrite it.") from None


def settings_text(settings: Mapping[str, object]) -> str:
    """A configuration file that makes these settings."""
    return "".join(
        f"{name} @=end\n{value}\n@end\n" if "\n" in str(value) else f"{name} = {value}\n"
        for name, value in settings.items()
    )


def _resolved(macro: Macro, table: MacroTable) -> str:
    pieces, position = [], 0
    for reference in references(macro.raw):
        call = macro.raw[reference.start : reference.end]
        if "$ENV(" in call or "$RANDOM_" in call:
            try:
                value = table.expand(call, macro.origin)
            except MacroError:
                continue  # an error only for whoever reads this value, as before it was saved
            pieces += [macro.raw[position : reference.start], value.replace("$", "$(DOLLAR)")]
            position = reference.end
    return "".join(pieces) + macro.raw[position:]
