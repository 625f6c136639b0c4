"""Reads a file into a table, and hands the lines that are not part of this language to the caller.

A relative `include` is looked for beside the file that names it, then in the current folder.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from minipool.languages.macros.conditions import Branches, holds
from minipool.languages.macros.limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES
from minipool.languages.macros.lines import Lines
from minipool.languages.macros.origin import MacroError, Origin
from minipool.languages.macros.sources import command_text, file_text
from minipool.languages.macros.syntax import NAME
from minipool.languages.macros.table import MacroTable
from minipool.languages.macros.uses import template_calls, with_arguments
from minipool.system.files import replacing
from minipool.wording import excerpt

_ASSIGNMENT = re.compile(r"(\+?)\s*((?>(?:[\w./]++|\$\w*\([^=\s]*\))+))\s*(@?)=\s*(.*)")
_BRANCH = re.compile(r"(if|elif|else\s+if|else|endif)(?![\w.])\s*(.*)", re.IGNORECASE)
_DIRECTIVE = re.compile(r"@?(include|use|error|warning)(?=[\s:])([^:]*):(.*)", re.IGNORECASE)
_INCLUDE_OPTIONS = re.compile(r"(ifexists?\b)?\s*(command(?:\s+into\s+(.+))?)?", re.IGNORECASE)
_DEFINED_TEMPLATE = re.compile(r"use\s+(\w+)\s*(?::\s*(\w*))?", re.IGNORECASE)

UseHook = Callable[[str, str], str]
"""Gives a template's text from its category and name, or raises MacroError."""


class Statement(NamedTuple):
    """A line that is no assignment or directive. Lines taken from `following` are not read."""

    text: str
    origin: Origin
    following: Iterator[tuple[str, Origin]]

    def not_understood(self) -> MacroError:
        name, equals, _ = self.text.partition("=")
        if equals and name.endswith("+"):
            name = name[:-1].strip()
            fix = f"there is no +=; to append, write {excerpt(f'{name} = $({name}) ...')}"
        elif equals:
            fix = f"{excerpt(name.strip())} is not a name: use letters, digits, _ and . only"
        else:
            fix = "expected NAME = value; to continue the line above, end it with a backslash"
        return MacroError(f"cannot understand {excerpt(self.text)}: {fix}", self.origin)


def _no_templates(category: str, name: str) -> str:
    raise MacroError(f"there is no template {category}:{name} for this kind of file")


