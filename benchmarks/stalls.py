"""One user's heavy requests beside another's `q` and `run`, and sweeps of distinct requests."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

import minipool
from benchmarks.measure import SLOTS, TRUE, Row, command, milliseconds, running_pool, seconds
from minipool.protocol.identity import Principal
from minipool.runtime.net.keys import KeyPair, Keyring

HELD = TRUE | {"hold": True}
FILES = {"arguments": "--seed $(Process)", "output": "out.$(Process)", "error": "err.$(Process)"}
NOWHERE = {"requirements": "Memory > 1e9"}
SLOW_CONSTRAINT = f'regexp("^(a|aa)+$", "{"a" * 40}!")'
SLOW_SECONDS = 4.0
RATE_SECONDS = 2.0
NODE_MB = 100_000

Load = Callable[[minipool.Pool], object]


def _sweep(pool: minipool.Pool, commands: dict[str, str], count: int) -> minipool.Jobs:
    """In `commands`, $(n) is another number for each job, in no order, and $(mb) is too."""
    numbers = (index * 7919 % count for index in range(count))
    items = [{"n": str(1000 + n), "mb": str(35_000 + n * 20_000 // count)} for n in numbers]
    return pool.submit(TRUE | commands, itemdata=items)


# What the other user does first, and then what is measured. Cluster 1 is that user's.
LOADS: dict[str, tuple[Load, Load]] = {
    "a submit of 1,000,000 jobs": (
        id,
        lambda pool: pool.submit(TRUE | FILES | NOWHERE, 1_000_000),
    ),
    "a submit of 300,000 jobs with a log each": (
        id,
        lambda pool: pool.submit(HELD | {"log": "logs/$(Process)"}, 300_000),
    ),
    "an `rm` of 500,000 jobs": (
        lambda pool: pool.submit(TRUE | NOWHERE, 500_000),
        lambda pool: pool.remove(1),
    ),
    "a slow `rm --constraint`": (
        lambda pool: pool.submit(HELD, 50_000),
        lambda pool: pool.act("remove", None, SLOW_CONSTRAINT),
    ),
    "a sweep of 200,000 distinct requests": (
        id,
        lambda pool: pool.wait(_sweep(pool, {"request_disk": "$(n)"}, 200_000), 3),
    ),
}
# By name: commands with distinct requests, and like ones with equal requests.
SWEEPS = {
    "`request_memory`, two jobs at a time": (
        {"request_memory": "$(mb)"},
        {"request_memory": "45000"},
    ),
    "`request_disk`": ({"request_disk": "$(n)"}, {"request_disk": "1000"}),
    "`requirements`": ({"requirements": "TotalDisk > $(n)"}, {"requirements": "TotalDisk > 1"}),
}


def rows(repeats: int) -> Iterator[Row]:
    os.mkdir("logs")
    for name, (prepare, load) in LOADS.items():
        listings, runs = _beside(prepare, load, SLOW_SECONDS if "slow" in name else None)
        yield Row(f"`q --limit 20` during {name}", "ms", milliseconds(listings), target="500 ms")
        yield Row("`run /bin/true` during it", "ms", milliseconds(runs), target="500 ms")
    for name, (distinct, equal) in SWEEPS.items():
        usual = [_rate(equal, 20_000)]
        for count in (20_000, 200_000):
            work = f"jobs with {count:,} distinct {name}"
            yield Row(work, "/s", [_rate(distinct, count)], "equal", usual, "0.5x")


def _as_other_user(key: KeyPair, load: Load) -> None:
    with minipool.Pool.connect() as pool, suppress(TimeoutError):
        pool.session.key = key
        load(pool)


def _beside(prepare: Load, load: Load, most: float | None) -> tuple[list[float], list[float]]:
    """The seconds that each `q` and each `run` takes, for as long as the load lasts."""
    with running_pool("--cpus", SLOTS) as pool:
        key = KeyPair.generate()
        Keyring(pool.home).admit(key.public, Principal("user", "nobody"))
        _as_other_user(key, prepare)
        other = multiprocessing.get_context("fork").Process(target=_as_other_user, args=(key, load))
        other.start()
        listings, runs = [], []
        while other.is_alive() and (most is None or sum(listings + runs) < most):
            listings.append(seconds(lambda: command("minipool", "q", "--limit", 20)))
            runs.append(seconds(lambda: command("minipool", "run", "/bin/true")))
        if other.exitcode:
            raise RuntimeError("the other user's load failed")
        other.kill()
        return listings, runs


def _rate(commands: dict[str, str], count: int) -> float:
    with running_pool("--cpus", SLOTS, "--memory", NODE_MB) as pool:
        jobs = _sweep(pool, commands, count)
        before = pool.progress(jobs).succeeded
        taken = seconds(lambda: pool.progress(jobs, RATE_SECONDS))
        return (pool.progress(jobs).succeeded - before) / taken
