"""How commands print: one JSON document or a plain table on stdout, anything else on stderr."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import click

from minipool.client.listing import cell, printable
from minipool.protocol.absent_attributes import absent_warnings

Option = Callable[[Any], Any]  # what `click.option` makes

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
_constraint = partial(
    click.option,
    "--constraint",
    metavar="EXPR",
    help="Only those for which this ClassAd expression is true.",
)
slot_constraint_option = _constraint()
constraint_option = _constraint(callback=lambda _context, _option, text: text and _checked(text))

GAP = "  "
ROOMY_COLUMN = 40


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document) + "\n")


def print_result(document: object, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(text)


def print_json_list(items: Iterable[object]) -> None:
    """Prints a JSON list an item a line, so that a long listing is never held whole."""
    write, encode, lead = sys.stdout.write, json.JSONEncoder().encode, "["
    for item in items:
        write(f"{lead}\n{encode(item)}")
        lead = ","
    write("[]\n" if lead == "[" else "\n]\n")


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    spare: Sequence[str] = (),
    wrap: bool = True,
) -> str:
    """Lays rows out in columns.

    A terminal that is too narrow loses the `spare` columns, in that order, to make room for the
    last one, which is then wrapped or cut. A pipe always gets everything.
    """
    lines = [tuple(header), *(tuple(map(cell, row)) for row in rows)]
    *widths, last = [max(map(len, column)) for column in zip(*lines, strict=True)]
    kept = dict(enumerate(widths))
    if spare and (screen := terminal_size()):
        room = screen.columns - sum(widths) - len(GAP) * len(widths)
        for name in spare:
            if room < min(last, ROOMY_COLUMN, screen.columns // 3):
                room += kept.pop(header.index(name)) + len(GAP)
        if last > room > 0:
            import textwrap

            joint = "\n" + " " * (screen.columns - room)
            fit = lru_cache(lambda t: joint.join(textwrap.wrap(t, room)) if wrap else cut(t, room))
            lines = [(*line[:-1], fit(line[-1])) for line in lines]
    template = "".join(f"{{{i}:{width}}}{GAP}" for i, width in kept.items()) + f"{{{len(widths)}}}"
    return "\n".join(template.format(*line).rstrip() for line in lines)


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(0, width - 3)]}..."[:width]


def terminal_size() -> os.terminal_size | None:
    """The terminal's size. None when stdout is a pipe or a file."""
    if not sys.stdout.isatty():
        return None
    import shutil

    return shutil.get_terminal_size()


def say(text: str) -> None:
    click.echo(printable(text), err=True)


def _checked(constraint: str) -> str:
    warn(*absent_warnings(constraint))
    return constraint


def warn(*texts: object) -> None:
    for text in texts:
        say(f"warning: {text}")
