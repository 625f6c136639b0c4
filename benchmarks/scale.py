"""Large queues: submitting, listing, explaining, removing, and a million jobs."""

import os
import signal
from collections.abc import Iterator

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
    rates,
    running_pool,
    seconds,
)
from benchmarks.peers import hyperqueue, submission

SWEEP = TRUE | {"arguments": "--seed $(Process)"}
STUCK = SWEEP | {"requirements": "Memory > 1e9"}
MILLION = 1_000_000
RATE_JOBS = 5000


def rows(repeats: int) -> Iterator[Row]:
    with running_pool("--cpus", SLOTS) as pool:
        ours, theirs = interleaved(
            repeats, lambda: pool.submit(STUCK, 10_000), lambda: hyperqueue(submission, 10_000)
        )
        yield Row(
            "submit 10,000 jobs",
            "ms",
            milliseconds(ours),
            "HyperQueue",
            milliseconds(theirs),
            "0.5x",
        )
        [listing] = interleaved(2 * repeats, lambda: pool.query(1))
        yield Row(
            "list them, by API", "ms", milliseconds(listing), "HTCondor, stated", [230], "115 ms"
        )
    small, large = _wide(10_000), _wide(100_000)
    for work, taken in large.items():
        yield Row(
            f"{work}, 100,000 jobs",
            "ms",
            [1000 * taken],
            "10,000 jobs",
            [1000 * small[work]],
            "10x",
        )
    yield from _million()


def _wide(count: int) -> dict[str, float]:
    with running_pool() as pool:
        command("minipool", "condor-shims", "shims")
        jobs = pool.submit(STUCK, count)
        works = {
            "`q`": ("minipool", "q"),
            "`q --json`": ("minipool", "q", "--json"),
            "`condor_q`": ("shims/condor_q",),
            "`condor_q -nobatch`": ("shims/condor_q", "-nobatch"),
            "`why`": ("minipool", "why", jobs.cluster),
            "`rm`": ("minipool", "rm", jobs.cluster),
            "`history`": ("minipool", "history"),
            "`history ID`": ("minipool", "history", f"{jobs.cluster}.7"),
        }
        return {work: seconds(lambda argv=argv: command(*argv)) for work, argv in works.items()}


def _million() -> Iterator[Row]:
    files = {"output": "out.$(Process)", "error": "err.$(Process)"}
    with running_pool("--cpus", SLOTS) as pool:
        short = seconds(lambda: finish(pool, pool.submit(SWEEP | files, RATE_JOBS)))
        submitted: list[minipool.Jobs] = []
        taken = seconds(lambda: submitted.append(pool.submit(SWEEP | files, MILLION)))
        yield Row("submit 1,000,000 jobs", "s", [taken], target="10 s")
        first = pool.progress(submitted).succeeded
        long = seconds(lambda: _await_successes(pool, submitted, first + RATE_JOBS))
        ours, theirs = rates(RATE_JOBS, [long]), rates(RATE_JOBS, [short])
        yield Row("job rate with them queued", "/s", ours, "a short queue", theirs, "0.8x")
        schedd = pool.home.pid_of("schedd")
        memory = psutil.Process(schedd).memory_info().rss / 1e6
        yield Row("the schedd's memory with them", "MB", [memory], target="500 MB")
        os.kill(schedd, signal.SIGKILL)
        restart = seconds(lambda: pool.progress(submitted))
        yield Row("its restart after `kill -9`", "s", [restart], target="5 s")


def _await_successes(pool: minipool.Pool, jobs: list[minipool.Jobs], count: int) -> None:
    while pool.progress(jobs, 0.02).succeeded < count:
        pass
