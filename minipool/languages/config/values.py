"""`Config`: the settings once they are read, as typed values whose errors name file and line."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from minipool.languages.config.catalog import find_setting
from minipool.languages.config.setting import Kind
from minipool.languages.macros import Macro, MacroError, MacroTable, Origin
from minipool.languages.macros.expressions import TRUTH_WORDS, number, parsed, size_in_bytes
from minipool.languages.macros.origin import located
from minipool.wording import excerpt

if TYPE_CHECKING:
    from minipool.languages.classad import Expr, Plain

T = TypeVar("T")

_STRING = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r"\s#")


class Note(NamedTuple):
    """Something to tell the user about a line. `str()` gives the whole sentence.

    `code` is `typo` (close to a known name), `irrelevant` (HTCondor's, with no use here),
    `unknown`, `incomplete` (it needs another setting) or `warning` (a `warning` line, or a doubt).
    """

    code: str
    name: str
    origin: Origin | None
    message: str
    nearest: str | None = None

    def __str__(self) -> str:
        return located(self.message, self.origin)


class Config:
    """Settings by name, ignoring case. Each is expanded once, so `$RANDOM_INTEGER` stays as drawn.

    The typed getters treat an empty value as unset, and so give the table's default. With no
    default there either they give their own `default`, or raise. `stamp` tells one saved
    snapshot from another, and is empty for settings read from files. `excused` names the
    macros that `unused_lines` passes over: those of templates, and those that steered the reading.
    """

    def __init__(
        self,
        table: MacroTable,
        *,
        inventory: Callable[[str, str, Origin | None], str],
        warnings: Sequence[Note] = (),
        excused: frozenset[str] = frozenset(),
        prefixes: Sequence[str] = (),
        stamp: str = "",
    ) -> None:
        self.stamp = stamp
        self.table = table
        self.inventory = inventory
        self.warnings = warnings
        self.excused = excused
        self._prefixes = prefixes
        self._texts: dict[str, str | None] = {}
        self._exprs: dict[str, Expr | None] = {}

    def narrowed(self, *, subsystem: str | None = None, prefixes: Sequence[str] = ()) -> Config:
        """The same settings as another daemon sees them, or with `PREFIX_X` in place of `X`."""
        return Config(
            self.table if subsystem is None else self.table.with_prefix(subsystem),
            inventory=self.inventory,
            warnings=self.warnings,
            excused=self.excused,
            prefixes=prefixes,
            stamp=self.stamp,
        )

    def macro(self, name: str) -> Macro | None:
        """The definition in force, with its unexpanded text."""
        found = (self.table.get(prefix + name) for prefix in (*self._prefixes, ""))
        return next(filter(None, found), None)

    def origin(self, name: str) -> Origin | None:
        """Where the user set it; None for a default."""
        macro = self.macro(name)
        return macro.origin if macro else None

    def defined(self) -> list[str]:
        """The names that the user set, as spelt."""
        return [macro.name for macro in self.table if macro.origin]

    def expanded(self, name: str) -> str | None:
        """The expanded value exactly, as `config get` shows it; None when unset or empty."""
        key = name.lower()
        if key not in self._texts:
            macro = self.macro(name)
            self._texts[key] = (macro and self.table.value(macro.name)) or None
        return self._texts[key]

    def text(self, name: str) -> str | None:
        """The expanded value without the spaces around it; None when there is nothing else."""
        return (self.expanded(name) or "").strip() or None

    def has_trailing_comment(self, name: str) -> bool:
        """Whether the value seems to end in a comment, which the language keeps as part of it."""
        return bool(_COMMENT.search(_STRING.sub("", self.text(name) or "")))

    def names(self, name: str) -> list[str]:
        """The items of a list, which commas or spaces separate."""
        return (self.text(name) or "").replace(",", " ").split()

    def choice(self, name: str) -> str:
        """One of the setting's choices, in lower case."""
        setting = find_setting(name)
        choices = setting.choices if setting else ()

        def choose(text: str) -> str:
            if text.lower() not in choices:
                raise MacroError(f"{excerpt(text)} is not one of {', '.join(choices)}")
            return text.lower()

        return self._typed(name, choose, None)

    def integer(self, name: str, default: int | None = None) -> int:
        return self._typed(name, lambda text: int(_bounded_number(name, text)), default)

    def real(self, name: str, default: float | None = None) -> float:
        return self._typed(name, lambda text: float(_bounded_number(name, text)), default)

    def boolean(self, name: str, default: bool | None = None) -> bool:
        return self._typed(name, _truth, default)

    def expr(self, name: str) -> Expr | None:
        key = name.lower()
        if key not in self._exprs:
            self._exprs[key] = self._typed(name, parsed, None) if self._effective(name) else None
        return self._exprs[key]

    def plain(self, name: str) -> Plain:
        """The value as an ad's attribute is sent or stored; None when unset."""
        from minipool.languages.classad import from_old_syntax, to_plain

        if self.expr(name) is None:
            return None
        return to_plain(from_old_syntax(self._effective(name) or ""))

    def undefined_in(self, name: str) -> list[str]:
        """The macros that a setting refers to, and that nothing defines."""
        found: list[str] = []
        if macro := self.macro(name):
            table = self.table.with_prefix(self.table.prefix)
            table.on_undefined = lambda missing, _: found.append(missing)
            table.value(macro.name)
        return list(dict.fromkeys(found))

    def mistake(self, name: str, cause: str) -> MacroError:
        """The error for a wrong value. It names any undefined macro, the likeliest cause."""
        macro = self.macro(name)
        if missing := ", ".join(f"$({each})" for each in self.undefined_in(name)):
            cause += f"; nothing defines {missing}"
        if self.has_trailing_comment(name):
            cause += "; a comment needs a line of its own"
        return MacroError(f"{macro.name if macro else name}: {cause}", self.origin(name))

    def _effective(self, name: str) -> str | None:
        if text := self.text(name):
            return text
        setting = find_setting(name)
        return self.table.expand(setting.default) if setting and setting.default else None

    def _typed(self, name: str, convert: Callable[[str], T], default: T | None) -> T:
        text = self._effective(name)
        if text is None:
            if default is None:
                raise self.mistake(name, "this setting needs a value")
            return default
        try:
            return convert(text)
        except MacroError as error:
            raise self.mistake(name, error.cause) from None


def _bounded_number(name: str, text: str) -> float:
    setting = find_setting(name)
    size = size_in_bytes(text) if setting and setting.kind is Kind.BYTES else None
    value = number(text) if size is None else size
    if setting and setting.minimum is not None and value < setting.minimum:
        raise MacroError(f"{value} is below the least value, {setting.minimum}")
    return value


def _truth(text: str) -> bool:
    if text.lower() in TRUTH_WORDS:
        return TRUTH_WORDS[text.lower()]
    try:
        return bool(number(text))
    except MacroError:
        raise MacroError(f"{excerpt(text)} is neither true nor false") from None
