"""How long one thing takes: a job, a command, a pool's start. And what an idle pool costs."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import minipool
from benchmarks.measure import (
    SLOTS,
    TRUE,
    Row,
    command,
    finish,
    interleaved,
    milliseconds,
    running_pool,
    seconds,
)
from benchmarks.peers import first_job, hyperqueue, one_at_a_time
from minipool.membership.ownership import live_daemons
from minipool.system.home import Home

IDLE_SECONDS = 20
IMPORTS = "`import zmq, msgpack, click`"


def rows(repeats: int) -> Iterator[Row]:
    with running_pool("--cpus", SLOTS) as pool:
        [ours] = interleaved(40 * repeats, lambda: finish(pool, pool.submit(TRUE)))
        theirs = hyperqueue(one_at_a_time, 10 * repeats)
        yield Row(
            "one job, by API", "ms", milliseconds(ours), "HyperQueue", milliseconds(theirs), "10 ms"
        )
        pool.submit(TRUE | {"hold": True}, 10)
        commands = (("run", "/bin/true"), ("q",), ("status",))
        floor, *timings = interleaved(
            8 * repeats,
            lambda: command("python", "-c", "import zmq, msgpack, click"),
            *(lambda words=words: command("minipool", *words) for words in commands),
        )
        for words, ours in zip(commands, timings, strict=True):
            work = f"`minipool {' '.join(words)}`"
            yield Row(work, "ms", milliseconds(ours), IMPORTS, milliseconds(floor), "1.3x")
    ours, theirs = zip(
        *((_first_job(), hyperqueue(first_job)) for _ in range(2 * repeats)), strict=True
    )
    yield Row("`up` to a first finished job", "s", list(ours), "HyperQueue", theirs, "0.6 s")
    yield from _idle()


def _first_job() -> float:
    taken = seconds(lambda: (command("minipool", "up"), command("minipool", "run", "/bin/true")))
    command("minipool", "down")
    shutil.rmtree(Home.locate().root)
    return taken


def _idle() -> Iterator[Row]:
    with running_pool() as pool:
        finish(pool, pool.submit(TRUE))
        daemons = _processes(pool)
        time.sleep(2)
        before = _cpu_seconds(daemons)
        time.sleep(IDLE_SECONDS)
        share = 100 * (_cpu_seconds(daemons) - before) / IDLE_SECONDS
        memory = sum(process.memory_full_info().pss for process in daemons) / 2**20
    yield Row("an idle pool's CPU", "% of a core", [share], target="0.2%")
    yield Row("an idle pool's memory (PSS)", "MiB", [memory], "HyperQueue, stated", [21], "100 MiB")


def _processes(pool: minipool.Pool) -> list[psutil.Process]:
    return [psutil.Process(pid) for pid in live_daemons(pool.home).values()]


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """From the scheduler's own nanosecond counts: clock ticks are too coarse for an idle pool."""
    files = (file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9
