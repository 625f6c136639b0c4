"""A `concurrent.futures.Executor` whose every call is a job."""

import atexit
import contextlib
import itertools
import os
import pickle
import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from minipool.client.call_result import collect
from minipool.client.file_systems import is_one_host
from minipool.client.jobs import Ad, Event
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.executor.call import ForEach
from minipool.executor.outcome import JobFailedError
from minipool.executor.own_modules import imported_sources
from minipool.languages.submit.command import command_cluster
from minipool.protocol.attributes import spelling
from minipool.protocol.codes import NODE_PLACEHOLDER

P = ParamSpec("P")
T = TypeVar("T")

ENDINGS = ("succeeded", "failed", "removed", "held")
# How often the watching thread looks up from a quiet pool, to see whether it is still needed.
QUIET_SECONDS = 1.0


class JobFuture(Future[Any]):
    """One call's future. It can be cancelled even while it runs, which removes its job."""

    def __init__(self, cluster: int, folder: Path) -> None:
        super().__init__()
        self.cluster = cluster
        self.folder = folder
        self.started = False

    @property
    def job_id(self) -> str:
        return f"{self.cluster}.0"

    def running(self) -> bool:
        return self.started and not self.done()


class PoolExecutor(Executor):
    """Runs functions as jobs, in the caller's folder and environment. See `Pool.executor`."""

    def __init__(
        self, pool: Pool, ranks: int | None, cpus: int | None, memory: int | None, attributes: Ad
    ) -> None:
        self._pool = pool
        self._ranks, self._cpus, self._memory = ranks, cpus, memory
        self._attributes = attributes
        self._marker = os.urandom(16).hex()
        self._pending: dict[int, JobFuture] = {}
        self._changed = threading.Condition()
        self._watching = False
        self._closed = False
        # Every call asks for the same, so only the first need be checked.
        self._check_fit = bool(ranks or cpus or memory or attributes)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture:
        sources = {} if is_one_host(self._pool.session) else imported_sources()
        task = pickle.dumps((sys.path, sources, cloudpickle.dumps((fn, args, kwargs))))
        with self._changed:  # so that the job's end cannot be seen before it is known
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            events = None if self._watching else self._pool.events(QUIET_SECONDS)
            future, advice = self._queue(task, _name(fn))
            self._pending[future.cluster] = future
            if events is not None:
                self._watching = True
                atexit.register(self._abandon)
                threading.Thread(target=self._watch, args=(events,), daemon=True).start()
        future.add_done_callback(lambda _: self._on_done(future))
        for warning in advice:
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Like `Executor.map`. Each `chunksize` calls make one job."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        return self._unchunked(super().map(ForEach(fn, _name(fn)), chunks, timeout=timeout))

    def _unchunked(self, chunks: Iterator[list[Any]]) -> Iterator[Any]:
        for chunk in chunks:  # from an MPI job, a list of results for each rank
            yield from chunk if self._ranks is None else map(list, zip(*chunk, strict=True))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._closed = True
            futures = list(self._pending.values())
        for future in futures:
            if cancel_futures and not future.running():
                future.cancel()
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: not self._pending)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and not issubclass(kind, Exception):  # Ctrl-C, or sys.exit
            self._abandon()
        self.shutdown()

    def _queue(self, task: bytes, name: str) -> tuple[JobFuture, list[str]]:
        folder = Path(self._pool.home.make_output_folder())
        node = "0" if self._ranks is None else NODE_PLACEHOLDER
        files = {"In": "task", "Out": f"out.{node}", "Err": f"err.{node}"}
        own = {key: str(folder / file) for key, file in files.items()}
        extra = {"JobBatchName": name, **self._attributes, **own}
        mode = [] if self._ranks is None else ["mpi"]
        argv = [sys.executable, "-P", "-m", "minipool.executor.call", self._marker, *mode]
        wishes = {"ranks": self._ranks, "cpus": self._cpus, "memory": self._memory}
        try:
            (folder / "task").write_bytes(task)
            jobs = self._pool.submit_cluster(
                lambda number: command_cluster(
                    argv, number, cwd=os.getcwd(), environ=os.environ, extra=extra, **wishes
                ),
                check_fit=self._check_fit,
            )
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._check_fit = False
        ignored = [name for name in self._attributes if spelling(name) in own]
        advice = [f"{name}: ignored, because the executor sets it itself" for name in ignored]
        return JobFuture(jobs.cluster, folder), advice + jobs.warnings

    def _watch(self, events: Iterator[Event]) -> None:
        try:
            while True:
                for event in events:
                    self._on_event(event)
                    if self._closed and not self._pending:
                        break
                with self._changed:
                    if not self._pending:
                        self._stop_watching()
                        return
                    events = self._pool.events(QUIET_SECONDS)
                self._look_at_all()
        except (MinipoolError, OSError) as error:
            with self._changed:
                futures = list(self._pending.values())
                self._stop_watching()
            for future in futures:
                self._settle(future, None, JobFailedError(f"Lost job {future.job_id}: {error}"))
        finally:
            self._pool.session.close()

    def _stop_watching(self) -> None:
        self._watching = False
        atexit.unregister(self._abandon)

    def _on_event(self, event: Event) -> None:
        if event.job is None:
            self._look_at_all()
        elif event.kind == "started" or event.kind in ENDINGS:
            with self._changed:
                future = self._pending.get(event.job.cluster)
            if future is not None and event.kind == "started":
                future.started = True
            elif future is not None:
                self._finish(future, held=event.kind == "held")

    def _look_at_all(self) -> None:
        """Asks about every job, after a gap in the events."""
        with self._changed:
            futures = list(self._pending.values())
        queued = {row["cluster"]: row for row in self._pool.totals()}
        for future in futures:
            row = queued.get(future.cluster)
            if row is None or not (row["idle"] or row["running"] or row["suspended"]):
                self._finish(future, held=row is not None)
            elif row["running"]:
                future.started = True

    def _finish(self, future: JobFuture, held: bool) -> None:
        result, failure = None, None
        try:
            if not future.cancelled():
                result = collect(self._pool, future.cluster, self._marker.encode(), self._ranks)
        except BaseException as error:
            failure = error
        if held:
            self._pool.remove(future.cluster, "its future has failed")
        self._settle(future, result, failure)

    def _settle(self, future: JobFuture, result: object, failure: BaseException | None) -> None:
        with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
            if failure is None:
                future.set_result(result)
            else:
                future.set_exception(failure)
        shutil.rmtree(future.folder, ignore_errors=True)
        with self._changed:
            self._pending.pop(future.cluster, None)
            self._changed.notify_all()

    def _on_done(self, future: JobFuture) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
            with contextlib.suppress(MinipoolError):
                self._pool.remove(future.cluster, "its future was cancelled")

    def _abandon(self) -> None:
        """Cancels the jobs, when nobody is left to take their results."""
        with self._changed:
            futures = list(self._pending.values())
        for future in futures:
            future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._pending, timeout=10)


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
