"""Writes docs/job-attributes.md from the table of job attributes."""

from itertools import groupby
from textwrap import fill

from minipool.protocol.absent_attributes import ABSENT
from minipool.protocol.attributes import ATTRIBUTES, PROPERTIES, SETTERS

_INTRODUCTION = """\
# Job attributes

A job is described by its ad: a set of named values, which `minipool q --json` shows. These are the
names that minipool sets or reads. Letter case is ignored, and they are stored as spelled here.
Any other name is yours: `+Name = value` in a [submit file](submit-files.md) keeps it.

This page is generated: `python -m minipool.protocol.attribute_reference > docs/job-attributes.md`.
"""
_NEVER_SET = """\
## HTCondor's attributes that minipool never sets

These are undefined unless the job defines them. An expression that reads one draws a warning: in a
submit file, an edit, a constraint, `-af`, or the configuration. A `*` stands for any letters, and
never for a name in the tables above.
"""
_COLUMNS = ("Name", "Type", "Set by", "Submit command", "Properties", "Meaning")


def reference_page() -> str:
    lines = [_INTRODUCTION]
    lines += _table(("Set by", "Who that is"), *SETTERS.items())
    lines += _table(("Property", "Meaning"), *PROPERTIES.items())
    for subject, rows in groupby(ATTRIBUTES.values(), lambda row: row.subject):
        cells = (
            (f"`{r.name}`", r.type, r.setter, r.command, ", ".join(r.properties), r.meaning)
            for r in rows
        )
        lines += [f"## {subject}", "", *_table(_COLUMNS, *cells)]
    absent = (f"`{name}`" for name in ABSENT.split())
    return "\n".join([*lines, _NEVER_SET, fill(", ".join(absent) + ".", 100)])


def _table(header: tuple[str, ...], *rows: tuple[str, ...]) -> list[str]:
    return [*(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows)), ""]


if __name__ == "__main__":
    print(reference_page())
