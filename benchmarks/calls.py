"""An executor's calls, beside Ray, Dask, ProcessPoolExecutor and mpi4py.futures.

Each has two workers, and is measured in a new process of its own, in turns with the others.
"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import minipool
from benchmarks.measure import BIN, Row, Samples, command, milliseconds, running_pool, seconds

WORKERS = 2
RANKS = 4
ARRAY_BYTES = 100_000_000
NAMES = {"ray": "Ray", "dask": "Dask", "processes": "`ProcessPoolExecutor`"}
# Enough for each to reach its steady rate.
TINY_CALLS = {"minipool": 20_000, "ray": 3000, "dask": 600, "processes": 10_000}


# In a measuring process these are in __main__, and so travel as a script's functions do.
def echo(value: Any) -> Any:
    return value


def echo_with_numpy(value: int) -> int:
    import numpy  # noqa: F401

    return value


def count_ranks() -> int:
    from mpi4py import MPI

    return int(MPI.COMM_WORLD.allreduce(1))


def count_workers() -> int:
    """The same among the workers of mpi4py.futures."""
    from mpi4py.futures import get_comm_workers

    return int(get_comm_workers().allreduce(1))


class Futures:
    """What is asked of each system: a `submit` for each value and then their results, or `map`."""

    def __init__(self, executor: Any) -> None:
        self.executor = executor

    def submit(self, function: Callable[..., Any], values: Any) -> list[Any]:
        futures = [self.executor.submit(function, value) for value in values]
        return [future.result() for future in futures]

    def map(self, function: Callable[..., Any], values: Any) -> list[Any]:
        return list(self.executor.map(function, values))


class Dask(Futures):
    def submit(self, function: Callable[..., Any], values: Any) -> list[Any]:
        futures = [self.executor.submit(function, value, pure=False) for value in values]
        return list(self.executor.gather(futures))

    def map(self, function: Callable[..., Any], values: Any) -> list[Any]:
        return list(self.executor.gather(self.executor.map(function, values, pure=False)))


class Ray:
    def __init__(self, ray: Any) -> None:
        self._ray, self._remotes = ray, {f: ray.remote(f) for f in (echo, echo_with_numpy, nap)}

    def submit(self, function: Callable[..., Any], values: Any) -> list[Any]:
        return list(self._ray.get([self._remotes[function].remote(value) for value in values]))

    map = submit


@contextmanager
def started(system: str) -> Iterator[Futures | Ray]:
    if system == "ray":
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        ray.init(num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1")
        yield Ray(ray)
        ray.shutdown()
    elif system == "dask":
        from distributed import Client

        local = {"dashboard_address": None, "host": "127.0.0.1"}
        with Client(n_workers=WORKERS, threads_per_worker=1, **local) as client:
            yield Dask(client)
    elif system == "processes":
        with ProcessPoolExecutor(WORKERS) as executor:
            yield Futures(executor)
    else:
        with minipool.Pool.connect().executor(max_workers=WORKERS) as executor:
            yield Futures(executor)


def nap(duration: float) -> float:
    time.sleep(duration)
    return duration


def checked(calls: Callable[..., list[Any]], function: Callable[..., Any], values: Any) -> float:
    began = time.perf_counter()
    results = calls(function, values)
    taken = time.perf_counter() - began
    if results != list(values):
        raise RuntimeError("the calls gave wrong results")
    return taken


def measure_small(system: str) -> dict[str, float]:
    with started(system) as calls:
        values = range(TINY_CALLS[system])
        calls.submit(nap, [0.2] * WORKERS)
        calls.submit(echo_with_numpy, range(200))
        trips = [checked(calls.submit, echo, [0]) for _ in range(len(values) // 20)]
        return {
            "submit": len(values) / checked(calls.submit, echo, values),
            "map": len(values) / checked(calls.map, echo, values),
            "numpy": len(values) / checked(calls.submit, echo_with_numpy, values),
            "trip": 1000 * statistics.median(trips),
            **_measure_array(calls),
        }


def _measure_array(calls: Futures | Ray) -> dict[str, float]:
    import numpy

    def there_and_back() -> None:
        if calls.submit(echo, [array])[0][-1] != array[-1]:
            raise RuntimeError("the array came back changed")

    array = numpy.arange(ARRAY_BYTES // 8)
    taken = statistics.median(seconds(there_and_back) for _ in range(5))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"array": 1000 * taken, "peak": peak / ARRAY_BYTES}


def measure_first(_: str) -> dict[str, float]:
    pool = minipool.Pool.connect()
    return {"first": 1000 * seconds(lambda: pool.executor().submit(echo, 0).result())}


def measure_many(count: str) -> dict[str, float]:
    with started("minipool") as calls:
        calls.submit(nap, [0.2] * WORKERS)
        return {"each": 1e6 * checked(calls.submit, echo, range(int(count))) / int(count)}


def measure_mixed(_: str) -> dict[str, float]:
    draw = random.Random(0)
    durations = [10 ** draw.uniform(-3, 0) for _ in range(200)]
    with started("minipool") as calls:
        return {"taken": checked(calls.submit, nap, durations), "ideal": sum(durations) / WORKERS}


def measure_ranks(system: str) -> dict[str, float]:
    if system == "minipool":
        executor, function, count = minipool.Pool.connect().executor(RANKS), count_ranks, 1
    else:
        from mpi4py.futures import MPIPoolExecutor

        executor, function, count = MPIPoolExecutor(RANKS), count_workers, RANKS

    def call() -> None:
        futures = [executor.submit(function) for _ in range(count)]
        if any(future.result() not in (RANKS, [RANKS] * RANKS) for future in futures):
            raise RuntimeError("the ranks did not form one world")

    with executor:
        return {"ranks": 1000 * statistics.median([seconds(call) for _ in range(200)])}


def measured(repeats: int, what: str, *systems: object) -> list[dict[str, Samples]]:
    """For each system, the samples of each figure that `measure_WHAT` gives."""
    results: list[dict[str, Samples]] = [{} for _ in systems]
    for _ in range(repeats):
        for system, samples in zip(systems, results, strict=True):
            argv = [sys.executable, "-m", "benchmarks.calls", what, str(system)]
            if system == "mpi4py":
                argv[1:1] = ["-m", "mpi4py.futures"]
                argv[:0] = [str(BIN / "mpiexec"), "-n", str(RANKS + 1)]
            found = {"PYTHONPATH": str(Path(__file__).parent.parent)}
            done = subprocess.run(argv, env=os.environ | found, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{what} failed for {system}:\n{done.stderr}")
            for name, value in json.loads(done.stdout.splitlines()[-1]).items():
                samples.setdefault(name, []).append(value)
    return results


def rows(repeats: int) -> Iterator[Row]:
    with running_pool("--nodes", 1, "--cpus", RANKS):
        ours, *peers = measured(repeats, "small", "minipool", *NAMES)
        for figure, work, unit, target in (
            ("submit", "tiny calls, by `submit`", "/s", "5x"),
            ("map", "tiny calls, by `map`", "/s", "5x"),
            ("numpy", "tiny calls that import numpy", "/s", "5x"),
            ("trip", "one call, there and back", "ms", "0.5x"),
            ("array", "a 100 MB array, there and back", "ms", "1x"),
        ):
            for name, theirs in zip(NAMES.values(), peers, strict=True):
                yield Row(work, unit, ours[figure], name, theirs[figure], target * (name == "Ray"))
        yield Row("the client's peak memory meanwhile", "arrays", ours["peak"], target="3")
        yield from _own_rows(repeats)
    with running_pool("--nodes", 0), _joined_node():
        [joined] = measured(repeats, "small", "minipool")
    for figure, work in (("submit", "by `submit`"), ("map", "by `map`"), ("numpy", "with numpy")):
        work = f"tiny calls on a joined node, {work}"
        yield Row(work, "/s", joined[figure], "Ray on one host", peers[0][figure], "2x")


def _own_rows(repeats: int) -> Iterator[Row]:
    ours, theirs = (each["ranks"] for each in measured(repeats, "ranks", "minipool", "mpi4py"))
    work = f"a function on {RANKS} ranks, after the first"
    yield Row(work, "ms", ours, "`mpi4py.futures`", theirs, "2 ms")
    argv = ("mpiexec", "-n", RANKS, sys.executable, "-c", "from mpi4py import MPI")
    bare = milliseconds([seconds(lambda: command(*argv)) for _ in range(repeats)])
    yield Row(work, "ms", ours, "`mpiexec`", bare)
    [first] = measured(3 * repeats, "first", "minipool")
    yield Row("`executor()` to the first result", "ms", first["first"], target="200 ms")
    [few], [many] = measured(repeats, "many", 100_000), measured(1, "many", 1_000_000)
    yield Row("each of 1,000,000 calls", "µs", many["each"], "of 100,000", few["each"], "1x")
    [mixed] = measured(1, "mixed", "minipool")
    yield Row("200 calls of 1 ms to 1 s", "s", mixed["taken"], "ideal", mixed["ideal"], "1.1x")


@contextmanager
def _joined_node() -> Iterator[None]:
    token, home = command("minipool", "invite").strip(), f"MINIPOOL_HOME={os.getcwd()}/joined"
    command("env", home, BIN / "minipool", "join", token, "--cpus", WORKERS)
    try:
        yield
    finally:
        command("env", home, BIN / "minipool", "down")


if __name__ == "__main__":
    print(json.dumps(globals()[f"measure_{sys.argv[1]}"](sys.argv[2])))
