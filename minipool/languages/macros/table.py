"""The table of macros: raw text by name, each with its origin and whether anything used it."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from minipool.languages.macros.compiler import Compiler, Macro, Scope
from minipool.languages.macros.origin import Origin
from minipool.languages.macros.syntax import closing_parentheses
from minipool.languages.macros.template import Template, check_size

_LEADING_NAME = re.compile(r"\$\$|\$([A-Za-z_]*)\( *([\w./]+)(?= *[:,)])")


class MacroTable:
    """Macros by name, ignoring case. With a `prefix` such as STARTD, `STARTD.X` hides `X`.

    `on_undefined(name, origin)` hears of each reference that has neither a value nor a default.
    `environ` serves `$ENV`, and `cwd` serves `$Ff`.
    """

    def __init__(
        self,
        *,
        prefix: str = "",
        environ: Mapping[str, str] | None = None,
        cwd: str = "",
        on_undefined: Callable[[str, Origin | None], None] | None = None,
    ) -> None:
        self._scope = Scope({}, f"{prefix.lower()}." if prefix else "", environ or {}, cwd)
        self.on_undefined = on_undefined

    @property
    def prefix(self) -> str:
        return self._scope.prefix.removesuffix(".")

    def with_prefix(self, prefix: str) -> "MacroTable":
        """A view of the same macros under another prefix."""
        view = MacroTable(prefix=prefix)
        view._scope = self._scope._replace(prefix=view._scope.prefix)
        return view

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __iter__(self) -> Iterator[Macro]:
        return iter([macro for macro in self._scope.macros.values() if not macro.replaced])

    def forget_use(self) -> None:
        for macro in self._scope.macros.values():
            macro.used = False

    def definitions(self) -> list[Macro]:
        """All that `restore` needs to rebuild the table, replaced values included."""
        return list(self._scope.macros.values())

    def restore(self, macro: Macro) -> None:
        self._scope.macros[macro.name.lower()] = macro

    def get(self, name: str) -> Macro | None:
        return self._scope.find(name)

    def set(self, name: str, text: str, origin: Origin | None = None) -> None:
        """Define a macro. Only its references to itself are expanded now."""
        if "$" in text:
            text = self._with_previous_value(name, text, origin)
        check_size(len(text), 0, origin)
        self._scope.macros[name.lower()] = Macro(name, text, origin)

    def value(self, name: str) -> str | None:
        template = self.template(name)
        return None if template is None else template.render({})

    def expand(self, text: str, origin: Origin | None = None) -> str:
        return self.compile(text, origin).render({}) if "$" in text else text

    def template(self, name: str, live: Collection[str] = ()) -> Template | None:
        return Compiler(self._scope, live, self.on_undefined).macro(name)

    def compile(
        self, text: str, origin: Origin | None = None, live: Collection[str] = ()
    ) -> Template:
        return Compiler(self._scope, live, self.on_undefined).text(text, origin)

    def _with_previous_value(self, name: str, text: str, origin: Origin | None) -> str:
        key = name.lower()
        bare = key.removeprefix(self._scope.prefix)
        if bare not in text.lower():
            return text
        previous = self._scope.macros.get(key) or self._scope.macros.get(bare)
        raw = previous.raw if previous else ""
        closing = closing_parentheses(text)
        pieces, position, length = [], 0, len(text)
        for match in _LEADING_NAME.finditer(text):
            function, found = match.groups()
            if not found or found.lower() not in (key, bare) or match.start() < position:
                continue
            close = closing.get(match.end(1))
            if close is None or function == "ENV":
                continue
            if function:
                pieces += [text[position : match.start(2)], self._keep(raw, origin)]
                position = match.end(2)
            elif text[match.end(2)] in ":)" and match.start(2) == match.end(1) + 1:
                pieces += [text[position : match.start()], raw or text[match.end(2) + 1 : close]]
                position = close + 1
                length += len(raw)
                check_size(length, 0, origin)
        return "".join(pieces) + text[position:]

    def _keep(self, raw: str, origin: Origin | None) -> str:
        """Give a replaced value a name of its own, for a function that takes it by name."""
        name = f"previous/{len(self._scope.macros)}"
        self._scope.macros[name] = Macro(name, raw, origin, replaced=True)
        return name
