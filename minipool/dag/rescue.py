"""Rescue files, `FILE.rescue001` and so on: DAGMan's list of the nodes that need not run again."""

import glob
import os

from minipool.dag.core import DagCore
from minipool.dag.limits import MAX_RESCUE_NUMBER
from minipool.dag.model import Dag, DagError, Options
from minipool.dag.syntax import shown_path, statements
from minipool.languages.macros.sources import file_text
from minipool.system.files import replacing

FAILURES_LISTED = 100


def rescue_path(dag_path: str, number: int) -> str:
    return f"{dag_path}.rescue{number:03}"


def rescue_numbers(dag_path: str) -> list[int]:
    return sorted(int(p[-3:]) for p in glob.glob(f"{glob.escape(dag_path)}.rescue{'[0-9]' * 3}"))


def next_number(dag_path: str) -> int:
    return min(max(rescue_numbers(dag_path), default=0) + 1, MAX_RESCUE_NUMBER)


def resume(dag: Dag, dag_path: str, options: Options) -> str | None:
    """Marks what the chosen rescue file says is done, and returns that file's name."""
    number = options.rescue_from
    if number is None:
        number = 0 if options.force else max(rescue_numbers(dag_path), default=0)
    if not number:
        return None
    file, nodes = shown_path(rescue_path(dag_path, number)), {n.name: n for n in dag.nodes}
    for line in statements(file_text(file), file):
        if line.keyword == "RETRY":  # DAGMan notes what was left; every run starts with them all
            continue
        if line.keyword != "DONE":
            raise DagError("a rescue file holds only DONE lines; --force ignores it", line.origin)
        name = line.word("the node's name")
        line.end()
        if name in nodes:
            nodes[name].done = dag.final is None or nodes[name] is not dag.nodes[dag.final]
        else:
            dag.warnings.append(f"{line.origin}: the DAG no longer has a node {name}")
    return file


def rename_old(dag_path: str, above: int = 0) -> None:
    """Renames rescue files, so that the next run does not start from them."""
    for number in rescue_numbers(dag_path):
        if number > above:
            os.replace(rescue_path(dag_path, number), f"{rescue_path(dag_path, number)}.old")


def write_rescue(dag_path: str, number: int, core: DagCore) -> str:
    nodes, path = core.dag.nodes, rescue_path(dag_path, number)
    done = sorted(core.done - {core.dag.final})
    lines = [
        "# Rescue file. Submit the DAG again, and it skips the nodes below.",
        f"# {len(done)} of {len(nodes)} nodes are done, and {len(core.failures)} failed.",
        *(f"#   {nodes[node].name}" for node in list(core.failures)[:FAILURES_LISTED]),
        "",
        *(f"DONE {_quoted(nodes[node].name)}" for node in done),
    ]
    with replacing(path) as file:
        file.write(("\n".join(lines) + "\n").encode())
    return path


def _quoted(name: str) -> str:
    is_plain = name.split() == [name] and name[0] != "'" and name[-1] != "\\"
    return name if is_plain else f'"{name}"'
