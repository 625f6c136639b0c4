"""The `queue` statement in all its forms: how many jobs, and each one's variables."""

import os
import re
from collections.abc import Iterator, Sequence
from glob import glob
from itertools import chain, islice, repeat
from typing import NamedTuple, TypeVar

from minipool.errors import SubmitError
from minipool.languages.macros import MacroError, Origin
from minipool.languages.macros.expressions import number
from minipool.languages.macros.sources import command_text, file_text, input_text
from minipool.languages.submit.limits import MAX_JOBS, check_field_count, check_job_count
from minipool.languages.submit.tables import TITLE_ADVICE, read_table
from minipool.languages.submit.vocabulary import macro_name
from minipool.protocol.job_ad.environment import is_sendable
from minipool.wording import excerpt

_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_WORD = re.compile(r"[^\s,]+")
_VARIABLE = re.compile(r"\+?[A-Za-z_][\w.]*", re.ASCII)
_BOUND = r"\s*(-?[0-9]{1,18})?\s*"
_SLICE = re.compile(rf"\[{_BOUND}:{_BOUND}(?::{_BOUND})?\]\s*")
_KIND = re.compile(r"(file|dir|any)s?(?:\s+|(?=[(\[]))", re.IGNORECASE)
_TABLE = re.compile(r"table\s+(?=\S)", re.IGNORECASE)
_FIELD_GAP = re.compile(r"[ \t]*,[ \t]*|[ \t]+")
_EXACT_GAP = "\x1f"  # the unit separator, with which programs write fields that hold spaces

T = TypeVar("T")
Following = Iterator[tuple[str, Origin]]


class QueueStatement(NamedTuple):
    """A queue statement, which makes `steps` jobs for each item.

    `rows` numbers the items, and `fields` has each variable's value for every one of them.
    """

    steps: int = 1
    rows: range = range(1)
    fields: dict[str, Sequence[str]] = {}
    is_table: bool = False  # in which an empty field is meant

    @property
    def jobs(self) -> int:
        return self.steps * len(self.rows)

    def warnings(self) -> Iterator[str]:
        """Signs that the items are not what the user takes them for."""
        if not self.fields:
            return
        (_, first), *others = self.fields.items()
        if any(map(str.startswith, first, repeat("#"))):
            yield "a line that starts with `#` is an item too: a file of items has no comments"
        for name, field in others[-1:]:
            if "" in field and not self.is_table:
                row = field.index("")
                yield (
                    f"item {self.rows[row] + 1}, which starts {excerpt(first[row])}, has no value "
                    f"for {name}; commas or spaces separate the fields"
                )

    def per_job(self, per_item: Sequence[T]) -> Sequence[T]:
        if self.steps == 1:
            return per_item
        return list(chain.from_iterable(map(repeat, per_item, repeat(self.steps))))


