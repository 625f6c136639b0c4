"""Finds what would make a node fail at submit, before any node runs.

The difficulty is a file that is missing because the DAG itself will write it. If nothing runs
before a node, all of its files must be there. Otherwise its data files are left for later, and a
missing submit file, sub-DAG or script is a mistake unless it is among the `MentionedFiles`.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from subprocess import SubprocessError

from minipool.dag import rescue
from minipool.dag.descriptions import FIRST_MACROS, NodeDescriptions, node_path
from minipool.dag.graph import Readiness
from minipool.dag.limits import MAX_NESTING
from minipool.dag.model import Dag, DagError, Node, Options
from minipool.dag.reader import read_dag
from minipool.dag.scripts import find_program
from minipool.dag.syntax import shown_path
from minipool.errors import MinipoolError
from minipool.languages.config import Config
from minipool.languages.macros.origin import Origin
from minipool.languages.macros.sources import file_text
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.limits import MAX_WARNINGS
from minipool.languages.submit.programs import check_program
from minipool.protocol import attributes
from minipool.system.files import read_if_any

MAX_PROBLEMS_SHOWN = 10
MAX_SEARCHED_BYTES = 2**20
_NOT_WRITING = re.compile(r"^[ \t]*(#|executable\s*=).*", re.IGNORECASE | re.MULTILINE)
_NAME = re.compile(r"[\w.+-]++(?!\()")
_PATH = re.compile(r"""[^\s,="']+""")


def check_dag(dag: Dag, path: str, options: Options, config: Config | None) -> list[str]:
    """Checks every node's files. Raises DagError with the problems, or returns warnings."""
    findings = _Findings(options, config)
    _DagCheck(findings, dag, (os.path.realpath(path),), None).run()
    if problems := list(findings.problems.values()):
        if len(problems) >= MAX_PROBLEMS_SHOWN:
            problems.append("There may be more.")
        raise DagError("\n".join(problems))
    return list(dict.fromkeys([*dag.warnings, *findings.warnings]))[:MAX_WARNINGS]


class MentionedFiles:
    """The file names that a DAG's scripts and parent nodes mention, and so may write.

    It searches their arguments, VARS and submit descriptions, and the programs that those name.
    """

    def __init__(
        self, dag: Dag, descriptions: NodeDescriptions, outer: "MentionedFiles | None"
    ) -> None:
        self._dag, self._descriptions, self._outer = dag, descriptions, outer

    def names(self, path: str) -> bool:
        found = os.path.basename(path) in self._mentioned
        return found or (self._outer is not None and self._outer.names(path))

    def names_kind_of(self, path: str) -> bool:
        """Whether its ending is mentioned: a program that computes a name spells out ".sub"."""
        found = os.path.splitext(path)[1] in self._endings
        return found or (self._outer is not None and self._outer.names_kind_of(path))

    @cached_property
    def _endings(self) -> set[str]:
        return {f".{name.rpartition('.')[2]}" for name in self._mentioned if "." in name}

    @cached_property
    def _mentioned(self) -> set[str]:
        texts = set(self._texts())
        paths = {os.path.join(folder, w) for folder, text in texts for w in _PATH.findall(text)}
        everything = [*(text for _, text in texts), *map(_contents, paths)]
        return {name for text in everything for name in _NAME.findall(_NOT_WRITING.sub("", text))}

    def _texts(self) -> Iterator[tuple[str, str]]:
        parents = {node for dependency in self._dag.dependencies for node in dependency.parents}
        for index, node in enumerate(self._dag.nodes):
            for script in node.scripts.values():
                yield node.folder, f"executable = {script.words[0]}\n{' '.join(script.words[1:])}"
            if index in parents or (self._dag.final not in (None, index)):
                yield node.folder, " ".join([*node.prepended.values(), *node.appended.values()])
                if node.inline is not None or os.path.isfile(node_path(node)):
                    text = re.sub(r"(?m)^[ \t]*#.*", "", self._descriptions.text(node))
                    yield node.folder, text


def _contents(path: str) -> str:
    is_small = os.path.isfile(path) and os.path.getsize(path) <= MAX_SEARCHED_BYTES
    return read_if_any(path) if is_small else ""


class _Findings:
    def __init__(self, options: Options, config: Config | None) -> None:
        self.options, self.config = options, config
        self.problems: dict[str, str] = {}  # by cause, so that nodes with one file report it once
        self.warnings: dict[str, None] = {}
        self.seen: set[object] = set()

    def is_new(self, *key: object) -> bool:
        new = key not in self.seen
        self.seen.add(key)
        return new


