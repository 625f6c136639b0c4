"""2 GB through `minipool run -- cat`, and so both in and out, beside a local `cat`."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BIN, Row, command, interleaved, rates, running_pool

MEGABYTES = 2048
# Prints the command's peak memory, in KB.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def rows(repeats: int) -> Iterator[Row]:
    Path("empty").mkdir()
    with running_pool():
        yield from _measure("on the head", repeats)
    with running_pool("--nodes", 0):
        node = ("env", f"MINIPOOL_HOME={os.path.abspath('node')}", BIN / "minipool")
        subprocess.run([*node, "join", command("minipool", "invite").strip()], check=True)
        try:
            yield from _measure("on a joined node", repeats)
        finally:
            subprocess.run([*node, "down"], check=True)


def _measure(where: str, repeats: int) -> Iterator[Row]:
    peaks: list[float] = []
    ours, local = interleaved(
        repeats, lambda: peaks.append(_pipe(BIN / "minipool", "run", "cat")), lambda: _pipe("cat")
    )
    speeds = rates(MEGABYTES, ours)
    yield Row(f"2 GB through `run cat`, {where}", "MB/s", speeds, "`cat`", rates(MEGABYTES, local))
    yield Row("the peak memory of `run` then", "MB", peaks, target="50 MB")


def _pipe(*argv: object) -> float:
    """The command's peak memory, in MB."""
    line = f'set -o pipefail; head -c {MEGABYTES}M /dev/zero | "$@" | wc -c'
    words = ["bash", "-c", line, "bash", BIN / "python", "-c", PEAK, *argv]
    done = subprocess.run(words, cwd="empty", check=True, capture_output=True, text=True)
    if int(done.stdout) != MEGABYTES << 20:
        raise RuntimeError(f"{done.stdout.strip()} bytes came back")
    return int(done.stderr.split()[-1]) / 1024
