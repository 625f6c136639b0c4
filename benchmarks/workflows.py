"""DAGs of empty jobs: wide ones, which are bound by submitting, and chains, by latency."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import SLOTS, Row, command, running_pool, seconds


def rows(repeats: int) -> Iterator[Row]:
    Path("true.sub").write_text("executable = /bin/true\nqueue\n")
    with running_pool("--cpus", SLOTS):
        for shape, stride, small in (("a DAG 100 nodes wide", 100, 1000), ("a chain", 1, 100)):
            few, many = (nodes / _run(nodes, stride) for nodes in (small, 10 * small))
            yield Row(
                f"{shape}, {10 * small:,} nodes", "/s", [many], f"{small:,} nodes", [few], "1x"
            )


def _run(nodes: int, stride: int) -> float:
    jobs = (f"JOB n{node} true.sub\n" for node in range(nodes))
    edges = (f"PARENT n{node - stride} CHILD n{node}\n" for node in range(stride, nodes))
    file = Path(f"{nodes}-{stride}.dag")
    file.write_text("".join((*jobs, *edges)))
    return seconds(lambda: command("minipool", "dag", file, "--wait"))
