"""The `$(NAME)` language under both configuration and submit files.

Reading (`minipool.languages.macros.reader`, the only part that does I/O)::

    table = MacroTable(environ=os.environ, cwd=os.getcwd(), on_undefined=warn_of_typo)
    reader = Reader(table, job_attributes=True, on_warning=warn)
    for statement in reader.read_text(file_text(path), path):
        statement.text, statement.origin          # a line that is no assignment: `queue ...`
        for line, origin in statement.following:  # raw lines after it; stop when you have enough
            ...
        raise statement.not_understood()          # for a line that means nothing to you either

Reading is lazy: when a statement arrives, the table holds just the assignments above it.
With `job_attributes`, `+Attr` is stored as `MY.Attr`.

The table (names ignore case)::

    table.set(name, text, origin)   # self-references take the previous value at once
    table.get(name)                 # Macro(name, raw, origin, used) or None; marks nothing
    iter(table)                     # every Macro, in order of first definition
    table.value(name)               # expanded text, or None when not defined; marks it used
    table.expand(text, origin)      # any text

One value for many jobs. `live` names the per-job variables, in lower case; they hide the table's::

    template = table.template(name, live={"process", "item"})   # None when not defined
    template = table.compile(text, origin, live)
    template.constant               # its text when every job gets the same, else None
    template.variables              # the live names that it may read
    template.render({"process": 3, "item": "a"})
    template.render_column({"process": range(n), "item": items}, n)

A template is a snapshot: later assignments do not change it. `$$(...)` passes through untouched,
for `minipool.languages.macros.matchtime.expand_match_time`. Every mistake raises `MacroError`,
whose message starts with the file and line. The limits are in `minipool.languages.macros.limits`.
"""

from minipool.languages.macros.compiler import Macro
from minipool.languages.macros.origin import MacroError, Origin
from minipool.languages.macros.table import MacroTable
from minipool.languages.macros.template import Template

__all__ = ["Macro", "MacroError", "MacroTable", "Origin", "Template"]