class Reader:
    """Applies files to `table`. `job_attributes` allows `+Attr = value`, stored as `MY.Attr`."""

    def __init__(
        self,
        table: MacroTable,
        *,
        job_attributes: bool = False,
        use: UseHook = _no_templates,
        on_warning: Callable[[str, Origin], None] | None = None,
    ) -> None:
        self._table = table
        self._job_attributes = job_attributes
        self._use = use
        self._on_warning = on_warning
        self._includes = 0
        self.template_lines: set[Origin] = set()

    def read_text(self, text: str, name: str) -> Iterator[Statement]:
        return self._read(Lines(text, name), depth=0)

    def _read(self, lines: Lines, depth: int) -> Iterator[Statement]:
        branches = Branches(self._decide)
        while line := lines.logical():
            text, origin = line
            match = _ASSIGNMENT.fullmatch(text)
            if match and (self._job_attributes or not match[1]):
                plus, name, block, value = match.groups()
                if block:
                    value = _block(lines, value, origin)
                if branches.active:
                    self._assign(f"MY.{name}" if plus else name, value, origin)
            elif match := _BRANCH.fullmatch(text):
                keyword = match[1].lower()
                branches.step(keyword if keyword.isalpha() else "elif", match[2], origin)
            elif not branches.active or (text[0] == "[" and "=" not in text):
                continue
            elif match := _DIRECTIVE.fullmatch(text):
                for nested in self._directive(match, origin):
                    self._count_include(depth, origin)
                    yield from self._read(nested, depth + 1)
            else:
                yield Statement(text, origin, iter(lines))
        branches.finish()

    def _assign(self, name: str, value: str, origin: Origin) -> None:
        name = self._table.expand(name, origin)
        if not name or not NAME.fullmatch(name):
            raise MacroError(
                f"{excerpt(name)} is not a name: use ASCII letters, digits, _ and . only", origin
            )
        self._table.set(name, value, origin)

    def _decide(self, condition: str, origin: Origin) -> bool:
        # Testing a name that may be undefined is what `if` is for, so it is no typo to report.
        on_undefined, self._table.on_undefined = self._table.on_undefined, None
        try:
            return holds(self._table.expand(condition, origin), self._is_defined, origin)
        finally:
            self._table.on_undefined = on_undefined

    def _is_defined(self, name: str) -> bool:
        if match := _DEFINED_TEMPLATE.fullmatch(name):
            try:
                self._use(match[1], match[2] or "")
            except MacroError:
                return False
            return True
        if macro := self._table.get(name):
            macro.used = True
            return bool(macro.raw)
        # In `defined $(X)`, a value that cannot be a name shows that X has one.
        return not NAME.fullmatch(name) or name[0].isdigit() or name.lower() in ("true", "false")

    def _directive(self, match: re.Match[str], origin: Origin) -> Iterator[Lines]:
        """Carry out a directive, and give the texts that it inserts."""
        keyword, options = match[1].lower(), match[2].strip()
        if keyword == "use":
            yield from self._templates(options, match[3].strip(), origin)
            return
        argument = self._table.expand(match[3], origin).strip()
        if keyword == "include":
            yield from _included(self._table.expand(options, origin), argument, origin)
        elif keyword == "error":
            raise MacroError(argument or "stopped by an `error` line", origin)
        elif self._on_warning:
            self._on_warning(argument, origin)

    def _templates(self, category: str, names: str, origin: Origin) -> Iterator[Lines]:
        self.template_lines.add(origin)
        if names.startswith("$"):
            names = self._table.expand(names, origin)
        for name, arguments in template_calls(names, origin):
            try:
                text = self._use(category, name)
            except MacroError as error:
                raise MacroError(error.cause, origin) from None
            yield Lines(with_arguments(text, arguments), origin.file, fixed_origin=origin)

    def _count_include(self, depth: int, origin: Origin) -> None:
        self._includes += 1
        if depth >= MAX_INCLUDE_DEPTH:
            raise MacroError(
                f"includes nest more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?",
                origin,
            )
        if self._includes > MAX_INCLUDES:
            raise MacroError(f"more than {MAX_INCLUDES:,} includes and templates", origin)


def _block(lines: Lines, tag: str, origin: Origin) -> str:
    end = re.compile(rf"@{re.escape(tag)}(?:\s+#.*)?")
    body: list[str] = []
    while line := lines.logical():
        if end.fullmatch(line[0]):
            return "\n".join(body)
        body.append(line[0])
    raise MacroError(f"this block never ends; close it with a line `@{tag}`", origin)


def _included(options: str, target: str, origin: Origin) -> Iterator[Lines]:
    match = _INCLUDE_OPTIONS.fullmatch(options)
    if not match or not target:
        raise MacroError("write `include [ifexist] [command [into FILE]] : TARGET`", origin)
    optional, is_command, cache = match.groups()
    if is_command or target.endswith("|"):
        command = target.removesuffix("|").strip()
        try:
            text = (
                _cached_output(command, cache, origin) if cache else command_text(command, origin)
            )
        except MacroError:
            if optional:
                return
            raise
        yield Lines(text, f"output of `{command}`")
        return
    path = locate(target, origin)
    if not optional or os.path.exists(path):
        yield Lines(file_text(path, origin), path)


def locate(path: str, origin: Origin | None) -> str:
    """Resolve a path that the file of `origin` names."""
    beside = os.path.join(os.path.dirname(origin.file if origin else ""), path)
    return path if os.path.exists(path) and not os.path.exists(beside) else beside


def _cached_output(command: str, cache: str, origin: Origin) -> str:
    path = locate(cache, origin)
    if os.path.exists(path):
        return file_text(path, origin)
    text = command_text(command, origin)
    try:
        with replacing(path) as file:
            file.write(text.encode(errors="surrogateescape"))
    except OSError as error:
        raise MacroError(f"cannot write {path}: {error.strerror}", origin) from None
    return text
