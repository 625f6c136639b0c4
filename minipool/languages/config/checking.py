"""Validates the settings in use, so that a bad configuration is refused before it is in force."""

from collections.abc import Callable, Iterator
from functools import partial

from minipool.errors import MinipoolError
from minipool.languages.config.catalog import find_setting
from minipool.languages.config.setting import Kind
from minipool.languages.config.slots import slot_layout
from minipool.languages.config.usage import settings_in_use, views
from minipool.languages.config.values import Config
from minipool.languages.macros.expressions import size_in_bytes

_MOST_REPORTED = 20


def check_config(config: Config) -> None:
    """Raises for the settings in use that are wrong, naming each with its file and line."""
    mistakes: dict[str, None] = {}
    for test in _tests(config):
        try:
            test()
        except MinipoolError as error:
            mistakes[str(error)] = None
            if len(mistakes) == _MOST_REPORTED:
                break
    if mistakes:
        raise MinipoolError("\n".join(mistakes))


def _tests(config: Config) -> Iterator[Callable[[], object]]:
    for view in views(config):
        yield from (partial(_check_value, view, *each) for each in settings_in_use(view))
    if "STARTD" in map(str.upper, config.names("DAEMON_LIST")):
        yield partial(slot_layout, config.narrowed(subsystem="STARTD"))


def _check_value(config: Config, name: str, kind: Kind) -> None:
    text = config.text(name)
    if text is None:
        # Falling back on the default would turn `START = $(MISSPELT)` into `START = True`.
        setting = find_setting(name)
        if setting and setting.default and config.undefined_in(name):
            raise config.mistake(name, "the value is empty")
    elif kind is Kind.EXPRESSION or (kind is Kind.AMOUNT and size_in_bytes(text) is None):
        config.expr(name)
    elif kind in (Kind.INTEGER, Kind.REAL, Kind.BYTES):
        config.real(name)
    elif kind is Kind.BOOLEAN:
        config.boolean(name)
    elif kind is Kind.CHOICE:
        config.choice(name)
