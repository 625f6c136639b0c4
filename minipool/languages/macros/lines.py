"""Splits text into logical lines: trimmed, continued, and free of comments."""

import io
import re
from collections.abc import Iterator

from minipool.languages.macros.origin import MacroError, Origin

_UNDECODED = re.compile("[\udc80-\udcff]")
_STATEMENT = re.compile(
    r"\+?[\w.]+\s*@?=(?![=?!])|(?:queue|if|elif|else|endif|use|include)\b(?!\s*\()", re.IGNORECASE
)


class Lines:
    """A cursor over one text. Iterating gives raw lines, and `logical` goes on from there.

    With `fixed_origin`, as for a template, every line is said to come from there.
    """

    def __init__(self, text: str, name: str, fixed_origin: Origin | None = None) -> None:
        if "\0" in text:
            raise MacroError(f"{name} is binary or UTF-16; save it as UTF-8 text")
        self._lines = io.StringIO(text.removeprefix("\ufeff"), newline=None)
        self._name = name
        self._fixed_origin = fixed_origin
        self._number = 0
        self._returned: str | None = None

    def __iter__(self) -> Iterator[tuple[str, Origin]]:
        while (line := self._take()) is not None:
            yield line, self._origin()

    def logical(self) -> tuple[str, Origin] | None:
        """The next line that says something, with the origin of its start."""
        while (line := self._take()) is not None:
            line = line.strip()
            if line and line[0] != "#":
                origin = self._origin()
                if line := self._continued(line) if line[-1] == "\\" else line:
                    return line, origin
        return None

    def _continued(self, line: str) -> str:
        pieces = []
        while line.endswith("\\"):
            pieces.append(line[:-1])
            line = self._continuation()
        return ("".join(pieces) + line).strip()

    def _continuation(self) -> str:
        """The next part of a line. Comments are skipped, but one without a backslash may end it."""
        may_have_ended = False
        while (raw := self._take()) is not None:
            line = raw.strip()
            if line.startswith("#"):
                may_have_ended = may_have_ended or not line.endswith("\\")
            elif may_have_ended and _STATEMENT.match(line):
                self._returned = raw
                return ""
            else:
                return line
        return ""

    def _take(self) -> str | None:
        if self._returned is not None:
            line, self._returned = self._returned, None
            return line
        line = self._lines.readline()
        if not line:
            return None
        self._number += 1
        if not line.isascii():
            line = line.removeprefix("\ufeff")  # files that were joined with cat
            if _UNDECODED.search(line) and not line.lstrip().startswith("#"):
                raise MacroError("this line is not UTF-8; save the file as UTF-8", self._origin())
        return line.removesuffix("\n")

    def _origin(self) -> Origin:
        return self._fixed_origin or Origin(self._name, self._number)
