"""Runs the benchmarks and prints a Markdown table: `python -m benchmarks [SUITE]...`."""

import os
import platform
import socket
import sys
import tempfile
from contextlib import chdir
from importlib import import_module

import click

from benchmarks.measure import HEADER

SUITES = (
    "throughput",
    "latency",
    "gangs",
    "calls",
    "matching",
    "scale",
    "stalls",
    "workflows",
    "dashboard",
    "swarm",
    "transfer",
    "streams",
    "checkpoint_library",
)


def isolate() -> None:
    """HyperQueue listens on every interface, so run where there is only loopback."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] and "BENCH_ISOLATED" not in os.environ:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        # Slurm resolves no address at all on a host that has only 127.0.0.1.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && "
        script += 'BENCH_ISOLATED=1 exec "$@"'
        os.execvp(
            "unshare", ["unshare", "--net", *as_root, "sh", "-c", script, "sh", *sys.orig_argv]
        )


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--repeats", default=3, show_default=True, help="Rounds of the longer measurements.")
def main(suites: tuple[str, ...], repeats: int) -> None:
    isolate()
    modules = [import_module(f"benchmarks.{suite}") for suite in suites or SUITES]
    # The table keeps standard output to itself: HyperQueue prints a banner at every start.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    for module in modules:
        with tempfile.TemporaryDirectory(prefix="minipool-bench-") as folder, chdir(folder):
            os.environ["MINIPOOL_HOME"] = os.path.join(folder, "home")
            for row in module.rows(repeats):
                print(f"| {' | '.join(row.cells())} |", flush=True)


if __name__ == "__main__":
    main()
