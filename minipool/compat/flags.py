"""Command lines as HTCondor's tools read them: one dash or two, any case, and abbreviated.

A command's table maps each flag to its line of help. In "con|straint EXPR", the bar marks the
shortest abbreviation, and each word in capitals is a value. A name with no bar is
written out. Other spellings follow commas, and the first is the flag's name. "EXPR..." takes
the words up to the next flag, and ":X" allows letters after a colon, as in -af:jr.
"""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from minipool.errors import MinipoolError

Table = Mapping[str, str]

_HELP = {"h|elp": "Show this text"}


class Use(NamedTuple):
    name: str
    values: list[str]
    modifiers: str


class Arguments:
    def __init__(self, words: list[str], usage: str, table: Table) -> None:
        self.uses: list[Use] = []
        self.positional: list[str] = []
        table, left = {**table, **_HELP}, words[::-1]
        while left:
            if _is_flag(word := left.pop()):
                self.uses.append(_use(word, left, table))
            else:
                self.positional.append(word)
        if "help" in self:
            print(_help(usage, table))
            sys.exit(0)

    def __contains__(self, name: str) -> bool:
        return any(use.name == name for use in self.uses)

    def all(self, name: str) -> list[str]:
        return [value for use in self.uses if use.name == name for value in use.values]

    def last(self, name: str) -> str | None:
        values = self.all(name)
        return values[-1] if values else None

    def integer(self, name: str, least: int = 0) -> int | None:
        if (text := self.last(name)) is None:
            return None
        if not text.removeprefix("-").isdecimal() or len(text) > 10 or int(text) < least:
            bound = f", {least} or more" * (least >= 0)
            raise MinipoolError(f"-{name} needs a whole number{bound}, not {text!r}.")
        return int(text)

    def one_of(self, *names: str) -> str | None:
        given = [name for name in names if name in self]
        if len(given) > 1:
            raise MinipoolError(f"-{given[0]} and -{given[1]} cannot go together.")
        return given[0] if given else None


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def _use(word: str, left: list[str], table: Table) -> Use:
    written, colon, modifiers = word.partition(":")
    entry = _entry(written.removeprefix("-").removeprefix("-").lower(), table)
    if entry is None or (colon and ":" not in entry):
        raise MinipoolError(f"{word} is not a flag that minipool supports here; -help lists them.")
    spellings, *wanted = entry.split()
    values = []
    if wanted and wanted[0].endswith("..."):
        while left and not _is_flag(left[-1]):
            values.append(left.pop())
    else:
        values = [left.pop() for _ in wanted if left]
    if len(values) < len(wanted):
        raise MinipoolError(f"{word} needs {' and '.join(wanted)} after it.")
    return Use(spellings.partition(":")[0].split(",")[0].replace("|", ""), values, modifiers)


def _entry(written: str, table: Table) -> str | None:
    for entry in table:
        for spelling in entry.split()[0].partition(":")[0].split(","):
            shortest, _, rest = spelling.partition("|")
            if written.startswith(shortest) and (shortest + rest).startswith(written):
                return entry
    return None


def _help(usage: str, table: Table) -> str:
    flags = ["-" + entry.replace("|", "").replace(",", ", -") for entry in table]
    width = max(map(len, flags))
    rows = (f"  {flag:{width}}  {text}" for flag, text in zip(flags, table.values(), strict=True))
    return "\n".join([f"Usage: {usage}", "", *rows])
