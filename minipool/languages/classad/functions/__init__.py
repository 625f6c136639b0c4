"""The built-in functions. Importing a module of them enters them in the table in `calls`."""

from minipool.languages.classad.functions import (  # noqa: F401
    clock,
    conversions,
    forms,
    jobs,
    lists,
    numbers,
    patterns,
    string_lists,
    strings,
)
