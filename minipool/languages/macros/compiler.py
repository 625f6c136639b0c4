"""Turns text into a template, following references through the macros in scope."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

from minipool.languages.macros import syntax
from minipool.languages.macros.functions import Function, find_function
from minipool.languages.macros.limits import MAX_EXPANSION_DEPTH
from minipool.languages.macros.origin import MacroError, Origin
from minipool.languages.macros.template import Column, Columns, Template, Varying, apply, check_size

_EMPTY = Template([])
_DOLLAR = Template(["$"])


class Macro:
    """One definition. `origin` is None for a built-in value."""

    __slots__ = ("name", "origin", "raw", "replaced", "used")

    def __init__(self, name: str, raw: str, origin: Origin | None, replaced: bool = False) -> None:
        self.name = name
        self.raw = raw
        self.origin = origin
        self.replaced = replaced
        self.used = False


class Scope(NamedTuple):
    """Everything that an expansion can read."""

    macros: MutableMapping[str, Macro]
    prefix: str
    environ: Mapping[str, str]
    cwd: str

    def find(self, name: str) -> Macro | None:
        key = name.lower()
        return self.macros.get(self.prefix + key) or self.macros.get(key)


class Compiler:
    """Compiles one value. Each macro that it reaches is compiled once."""

    def __init__(
        self,
        scope: Scope,
        live: Collection[str],
        on_undefined: Callable[[str, Origin | None], None] | None,
    ) -> None:
        self._scope = scope
        self._live = frozenset(live)
        self._on_undefined = on_undefined
        self._compiled: dict[Macro, Template] = {}
        self._path: list[Macro] = []
        self._depth = 0
        self._references = 0
        self._snapshot: Scope | None = None
        self._has_computed_names = False

    def text(self, text: str, origin: Origin | None) -> Template:
        if "$" not in text:
            return Template([text], origin)
        self._depth += 1
        if self._depth > MAX_EXPANSION_DEPTH:
            raise MacroError(f"macros nest more than {MAX_EXPANSION_DEPTH} deep", origin)
        template = Template(list(self._parts(text, origin)), origin)
        self._depth -= 1
        return template

    def macro(self, name: str, origin: Origin | None = None) -> Template | None:
        """The value of a name, or None if it has none."""
        if name.lower() in self._live:
            return self._variable(name.lower(), origin)
        macro = self._scope.find(name)
        if macro is None:
            return None
        if macro in self._path:
            loop = [*self._path[self._path.index(macro) :], macro]
            names = " -> ".join(each.name for each in loop)
            raise MacroError(f"macros refer to each other in a circle: {names}", origin)
        if macro not in self._compiled:
            macro.used = True
            self._path.append(macro)
            self._compiled[macro] = self.text(macro.raw, macro.origin or origin)
            self._path.pop()
        return self._compiled[macro]

    def _parts(self, text: str, origin: Origin | None) -> Iterator[str | Varying]:
        position = length = cost = 0
        for reference in syntax.references(text):
            self._references += 1
            template = self._reference(reference, origin)
            length, cost = length + template.length, cost + template.cost
            check_size(length, max(cost, self._references), origin)
            yield text[position : reference.start]
            yield from template.parts
            position = reference.end
        yield text[position:]

    def _reference(self, reference: syntax.Reference, origin: Origin | None) -> Template:
        if not reference.function:
            return self._lookup(reference.body, origin)
        function = find_function(reference.function, self._scope.environ, self._scope.cwd)
        if function is not None:
            return self._call(function, reference, origin)
        body = self.text(reference.body, origin)
        return Template([f"${reference.function}(", *body.parts, ")"], origin)

    def _lookup(self, body: str, origin: Origin | None) -> Template:
        name_text, default = syntax.split_default(body)
        name = self.text(name_text, origin)
        if name.constant is None:
            return self._computed_name(name, default, origin)
        return self._named(name.constant, default, origin)

    def _named(self, name: str, default: str | None, origin: Origin | None) -> Template:
        if not syntax.NAME.fullmatch(name):  # not a macro: perhaps a shell's $(command words)
            rest = [] if default is None else [":", *self.text(default, origin).parts]
            return Template(["$(", name, *rest, ")"], origin)
        if name.upper() == "DOLLAR":
            return _DOLLAR
        value = self.macro(name, origin)
        if default is None:
            if value is None and self._on_undefined:
                self._on_undefined(name, origin)
            return value or _EMPTY
        if value is None or value.constant == "":
            return self.text(default, origin)
        if value.length:
            return value
        return apply(lambda text, other: text or other, [value, self.text(default, origin)], origin)

    def _call(
        self, function: Function, reference: syntax.Reference, origin: Origin | None
    ) -> Template:
        texts = syntax.split_arguments(reference.body)
        if len(texts) < function.least:
            raise MacroError(f"too few arguments; write {function.usage}", origin)
        if len(texts) > function.most:
            texts[function.most - 1 :] = [",".join(texts[function.most - 1 :])]
        arguments = [self._operand(text.strip(), origin) for text in texts[: function.named]]
        if reference.function == "SUBSTR" and self._is_undefined_name(texts[0].strip()):
            arguments[0] = self._named(texts[0].strip(), None, origin)
        arguments += [self.text(text, origin) for text in texts[function.named :]]
        return apply(function.call, arguments, origin, random=function.random)

    def _is_undefined_name(self, text: str) -> bool:
        return text.isidentifier() and self.macro(text) is None

    def _operand(self, text: str, origin: Origin | None) -> Template:
        """An argument that is either a macro's name or the value itself."""
        template = self.text(text, origin)
        return (template.constant and self.macro(template.constant, origin)) or template

    def _fork(self) -> "Compiler":
        """A compiler for text that only rendering reveals. It sees the macros of this moment."""
        if self._snapshot is None:
            self._snapshot = self._scope._replace(macros=dict(self._scope.macros))
        fork = Compiler(self._snapshot, self._live, self._on_undefined)
        fork._snapshot, fork._path, fork._depth = self._snapshot, list(self._path), self._depth
        return fork

    def _for_job(self, columns: Columns, row: int) -> "Compiler":
        """A compiler in which one job's variables are plain macros, so that every limit applies."""
        job = {name: Macro(name, str(values[row]), None) for name, values in columns.items()}
        fork = self._fork()
        fork._scope = self._scope._replace(macros=ChainMap(job, self._scope.macros))
        fork._live = frozenset()
        return fork

    def _variable(self, name: str, origin: Origin | None) -> Template:
        """A live variable. An item of a queue statement may itself hold macros."""
        later = self._fork()

        def column(columns: Columns, count: int) -> Column:
            values = columns[name]
            if isinstance(values, range) or "$" not in "".join(map(str, values)):
                return values
            return [
                later._for_job(columns, row)._named(name, None, origin).render({})
                if "$" in value
                else value
                for row, value in enumerate(map(str, values))
            ]

        return Template([Varying(column, frozenset([name]), 1)], origin)

    def _computed_name(
        self, name: Template, default: str | None, origin: Origin | None
    ) -> Template:
        """A reference such as `$(input_$(Step))`. Jobs with the same name share a template."""
        self._has_computed_names = True
        later = self._fork()

        def render(macro: str, columns: Columns, count: int) -> list[str]:
            compiler = later._fork()
            template = compiler._named(macro, default, origin)
            if not compiler._has_computed_names:
                return template.render_column(columns, count)
            jobs = (later._for_job(columns, row) for row in range(count))
            return [job._named(macro, default, origin).render({}) for job in jobs]

        def column(columns: Columns, count: int) -> Column:
            return _render_groups(name.render_column(columns, count), columns, render)

        return Template([Varying(column, self._live, name.cost + 1)], origin)


def _render_groups(
    keys: Sequence[str], columns: Columns, render: Callable[[str, Columns, int], list[str]]
) -> list[str]:
    """Call `render` once for each group of jobs with the same key, and keep the jobs' order."""
    groups: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        groups.setdefault(key, []).append(row)
    rendered = {}
    for key, rows in groups.items():
        part = {name: [str(values[row]) for row in rows] for name, values in columns.items()}
        rendered[key] = iter(render(key, part, len(rows)))
    return [next(rendered[key]) for key in keys]
