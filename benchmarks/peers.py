"""HyperQueue, and the floor that starting processes sets.

HyperQueue runs as it comes: with no journal, so nothing of its queue is durable. Each measurement
gets a new process, since its worker forks from its host and slows down as that grows.
"""

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from hyperqueue.ffi.protocol import ResourceRequest

from benchmarks.measure import SLOTS, Samples, Timed, seconds

TRUE = ["/bin/true"]
# Straight after another job it takes 15 times as long, so it is given a rest, as minipool is not.
REST_SECONDS = 0.1


class StillRunning(Exception):
    pass


def hyperqueue(measurement: Callable[..., Any], *arguments: object) -> Any:
    """One of the functions below, in a process of its own."""
    # Not multiprocessing's Pool, which ends its worker by a SIGTERM that HyperQueue may swallow.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measurement, *arguments).result()


def batch(argv: Sequence[str], count: int, output: bool = False, cpus: int = 1) -> Timed:
    with _client(SLOTS) as client:
        _finish(client, _submit(client, TRUE))
        return Timed(
            seconds(lambda: _finish(client, _submit(client, argv, count, output, cpus), 0.02))
        )


def one_at_a_time(count: int) -> Samples:
    with _client(SLOTS) as client:
        samples = []
        for _ in range(count):
            time.sleep(REST_SECONDS)
            samples.append(seconds(lambda: _finish(client, _submit(client, TRUE))))
        return samples


def submission(count: int) -> Timed:
    with _client(None) as client:
        return Timed(seconds(lambda: _submit(client, TRUE, count)))


def first_job() -> Timed:
    began = time.perf_counter()
    with _client(SLOTS) as client:
        _finish(client, _submit(client, TRUE))
        return Timed(time.perf_counter() - began)


@contextlib.contextmanager
def _client(cores: int | None) -> Iterator[Client]:
    worker = WorkerConfig(cores=cores) if cores else None
    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, worker) as cluster:
        yield cluster.client()


def _submit(
    client: Client, argv: Sequence[str], count: int = 1, output: bool = False, cpus: int = 1
) -> int:
    job, resources = Job(), ResourceRequest(cpus=cpus) if cpus > 1 else None
    for task in range(count):
        stdout, stderr = (f"hq.{task}.out", f"hq.{task}.err") if output else (None, None)
        job.program(list(argv), stdout=stdout, stderr=stderr, resources=resources)
    return client.submit(job).id


def _finish(client: Client, job: int, poll_seconds: float = 0.0005) -> None:
    """Its own wait polls once a second, which would flatter minipool, so poll faster."""

    def check(jobs: dict[int, dict[str, object]]) -> None:
        if not jobs[job]["completed"]:
            raise StillRunning

    while True:
        with contextlib.suppress(StillRunning):
            if client.connection.wait_for_jobs([job], check):
                raise RuntimeError("HyperQueue's tasks failed")
            return
        time.sleep(poll_seconds)


def spawn_loop(count: int) -> None:
    running: deque[int] = deque()
    for _ in range(count):
        if len(running) == SLOTS:
            os.waitpid(running.popleft(), 0)
        running.append(os.posix_spawn("/bin/true", ["true"], {}))
    for pid in running:
        os.waitpid(pid, 0)
