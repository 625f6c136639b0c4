"""The thread that keeps a dispatcher supplied with workers, for as long as it has calls or jobs."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from minipool.client.executor.call import Call
from minipool.client.executor.dispatcher import Dispatcher
from minipool.client.executor.jobs import WorkerJobs
from minipool.client.executor.options import Options
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.executor import shared_memory
from minipool.executor.outcome import JobFailedError
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

T = TypeVar("T")

LOOK_SECONDS = 0.2
QUICKEST_LOOK_SECONDS = 0.004  # while a job is ending
# How long calls wait for a head that has gone. From another host, it may be rebooting.
PATIENCE_SECONDS, REMOTE_PATIENCE_SECONDS = 30.0, 600.0


class Manager:
    """`lock` is held for `add`, and to find that it `is_over`."""

    def __init__(
        self,
        pool: Pool,
        options: Options,
        name: str,
        initializing_call: Callable[[], Call | None],
        lock: threading.RLock,
    ) -> None:
        self.is_over = False
        self.dispatcher = Dispatcher(pool.session, options, initializing_call)
        self._pool, self._options, self._name, self._lock = pool, options, name, lock
        self._client, self._server_key = self.dispatcher.client, pool.session.contact.server_key
        self._thread = threading.Thread(target=self._run, name="minipool executor", daemon=True)

    def start(self, first: Call, check_fit: bool) -> list[str]:
        """Queues the first worker, and returns warnings about it."""
        self._surroundings = first.surroundings
        try:
            self._client.start()
            self._jobs = WorkerJobs(self._pool, self._options, self._name, self._client.attributes)
            self.dispatcher.starts = self._jobs.surroundings
            warnings = self._jobs.submit(1, first.surroundings, check_fit)
        except BaseException:
            self._client.close()
            raise
        self.add(first)
        self._thread.start()
        return warnings

    def add(self, call: Call) -> None:
        self._surroundings = call.surroundings
        self.dispatcher.add(call)

    @property
    def is_hopeless(self) -> bool:
        """Whether it waits for workers that no machine can run."""
        return self._jobs.never_fit and not self.dispatcher.has_had_worker

    def close(self, drop_waiting: bool = False, drop_running: bool = False) -> None:
        self._client.call_soon(partial(self.dispatcher.close, drop_waiting, drop_running))

    def join(self, timeout: float | None = None) -> None:
        if threading.current_thread() not in (self._thread, self._client.thread):  # a callback
            self._thread.join(timeout)

    def _run(self) -> None:
        try:
            self._manage()
        except Exception as error:
            with self._lock:
                self.is_over = True
            self._client.close()
            if not isinstance(error, NoPoolError | UnreachableError):
                with contextlib.suppress(MinipoolError):
                    self._jobs.remove_all("its executor has failed")
            self.dispatcher.fail_all(partial(_lost, error))
        else:
            self._client.close()
        finally:
            self._jobs.pool.session.close()
            shared_memory.free_unused(0)

    def _manage(self) -> None:
        pause, needs_review = LOOK_SECONDS, self.dispatcher.needs_review
        while True:
            needs_review.clear()
            shared_memory.free_unused()
            began = time.monotonic()
            news = self._patiently(self._jobs.look)
            spent = time.monotonic() - began
            if self._client.has_lost_socket:
                self._ask(self._client.listen)
            plan = self._ask(partial(self.dispatcher.review, news))
            for reason, jobs in plan.removals.items():
                self._patiently(partial(self._jobs.remove, jobs, reason))
            if plan.new_jobs:
                self._patiently(partial(self._jobs.submit, plan.new_jobs, self._surroundings))
            with self._lock:
                if not self._jobs and self.dispatcher.is_empty:
                    self.is_over = True
                    return
            # With very many workers, looking must not become the schedd's main work.
            longest = LOOK_SECONDS + min(4 * spent, 2.0)
            pause = min(1.3 * pause, longest) if plan.is_pressing else longest
            if needs_review.wait(pause):
                pause = QUICKEST_LOOK_SECONDS

    def _ask(self, question: Callable[[], T]) -> T:
        """Has the stream client's thread answer."""
        answer: Future[T] = Future()
        self._client.call_soon(lambda: answer.set_result(question()))
        while self._client.thread.is_alive():
            with contextlib.suppress(TimeoutError):
                return answer.result(LOOK_SECONDS)
        raise self._client.failure or MinipoolError("A future's callback has exited.")

    def _patiently(self, step: Callable[[], T]) -> T:
        """Takes a step, and waits out a restart of the head."""
        patience = PATIENCE_SECONDS if self._pool.session.on_head else REMOTE_PATIENCE_SECONDS
        deadline = time.monotonic() + patience
        while True:
            try:
                return step()
            except (NoPoolError, UnreachableError):
                is_finished = self._ask(self.dispatcher.is_finished)
                if self._pool.has_ended or is_finished or time.monotonic() > deadline:
                    raise
            time.sleep(LOOK_SECONDS)
            with contextlib.suppress(NoPoolError):  # the new head may have another port
                pool = Pool(self._pool.home)
                if pool.session.contact.server_key != self._server_key:  # with other jobs' ids
                    break
                self._jobs.pool = pool
        raise UnreachableError(f"Another pool has replaced the one in {self._pool.home.root}.")


def _lost(cause: Exception) -> JobFailedError:
    error = JobFailedError(f"The executor has lost its workers: {cause}")
    error.__cause__ = cause
    return error