def parse_queue(text: str, following: Following, cwd: str) -> QueueStatement:
    """The statement whose text after `queue`, macros expanded, is `text`."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return QueueStatement(_steps(text))
    steps, names = _steps_and_names(text[: keyword.start()])
    form, rest = keyword[1].lower(), text[keyword.end() :].strip()
    option = None if form == "in" else (_TABLE if form == "from" else _KIND).match(rest)
    window, rest = _leading_slice(rest[option.end() if option else 0 :])
    if not rest:
        raise SubmitError(f"nothing follows `{form}`")
    listed = _parenthesised(rest, following) if rest[0] == "(" else None
    if form == "from":
        lines = _lines(rest, cwd) if listed is None else listed
        if option:
            return _table_queue(steps, window, lines)
        items = list(filter(None, [line.strip(" \t") for line in lines]))
    else:
        items = _WORD.findall(rest if listed is None else " ".join(listed))
        if form == "matching":
            items = _matches(items, option[1].lower() if option else "any", cwd)
    rows = range(len(items))[window]
    check_job_count(steps * len(rows))
    check_field_count(len(names) * len(rows))
    return QueueStatement(steps, rows, _fields(items[window], names or ["Item"]))


def _table_queue(steps: int, window: slice, lines: list[str]) -> QueueStatement:
    names, columns = read_table(lines)
    try:
        _checked_names(names)
    except SubmitError as error:
        raise SubmitError(f"{error}. {TITLE_ADVICE}") from None
    rows = range(len(columns[0]) if columns else 0)[window]
    check_job_count(steps * len(rows))
    fields = {name: column[window] for name, column in zip(names, columns, strict=True)}
    return QueueStatement(steps, rows, dict(fields), is_table=True)


def _fields(items: list[str], names: list[str]) -> dict[str, Sequence[str]]:
    """Give each variable a field of every item; the last one takes the rest."""
    if len(names) == 1:
        return {names[0]: items}
    gaps, padding = len(names) - 1, [""] * len(names)
    rows = [
        item.split(_EXACT_GAP, gaps) if _EXACT_GAP in item else _FIELD_GAP.split(item, gaps)
        for item in items
    ]
    for row in rows:
        if len(row) <= gaps:
            row += padding[len(row) :]
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}


def _steps(text: str) -> int:
    text = text.partition("#")[0].strip()
    try:
        steps = number(text) if text else 1
    except MacroError:
        steps = -1
    if steps < 0:
        macro = f"; for a macro's value, write $({text})" if text.isidentifier() else ""
        raise SubmitError(
            f"{excerpt(text)} is not a number of jobs{macro}. The forms are `queue 10`, "
            "`queue x in a b`, `queue x from FILE` and `queue x matching *.dat`"
        )
    return int(steps)


def _steps_and_names(text: str) -> tuple[int, list[str]]:
    names, end = [], len(text)
    for word in reversed(list(_WORD.finditer(text))):
        if not _VARIABLE.fullmatch(word[0]):
            break
        names.append(word[0])
        end = word.start()
    return _steps(text[:end]), _checked_names(names[::-1])


def _checked_names(names: list[str]) -> list[str]:
    seen = set()
    for name in names:
        if not _VARIABLE.fullmatch(name):
            raise SubmitError(
                f"{excerpt(name)} cannot be the name of a variable, which has only ASCII letters, "
                "digits and underscores, and starts with no digit"
            )
        if (key := macro_name(name).lower()) in seen:
            raise SubmitError(f"the variable {name} is named twice")
        seen.add(key)
    return names


def _leading_slice(text: str) -> tuple[slice, str]:
    """The leading `[start:stop:step]`, and what follows it."""
    match = _SLICE.match(text)
    if not match:
        return slice(None), text
    start, stop, step = (int(bound) if bound else None for bound in match.groups())
    if step is not None and step < 1:
        raise SubmitError("the step of a slice must be 1 or more")
    return slice(start, stop, step), text[match.end() :]


def _parenthesised(text: str, following: Following) -> list[str]:
    """The lines of a list, which ends on its first line or at a line that starts with `)`."""
    if text.endswith(")"):
        return [text[1:-1].strip()] if text[1:-1].strip() else []
    lines = [text[1:].strip()]
    for line, _ in islice(following, MAX_JOBS + 1):
        line = line.strip()
        if line.startswith(")"):
            return [line for line in lines if line and line[0] != "#"]
        lines.append(line)
    check_job_count(len(lines) - 1)
    raise SubmitError("the list never ends; close it with `)` on a line of its own")


def _lines(source: str, cwd: str) -> list[str]:
    try:
        if source == "-":
            text = input_text()
        elif source.endswith("|"):
            text = command_text(source[:-1].strip(), cwd=cwd)
        else:
            text = file_text(os.path.join(cwd, source))
    except MacroError as error:
        raise SubmitError(error.cause) from None
    if not is_sendable(text):
        raise SubmitError(f"{source} is not UTF-8 text; save it as UTF-8")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", 2 * MAX_JOBS)
    if "\n" in lines[-1]:
        raise SubmitError(f"{source} has more than {2 * MAX_JOBS:,} lines; split it up")
    return lines


def _matches(patterns: list[str], kind: str, cwd: str) -> list[str]:
    """Each pattern's matches in name order. A folder's name ends in a slash, as in HTCondor."""
    found: dict[str, None] = {}
    for pattern in patterns:
        try:
            paths = glob(pattern, root_dir=cwd)
        except RecursionError:
            raise SubmitError(f"the pattern {excerpt(pattern)} has too many levels") from None
        names = [os.path.join(p, "") if os.path.isdir(os.path.join(cwd, p)) else p for p in paths]
        for name in sorted(names):
            if not is_sendable(name):
                raise SubmitError(f"the file name {excerpt(name)} is not UTF-8; rename the file")
            if kind == "any" or name.endswith("/") == (kind == "dir"):
                found[name] = None
    return list(found)
