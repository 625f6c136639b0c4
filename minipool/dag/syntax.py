"""The lines of a DAG file, and a cursor over the words of one."""

import os
import re
from collections.abc import Iterator

from minipool.dag.model import DagError
from minipool.languages.macros.lines import Lines
from minipool.languages.macros.origin import Origin
from minipool.wording import excerpt

_NODE = "[DIR folder] [NOOP] [DONE]"
USAGE = {
    "JOB": f"name file {_NODE}",
    "FINAL": "name file [DIR folder] [NOOP]",
    "SUBDAG": f"EXTERNAL name file {_NODE}",
    "SPLICE": "name file [DIR folder]",
    "INCLUDE": "file",
    "SUBMIT-DESCRIPTION": "name {",
    "PARENT": "node... CHILD node...",
    "VARS": 'node [PREPEND|APPEND] name="value"...',
    "SCRIPT": "[DEFER code seconds] [DEBUG file STDOUT|STDERR|ALL] PRE|POST|HOLD node program ...",
    "RETRY": "node count [UNLESS-EXIT code]",
    "PRE-SKIP": "node code",
    "ABORT-DAG-ON": "node code [RETURN code]",
    "PRIORITY": "node number",
    "CATEGORY": "node name",
    "MAXJOBS": "category count",
    "DONE": "node",
    "CONFIG": "file",
    "ENV": "GET name... | SET name=value;...",
    "SET-JOB-ATTR": "name = value",
    "NODE-STATUS-FILE": "file [seconds] [ALWAYS-UPDATE]",
}
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_BLOCK_START = re.compile(r"(?<=\s)@=(\w+)$|\{$")
_TAKES_BLOCK = ("JOB", "FINAL", "SUBMIT-DESCRIPTION")


def shown_path(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _keyword(word: str) -> str:
    return word.upper().replace("_", "-")


class Statement:
    """One line. `block` is the inline submit description that it opens, if it does."""

    def __init__(self, text: str, origin: Origin) -> None:
        self.written, *rest = text.split(None, 1)
        self.keyword = _keyword(self.written)
        self.text = rest[0] if rest else ""
        self.origin = origin
        self.block: str | None = None
        self._position = 0

    def mistake(self, cause: str) -> DagError:
        if re.search(r"(^|\s)#", self.text):
            cause += " (# starts a comment only at the start of a line)"
        usage = f"{self.written.upper()} {USAGE[self.keyword]}"
        return DagError(f"{cause}; write: {usage}", self.origin)

    def word(self, what: str) -> str:
        match = _WORD.search(self.text, self._position)
        if match is None or not (word := match[match.lastindex or 0]):
            raise self.mistake(f"{what} is missing")
        self._position = match.end()
        return word

    def integer(self, what: str, least: int = -(2**31), most: int = 2**31 - 1) -> int:
        word = self.word(what)
        if not _INTEGER.fullmatch(word):
            raise self.mistake(f"{what} must be a whole number, not {excerpt(word)}")
        if not least <= int(word) <= most:
            raise self.mistake(f"{what} must be from {least} to {most}, not {word}")
        return int(word)

    def accept(self, *keywords: str) -> str | None:
        """Takes the next word if it is one of these."""
        match = _WORD.search(self.text, self._position)
        if match is None or (keyword := _keyword(match[0])) not in keywords:
            return None
        self._position = match.end()
        return keyword

    def expect(self, *keywords: str) -> str:
        if keyword := self.accept(*keywords):
            return keyword
        raise self.mistake(f"expected {' or '.join(keywords)}")

    def rest(self) -> str:
        text, self._position = self.text[self._position :], len(self.text)
        return text.strip()

    def words(self) -> list[str]:
        return ["".join(groups) for groups in _WORD.findall(self.rest())]

    def end(self) -> None:
        if extra := self.rest():
            raise self.mistake(f"{excerpt(extra)} is not expected here")


def statements(text: str, file: str) -> Iterator[Statement]:
    lines = Lines(text, file)
    while line := lines.logical():
        statement = Statement(*line)
        if statement.keyword in _TAKES_BLOCK and (start := _BLOCK_START.search(statement.text)):
            statement.block, after = _block(lines, f"@{start[1]}" if start[1] else "}", line[1])
            statement.text = f"{statement.text[: start.start()]} {after}"
        yield statement


def _block(lines: Lines, end: str, origin: Origin) -> tuple[str, str]:
    """The text up to the closing line, and what follows the mark on that line."""
    body: list[str] = []
    for line, _ in lines:
        first, *after = line.split(None, 1) or [""]
        if first == end:
            return "\n".join(body), "".join(after)
        body.append(line)
    raise DagError(f"this submit description never ends; close it with a line `{end}`", origin)
