"""The lines that say something about a node, or about ALL_NODES.

Each is read to the name of its subject and a change to make to it.
"""

import re
from collections.abc import Callable
from typing import cast

from minipool.dag.model import DagError, Node, Script, ScriptKind
from minipool.dag.syntax import Statement
from minipool.wording import excerpt

Change = Callable[[Node], None]

_VARIABLE = re.compile(r'\s*(\+?[A-Za-z0-9_.]+)\s*=\s*"((?>(?:[^"\\]++|\\.)*))"')
_ESCAPE = re.compile(r'\\(["\\])')
_ABSENT_MACROS = ("$FUTILE_COUNT", "$EXIT_CODES", "$EXIT_CODE_COUNTS", "$JOB_ABORT_COUNT")


def read_change(line: Statement, scope: str) -> tuple[str, Change]:
    """A line's node, and its change to it. `scope` is the prefix that a splice gives to names."""
    if line.keyword == "SCRIPT":
        return _script(line)
    name = line.word("the node's name")
    if line.keyword == "VARS":
        return name, _variables(line)
    fields = _fields(line, scope)
    line.end()

    def change(node: Node) -> None:
        for field, value in fields.items():
            setattr(node, field, value)

    return name, change


def scoped_category(name: str, scope: str) -> str:
    return name if name.startswith("+") else scope + name


def _fields(line: Statement, scope: str) -> dict[str, object]:
    match line.keyword:
        case "RETRY":
            count = line.integer("the count", 0)
            unless = line.integer("the exit code") if line.accept("UNLESS-EXIT") else None
            return {"retries": count, "unless_exit": unless}
        case "ABORT-DAG-ON":
            code = line.integer("the exit code")
            result = line.integer("the DAG's exit code", 0, 255) if line.accept("RETURN") else None
            return {"abort_on": code, "abort_return": result}
        case "PRE-SKIP":
            return {"pre_skip": line.integer("the exit code", 1, 255)}
        case "PRIORITY":
            return {"priority": line.integer("the priority")}
        case "CATEGORY":
            return {"category": scoped_category(line.word("the category"), scope)}
    return {"done": True}


def _variables(line: Statement) -> Change:
    appended = line.accept("PREPEND", "APPEND") == "APPEND"
    text, position = line.rest(), 0
    variables: dict[str, str] = {}
    while position < len(text) or not variables:
        if not (match := _VARIABLE.match(text, position)):
            found = excerpt(text[position:].strip())
            raise line.mistake(f'expected name="value", in straight double quotes, at {found}')
        if match[1].lower() == "queue":
            raise DagError("a variable cannot be called queue; rename it", line.origin)
        variables[match[1]] = _ESCAPE.sub(r"\1", match[2])
        position = match.end()
    return lambda node: (node.appended if appended else node.prepended).update(variables)


def _script(line: Statement) -> tuple[str, Change]:
    script = Script([], line.origin)
    while option := line.accept("DEFER", "DEBUG"):
        if option == "DEFER":
            script.defer = (line.integer("the exit code"), line.integer("the delay", 0))
        else:
            script.debug = (line.word("the file"), line.expect("STDOUT", "STDERR", "ALL"))
    kind = cast(ScriptKind, line.expect("PRE", "POST", "HOLD"))
    name = line.word("the node's name")
    script.words = [line.word("the program"), *line.words()]
    for word in script.words:
        if word.upper() in _ABSENT_MACROS:
            cause = f"{word} is not supported; pass $JOBID, and ask condor_history about it"
            raise DagError(cause, line.origin)
    return name, lambda node: node.scripts.update({kind: script})
