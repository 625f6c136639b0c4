"""Turns a node's submit description and VARS into a cluster."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from minipool.dag.model import Dag, Node
from minipool.dag.syntax import shown_path
from minipool.errors import MinipoolError, SubmitError
from minipool.languages.config import Config
from minipool.languages.macros.sources import file_text
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.description import from_text

# What a description sees before anything has run.
FIRST_MACROS = {
    "RETRY": "0",
    "DAG_STATUS": "0",
    "FAILED_COUNT": "0",
    "DAGManJobId": "1",
    "DAG_PARENT_NAMES": "",
}
_QUEUE = re.compile(r"^\s*queue(?![\w.])(?!\s*=)", re.IGNORECASE | re.MULTILINE)


def literal(text: str) -> str:
    """Escapes text, so that the submit language does not expand it."""
    return text.replace("$", "$(DOLLAR)")


def node_path(node: Node) -> str:
    return os.path.join(node.folder, node.file)


@dataclass
class NodeDescriptions:
    """By default a file is `read` each time, as an earlier step may have written it."""

    dag: Dag
    environ: Mapping[str, str]
    config: Config | None
    read: Callable[[str], str] = file_text

    def text(self, node: Node) -> str:
        if node.inline is None:
            return self.read(shown_path(node_path(node)))
        text = self.dag.inlines[node.inline].text
        return text if _QUEUE.search(text) else f"{text}\nqueue"

    def build(
        self, node: Node, number: int, macros: Mapping[str, str], last: Sequence[str] = ()
    ) -> Cluster:
        """A node's cluster. `last` are assignments that override its description and VARS."""
        given = {"JOB": literal(node.name), "NODE_NAME": literal(node.name), **macros}
        leading = [f"{name}={text}" for name, text in node.prepended.items()]
        trailing = [*(f"{name}={text}" for name, text in node.appended.items()), *last]
        inline = None if node.inline is None else self.dag.inlines[node.inline]
        name = inline.origin.file if inline else shown_path(node_path(node))

        def relocated(message: str) -> str:
            message = re.sub("^(the command line|an appended command):", "VARS:", message)
            if inline is None:
                return message
            place = re.compile(rf"(?<={re.escape(name)}:)\d+")
            return place.sub(lambda line: str(int(line[0]) + inline.origin.line), message)

        try:
            description = from_text(
                self.text(node), leading, append=trailing, name=name, macros=given
            )
            cluster = description.build(
                number, cwd=node.folder, environ=self.environ, config=self.config
            )
        except MinipoolError as error:
            raise SubmitError(relocated(str(error))) from error
        cluster.warnings = list(map(relocated, cluster.warnings))
        return cluster