class _DagCheck:
    """The check of one DAG. `outer` is given for a sub-DAG that something runs before."""

    def __init__(
        self, findings: _Findings, dag: Dag, paths: tuple[str, ...], outer: MentionedFiles | None
    ) -> None:
        self._findings, self._dag, self._paths, self._outer = findings, dag, paths, outer
        environ = {**os.environ, **dag.environment}
        self._descriptions = NodeDescriptions(dag, environ, findings.config, lru_cache(file_text))
        self._files = MentionedFiles(dag, self._descriptions, outer)

    def run(self) -> None:
        dag, graph = self._dag, Readiness(self._dag)
        for index, node in enumerate(dag.nodes):
            if node.done:
                graph.finish(index)
        for index, node in enumerate(dag.nodes):
            if len(self._findings.problems) >= MAX_PROBLEMS_SHOWN:
                return
            if not node.done:
                self._node(node, bool(graph.unmet[index] or index == dag.final or self._outer))

    def _node(self, node: Node, preceded: bool) -> None:
        for kind, script in node.scripts.items():
            path = find_program(script.words[0], node.folder)
            if not self._findings.is_new("script", path, preceded):
                continue
            try:
                check_program(path)
            except MinipoolError as error:
                later = (preceded or kind != "PRE") and self._files.names(path)
                self._report(node, f"its {kind} script: {error}", later, script.origin)
        if node.noop:
            return
        has_pre = "PRE" in node.scripts
        preceded, path = preceded or has_pre, node_path(node)
        if node.inline is None and not os.path.exists(path):
            self._missing(node, has_pre, preceded)
            return
        try:
            (self._subdag if node.is_subdag else self._description)(node, preceded)
        except MinipoolError as error:
            rewritten = node.inline is None and has_pre and self._files.names(path)
            self._report(node, str(error), rewritten or (preceded and _lacks_input(error)))

    def _missing(self, node: Node, has_pre: bool, preceded: bool) -> None:
        path, mentioned = node_path(node), self._files
        cause = f"there is no file {shown_path(path)}"
        if preceded and (mentioned.names(path) or mentioned.names_kind_of(path)):
            self._report(node, cause, later=True)
        elif os.path.exists(os.path.join(os.path.dirname(self._paths[-1]), node.file)):
            self._report(node, f"{cause}; to use the one beside the DAG file, pass --usedagdir")
        elif has_pre or (preceded and self._findings.options.allow_missing):
            self._report(node, cause, later=True)
        elif preceded:
            fix = "if an earlier node writes it all the same, pass --allow-missing"
            self._report(node, f"{cause}, and nothing that runs earlier names it; {fix}")
        else:
            self._report(node, f"{cause}; check its path")

    def _description(self, node: Node, preceded: bool) -> None:
        variables = (*node.prepended.items(), *node.appended.items())
        source = node.file or (self._paths[-1], node.inline)
        named = node.name if _uses_name(self._descriptions.text(node), node) else ""
        has_priority = bool(node.priority + self._findings.options.priority)
        if not self._findings.is_new(node.folder, source, variables, named, preceded, has_priority):
            return
        last = ["skip_filechecks=true"] if preceded else []
        cluster = self._descriptions.build(node, 1, FIRST_MACROS, last)
        self._findings.warnings.update(dict.fromkeys(cluster.warnings))
        self._findings.warnings.update(dict.fromkeys(_overridden(node, cluster, has_priority)))
        program = cluster.ad.get("Cmd", "")
        is_known = isinstance(program, str) and program.startswith("/") and "$$(" not in program
        if preceded and is_known and not os.path.exists(program):
            # A build may make a program without naming it, but not in a folder like /usr/bin.
            nearby = program.startswith(node.folder) or not cluster.job(0)["TransferExecutable"]
            later = nearby or self._findings.options.allow_missing or self._files.names(program)
            self._report(node, f"there is no executable {shown_path(program)}", later)

    def _subdag(self, node: Node, preceded: bool) -> None:
        path, findings = node_path(node), self._findings
        real = os.path.realpath(path)
        if real in self._paths:
            raise DagError(f"{node.file} is a SUBDAG of itself, which is a cycle")
        if len(self._paths) > MAX_NESTING:
            raise DagError(f"sub-DAGs nest more than {MAX_NESTING} deep")
        if findings.is_new("subdag", real, node.folder, preceded):
            dag = read_dag(path, node.folder, findings.options)
            rescue.resume(dag, path, Options(force=findings.options.force))
            findings.warnings.update(dict.fromkeys(dag.warnings))
            outer = self._files if preceded else None
            _DagCheck(findings, dag, (*self._paths, real), outer).run()

    def _report(
        self, node: Node, cause: str, later: bool = False, origin: Origin | None = None
    ) -> None:
        text = f"{origin or node.origin}: node {node.name}: {cause}"
        if not later:
            self._findings.problems.setdefault(cause, text)
        elif self._findings.is_new("warning", cause):
            self._findings.warnings[f"{text}; the node fails unless the DAG sees to that"] = None


def _overridden(node: Node, cluster: Cluster, has_priority: bool) -> Iterator[str]:
    """A warning for each attribute of the node's jobs that the DAG will replace with its own."""
    same = {"DAGManJobId": int(FIRST_MACROS["DAGManJobId"]), "DAGNodeName": node.name, "JobPrio": 0}
    for name in (*attributes.names("dag"), *["JobPrio"] * has_priority):
        if name in cluster.columns or cluster.ad.get(name) not in (None, same.get(name)):
            place = node.file or f"node {node.name}"
            yield f"{place}: {name}: ignored, because the DAG sets {name} itself"


def _uses_name(text: str, node: Node) -> bool:
    texts = " ".join([text, *node.prepended.values(), *node.appended.values()]).upper()
    return "(JOB" in texts or "(NODE_NAME" in texts


def _lacks_input(error: BaseException) -> bool:
    """Whether an `include` or a `queue ... from` found no file, or its command failed."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, FileNotFoundError | SubprocessError):
        cause = cause.__context__
    return cause is not None
