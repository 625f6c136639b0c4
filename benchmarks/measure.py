"""Timing, and the table that results are printed in."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import minipool

BIN = Path(sys.executable).parent
CPI = Path(__file__).parent.parent / "examples" / "cpi" / "cpi.py"
SLOTS = 16
TRUE = {"executable": "/bin/true"}

Samples = list[float]


class Row(NamedTuple):
    """`ours` and `theirs` are in `unit`. The ratio is ours over theirs."""

    work: str
    unit: str
    ours: Samples
    peer: str = ""
    theirs: Sequence[float] = ()
    target: str = ""

    def cells(self) -> list[str]:
        ratio = statistics.median(self.ours) / statistics.median(self.theirs) if self.theirs else 0
        theirs = f"{self.peer}: {_spread(self.theirs)}" if self.theirs else self.peer
        ours = f"{_spread(self.ours)} {self.unit}"
        return [self.work, ours, theirs, f"{ratio:.2f}x" if ratio else "", self.target]


HEADER = ["Work", "minipool: median (range)", "Beside", "Ratio", "Target"]


def _spread(samples: Sequence[float]) -> str:
    def short(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    middle = short(statistics.median(samples))
    return f"{middle} ({short(min(samples))}-{short(max(samples))})" if samples[1:] else middle


class Timed(float):
    """Seconds that a work has measured itself, leaving out its own set-up."""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    result = work()
    return result if isinstance(result, Timed) else time.perf_counter() - began


def interleaved(repeats: int, *works: Callable[[], object]) -> list[Samples]:
    """Seconds for each work, taking turns so that drift in the machine hits all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [list(samples) for samples in zip(*rounds, strict=True)]


def milliseconds(samples: Sequence[float]) -> Samples:
    return [1000 * sample for sample in samples]


def rates(count: int, samples: Sequence[float]) -> Samples:
    return [count / sample for sample in samples]


def finish(pool: minipool.Pool, jobs: minipool.Jobs | list[minipool.Jobs]) -> None:
    """A figure counts only if the work was really done."""
    progress = pool.wait(jobs)
    if not progress.ok:
        raise RuntimeError(f"the benchmark's jobs did not succeed: {progress}")


def command(*argv: object) -> str:
    program = BIN / str(argv[0])
    words = [str(program if program.exists() else argv[0]), *map(str, argv[1:])]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running_pool(*options: object) -> Iterator[minipool.Pool]:
    """A pool in this run's MINIPOOL_HOME, started as a user would, and then deleted."""
    command("minipool", "up", *options)
    pool = minipool.Pool.connect()
    try:
        yield pool
    finally:
        pool.close()
        command("minipool", "down")
        shutil.rmtree(pool.home.root)
