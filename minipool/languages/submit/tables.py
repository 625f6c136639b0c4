"""Reads the table of `queue from table`, as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from minipool.errors import SubmitError
from minipool.languages.submit.limits import check_field_count
from minipool.wording import excerpt, plural

TITLE_ADVICE = "The first line must name the columns; if it is a title, delete it"

_SEPARATORS = ",;|\x1f\t"  # the first of these that the header has is the table's
_EMPTY_ROW = f' "{_SEPARATORS}'
_EXCEL_HINT = re.compile(r'"?sep=."?')
_QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(lines: list[str]) -> tuple[list[str], list[list[str]]]:
    """The columns' names, and their values. Rows and columns that are wholly empty are left out."""
    if lines and _EXCEL_HINT.fullmatch(lines[0]):
        lines = ["", *lines[1:]]
    filled = [line for line in lines if line.strip(_EMPTY_ROW)]
    if not filled:
        return [], []
    separator = _separator(filled[0], filled[1:3])
    reader = _rows(lines, separator)
    if (header := next(reader, None)) is None:
        return [], []
    check_field_count(len(header.cells) * (len(filled) - 1))
    rows = list(reader)
    for row in rows:
        if len(row.cells) != len(header.cells) or row.cells == header.cells:
            _fit(row, header, separator)
    names, columns = [], []
    for index, name in enumerate(header.cells):
        column = [row.cells[index] for row in rows]
        if name:
            names.append(name)
            columns.append(column)
        elif any(column):
            raise SubmitError(f"column {index + 1} has values but no name. {TITLE_ADVICE}")
    return names, columns


def _separator(header: str, below: list[str]) -> str:
    for separator in _SEPARATORS:
        if separator in header.rstrip("\t"):
            return separator
    bare = [_QUOTED.sub("x", line) for line in below]
    if bare and any(_is_headed_table(bare, separator) for separator in _SEPARATORS):
        raise SubmitError(
            f"the first line, {excerpt(header)}, has fewer columns than those below it. "
            f"{TITLE_ADVICE}. If each line is one value, put it in double quotes"
        )
    if " " in header.strip():
        return " "
    # One column, in which commas are text. A spreadsheet may still have padded it.
    return "\t" if header.endswith("\t") else "\x1f"


def _is_headed_table(lines: list[str], separator: str) -> bool:
    cells = lines[0].split(separator)
    is_header = sum(cell.strip()[:1].isalpha() for cell in cells) > 1
    return is_header and all(separator in line for line in lines)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    padding = " \t" if separator == " " else " "
    reader = csv.reader(
        (line.strip(padding) + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    start = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise SubmitError(
            f"line {start} is not valid CSV ({error}). A value that begins with a double quote "
            'must end with one, and a double quote inside it is written twice: "say ""hi"""'
        ) from None


def _fit(row: Row, header: Row, separator: str) -> None:
    """Gives a row the header's width, unless its values might then be in the wrong columns."""
    cells, width = row.cells, len(header.cells)
    if cells == header.cells:
        raise SubmitError(f"line {row.line} repeats the columns' names; delete it")
    is_unsplit = len(cells) == 1 < width and re.search(f"[ {_SEPARATORS}]", cells[0])
    if is_unsplit or any(cells[width:]):
        raise SubmitError(
            f"line {row.line} has {plural(len(cells), 'value')}, but line {header.line} names "
            f"{plural(width, 'column')}. Separate the values with {separator!r}, and put double "
            f"quotes around one that contains it. {TITLE_ADVICE}"
        )
    cells[:] = cells[:width] + [""] * (width - len(cells))
