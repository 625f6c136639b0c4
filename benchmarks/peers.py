"""HyperQueue, and the floor that starting processes sets."""

import contextlib
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from hyperqueue.ffi.protocol import ResourceRequest

from benchmarks.measure import SLOTS


class StillRunning(Exception):
    pass


class HyperQueue:
    """As it comes: with no journal, so nothing of its queue is durable."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._client = cluster.client()

    def submit(self, argv: Sequence[str], count: int, output: bool = False, cpus: int = 1) -> int:
        job = Job()
        for task in range(count):
            stdout, stderr = (f"hq.{task}.out", f"hq.{task}.err") if output else (None, None)
            job.program(
                list(argv), stdout=stdout, stderr=stderr, resources=ResourceRequest(cpus=cpus)
            )
        return self._client.submit(job).id

    def run(self, argv: Sequence[str], count: int = 1, output: bool = False, cpus: int = 1) -> None:
        """Its own wait polls once a second, which would flatter minipool, so poll faster."""
        job = self.submit(argv, count, output, cpus)

        def check(jobs: dict[int, dict[str, object]]) -> None:
            if not jobs[job]["completed"]:
                raise StillRunning

        while True:
            with contextlib.suppress(StillRunning):
                if self._client.connection.wait_for_jobs([job], check):
                    raise RuntimeError("HyperQueue's tasks failed")
                return
            time.sleep(0.0005 if count == 1 else 0.01)


@contextlib.contextmanager
def hyperqueue(cores: int = SLOTS) -> Iterator[HyperQueue]:
    worker = WorkerConfig(cores=cores) if cores else None
    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, worker) as cluster:
        yield HyperQueue(cluster)


def spawn_loop(count: int) -> None:
    running: deque[int] = deque()
    for _ in range(count):
        if len(running) == SLOTS:
            os.waitpid(running.popleft(), 0)
        running.append(os.posix_spawn("/bin/true", ["true"], {}))
    for pid in running:
        os.waitpid(pid, 0)
