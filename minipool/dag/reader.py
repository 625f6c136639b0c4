"""Reads a DAG file, with all that it includes and splices, into a `Dag` that has no cycle.

A file's declarations are read before its other lines, so a node may be named above its JOB line.
As in DAGMan, paths start from the folder that the DAG is run in, not from the DAG file's.
"""

import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from minipool.dag import limits
from minipool.dag.dag_commands import apply_to_dag
from minipool.dag.graph import refuse_cycles
from minipool.dag.model import Dag, DagError, DagSettings, Dependency, Inline, Node, Options
from minipool.dag.node_commands import read_change, scoped_category
from minipool.dag.syntax import Statement, shown_path, statements
from minipool.languages.macros.origin import Origin
from minipool.languages.macros.sources import file_text
from minipool.languages.spelling import nearest
from minipool.wording import excerpt

_ON_NODES = ("VARS", "SCRIPT", "RETRY", "PRE-SKIP", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE")
_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_NAMES_TO_COMPARE = 1000


def read_dag(file: str, cwd: str, options: Options) -> Dag:
    path = os.path.join(cwd, file)
    builder = _DagBuilder()
    _Scope(builder, "", os.path.dirname(path) if options.use_dag_dir else cwd).read(path, None)
    dag = builder.dag
    if not dag.nodes:
        raise DagError(f"{shown_path(path)} has no nodes; add a line such as: JOB A a.sub")
    if dag.final is not None and (final := dag.nodes[dag.final]).done:
        raise DagError("a FINAL node always runs, so it cannot be DONE", final.origin)
    refuse_cycles(dag)
    dag.environment.update(options.environment)
    for name in DagSettings.__struct_fields__:
        if (chosen := getattr(options, name)) is not None:
            setattr(dag.settings, name, chosen)
    return dag


class _DagBuilder:
    """What every file of one DAG shares, the limits included."""

    def __init__(self) -> None:
        self.dag = Dag()
        self._open: list[str] = []
        self._files = self._items = 0

    def count(self, items: int, origin: Origin) -> None:
        self._items += items
        if self._items > limits.MAX_ITEMS:
            cause = f"the DAG has more than {limits.MAX_ITEMS:,} lines and references to nodes"
            raise DagError(f"{cause}; split it with SUBDAG EXTERNAL", origin)

    def lines(self, path: str, origin: Origin | None) -> Iterator[Statement]:
        real, name = os.path.realpath(path), shown_path(path)
        self._files += 1
        if real in self._open:
            raise DagError(f"{name} includes or splices itself, which is a cycle", origin)
        if len(self._open) > limits.MAX_NESTING:
            raise DagError(f"files nest more than {limits.MAX_NESTING} deep", origin)
        if self._files > limits.MAX_FILES:
            raise DagError(f"more than {limits.MAX_FILES:,} includes and splices", origin)
        self._open.append(real)
        for line in statements(file_text(name, origin), name):
            self.count(1, line.origin)
            yield line
        self._open.pop()


class _Terminals(NamedTuple):
    """What a name stands for as a child and as a parent: for a splice, its outermost nodes."""

    first: list[int]
    last: list[int]
    origin: Origin


class _Scope:
    """The top file or one splice, with the files that it includes."""

    def __init__(self, builder: _DagBuilder, prefix: str, folder: str) -> None:
        self._builder, self._dag = builder, builder.dag
        self._prefix, self._folder = prefix, folder
        self._nodes: dict[str, int] = {}
        self._terminals: dict[str, _Terminals] = {}
        self._descriptions: dict[str, int] = {}
        self._has_parent: set[int] = set()
        self._has_child: set[int] = set()

    def read(self, path: str, origin: Origin | None) -> None:
        for line in list(self._declare(path, origin)):
            self._apply(line)
        for index in self._nodes.values():
            node = self._dag.nodes[index]
            if node.file in self._descriptions and not node.is_subdag:
                node.file, node.inline = "", self._descriptions[node.file]

    def splice_terminals(self, origin: Origin) -> _Terminals:
        members = self._terminals.values()
        first = [node for each in members for node in each.first if node not in self._has_parent]
        last = [node for each in members for node in each.last if node not in self._has_child]
        return _Terminals(first, last, origin)

    def _declare(self, path: str, origin: Origin | None) -> Iterator[Statement]:
        """Takes in a file's declarations, and gives back its other lines."""
        for line in self._builder.lines(path, origin):
            if line.keyword == "INCLUDE":
                included = os.path.join(self._folder, line.word("the file"))
                line.end()
                yield from self._declare(included, line.origin)
            elif line.keyword in ("JOB", "FINAL", "SUBDAG"):
                self._declare_node(line)
            elif line.keyword == "SPLICE":
                self._splice(line)
            elif line.keyword == "SUBMIT-DESCRIPTION":
                self._describe(line)
            else:
                yield line

    def _declare_node(self, line: Statement) -> None:
        dag, index = self._dag, len(self._dag.nodes)
        if index == limits.MAX_NODES:
            cause = f"the DAG has more than {index:,} nodes; split it with SUBDAG EXTERNAL"
            raise DagError(cause, line.origin)
        is_subdag = line.keyword == "SUBDAG" and bool(line.expect("EXTERNAL"))
        name = self._new_name(line)
        node = Node(self._prefix + name, line.origin, self._folder, is_subdag=is_subdag)
        if line.block is None:
            node.file = line.word("the file")
        else:
            node.inline = self._inline(line.block, line.origin)
        while option := line.accept("DIR", "NOOP", "DONE"):
            if option == "DIR":
                node.folder = os.path.join(self._folder, line.word("the folder"))
            else:
                setattr(node, option.lower(), True)
        line.end()
        if line.keyword == "FINAL":
            if self._prefix or dag.final is not None:
                raise DagError("a DAG has at most one FINAL node, and a splice none", line.origin)
            dag.final = index
        dag.nodes.append(node)
        self._nodes[name] = index
        self._terminals[name] = _Terminals([index], [index], line.origin)

    def _splice(self, line: Statement) -> None:
        name, file = self._new_name(line), line.word("the file")
        folder = self._folder
        if line.accept("DIR"):
            folder = os.path.join(folder, line.word("the folder"))
        line.end()
        inner = _Scope(self._builder, f"{self._prefix}{name}+", folder)
        inner.read(os.path.join(folder, file), line.origin)
        self._terminals[name] = inner.splice_terminals(line.origin)
        if not inner._terminals:
            raise DagError(f"{file} has no nodes to splice", line.origin)

    def _describe(self, line: Statement) -> None:
        name = line.word("the name")
        line.end()
        if line.block is None:
            raise line.mistake("the description is missing")
        if name in self._descriptions:
            raise DagError(f"there is already a description {excerpt(name)}", line.origin)
        self._descriptions[name] = self._inline(line.block, line.origin)

    def _inline(self, text: str, origin: Origin) -> int:
        self._dag.inlines.append(Inline(text, origin))
        return len(self._dag.inlines) - 1

    def _new_name(self, line: Statement) -> str:
        name = line.word("the name")
        if name in self._terminals:
            cause = f"{excerpt(name)} is already declared at {self._terminals[name].origin}"
        elif name.upper() in _RESERVED:
            cause = f"{name} is a reserved word"
        elif "+" in name or '"' in name:
            cause = f'{excerpt(name)} has a + or a ", which a name cannot'
        elif len(self._prefix + name) > limits.MAX_NAME_LENGTH:
            cause = f"{excerpt(name)} is over {limits.MAX_NAME_LENGTH} characters long"
        else:
            return name
        raise DagError(f"{cause}; choose another name", line.origin)

    def _apply(self, line: Statement) -> None:
        if line.keyword == "PARENT":
            self._depend(line)
        elif line.keyword in _ON_NODES:
            name, change = read_change(line, self._prefix)
            for index in self._subjects(name, line):
                change(self._dag.nodes[index])
        elif line.keyword == "MAXJOBS":
            category = scoped_category(line.word("the category"), self._prefix)
            self._dag.category_limits[category] = line.integer("the count", 1)
            line.end()
        elif line.keyword == "NODE-STATUS-FILE" and self._prefix:
            self._dag.warnings.append(f"{line.origin}: {line.written} has no effect in a splice")
        else:
            apply_to_dag(line, self._dag, self._folder)

    def _subjects(self, name: str, line: Statement) -> list[int]:
        if name.upper() == "ALL_NODES":
            self._builder.count(len(self._nodes) * (1 + line.text.count("=")), line.origin)
            return [index for index in self._nodes.values() if index != self._dag.final]
        terminals = self._named(name, line)
        if name not in self._nodes:
            cause = f"{name} is a splice, and {line.written} applies only to nodes"
            raise DagError(f"{cause}; put it in the splice's file, or use a SUBDAG", line.origin)
        return terminals.first

    def _depend(self, line: Statement) -> None:
        words = line.words()
        middle = next((i for i, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not 0 < middle < len(words) - 1:
            raise line.mistake("a parent, the word CHILD and a child are needed")
        above, below = dict.fromkeys(words[:middle]), dict.fromkeys(words[middle + 1 :])
        parents = [node for name in above for node in self._named(name, line).last]
        children = [node for name in below for node in self._named(name, line).first]
        self._builder.count(len(parents) + len(children), line.origin)
        if self._dag.final in parents or self._dag.final in children:
            raise DagError("a FINAL node runs last, and has no parents or children", line.origin)
        self._has_child.update(parents)
        self._has_parent.update(children)
        self._dag.dependencies.append(Dependency(parents, children, line.origin))

    def _named(self, name: str, line: Statement) -> _Terminals:
        if name in self._terminals:
            return self._terminals[name]
        if name.startswith("#"):
            raise line.mistake(f"there is no node {excerpt(name)}")
        meant = nearest(name, islice(self._terminals, _NAMES_TO_COMPARE))
        fix = f"did you mean {meant}?" if meant else "declare it with a JOB line"
        raise DagError(f"there is no node {excerpt(name)}; {fix}", line.origin)
