"""Gives waiting calls to workers, and decides which jobs to queue and to remove.

All of it but `add` runs in the stream client's thread.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from minipool.client.executor.call import Call
from minipool.client.executor.jobs import Ending, News
from minipool.client.executor.options import Options
from minipool.client.executor.surroundings import Surroundings
from minipool.client.executor.worker import Worker
from minipool.client.session import Session
from minipool.client.streams.client import StreamClient
from minipool.executor.outcome import JobFailedError
from minipool.executor.shared_memory import Outbox
from minipool.protocol.ids import JobId
from minipool.protocol.wire import MAX_WORKERS
from minipool.transfer.streams.channel import StreamChannel
from minipool.transfer.streams.packets import Address

IDLE_SECONDS = 10.0  # after which a worker goes
WANTED_IDLE_SECONDS = 1.0  # the same while other jobs wait, and for a worker that has not started
MOST_WORKERS = MAX_WORKERS // 2  # as many again may be ending
LEAST_QUEUED_JOBS = 4  # beyond that, no more wait than have started
RETRY_SECONDS = 10.0  # after a worker has failed to start, while there are others
MAX_DEATHS = 3  # a kill may have come from outside, so a call is blamed only for the last


class Plan(NamedTuple):
    removals: dict[str, list[JobId]]  # by reason
    new_jobs: int
    is_pressing: bool  # some job is about to end


class Dispatcher:
    def __init__(
        self, session: Session, options: Options, initializing_call: Callable[[], Call | None]
    ) -> None:
        self.session, self.options, self.initializing_call = session, options, initializing_call
        self._most = min(options.max_workers or MOST_WORKERS, MOST_WORKERS)
        self.outbox = Outbox()
        self.client = StreamClient(session, self._accept, self._schedule)
        self.starts: dict[int, Surroundings] = {}  # of the workers, by cluster
        self.waiting: deque[Call] = deque()
        self.needs_review = threading.Event()
        self.initializer_error: BaseException | None = None
        self.has_had_worker = False
        self._workers: dict[JobId, Worker] = {}
        self._attempts_over: dict[JobId, float] = {}
        self._removals: dict[str, list[JobId]] = {}
        self._on_cancel = lambda call: self.client.call_soon(partial(self._note_cancelled, call))
        self._is_due = False  # its thread has been woken
        self._is_closing = self._drops_waiting = False
        self._enough: float = math.inf  # for more calls than this, more jobs are needed
        self._all_needed_at = time.monotonic()
        self._killed_starts = 0
        self._grows_from = 0.0  # when more jobs may be queued

    def add(self, call: Call) -> None:
        call.on_cancel = self._on_cancel
        self.waiting.append(call)
        if not self._is_due:
            self._is_due = True
            self.client.call_soon(_nothing)

    def close(self, drop_waiting: bool, drop_running: bool) -> None:
        """No more calls will come."""
        self._is_closing = True
        self._drops_waiting |= drop_waiting
        for worker in self._workers.values() if drop_running else ():
            for call in list(worker.calls):
                call.cancel()
            self.stop(worker, "its executor was stopped")
        self.needs_review.set()

    def fail_all(self, error: Callable[[], BaseException]) -> None:
        for worker in self._workers.values():
            self.stop(worker, "its executor has failed")
            self.waiting.extend(worker.calls)
            worker.calls.clear()
        for _ in range(len(self.waiting)):
            self.waiting.popleft().settle(None, error())

    def put_back(self, call: Call) -> None:
        call.has_begun = False
        self.waiting.appendleft(call)

    def stop(self, worker: Worker, reason: str) -> None:
        worker.is_closed = True
        self._remove(worker.job, reason)

    def on_ending(self) -> None:
        self.needs_review.set()

    def on_initializer_failed(self, error: BaseException) -> None:
        self.initializer_error = self.initializer_error or error
        self._is_closing = True

    def broken(self) -> BaseException:
        from concurrent.futures.process import BrokenProcessPool  # it loads multiprocessing

        error = BrokenProcessPool("A worker's initializer failed, so the executor is not usable.")
        error.__cause__ = self.initializer_error
        return error

    def review(self, news: News) -> Plan:
        """Takes in what the schedd says of the jobs."""
        refusal = self._note_endings(news)
        self._note_states(news)
        self._schedule()
        workers = self._workers
        started = sum(not worker.is_replaceable for worker in workers.values())
        queued = [job for job in news.live if job not in workers and not self._is_past_serving(job)]
        if refusal and not (started or queued):
            self.fail_all(partial(JobFailedError, refusal))
        wanted = min(self._calls(), self._most)
        new_jobs = self._adjust(wanted, started, queued)
        removals, self._removals = self._removals, {}
        is_pressing = self._is_closing and not wanted
        return Plan(removals, new_jobs, is_pressing or any(w.is_closed for w in workers.values()))

    @property
    def is_empty(self) -> bool:
        return not (self.waiting or self._workers)

    def is_finished(self) -> bool:
        """Whether nobody waits for a result, now or later."""
        calls = chain(self.waiting.copy(), *(worker.calls for worker in self._workers.values()))
        return self._is_closing and all(call.done() for call in calls)

    def _calls(self) -> int:
        serving = (worker for worker in self._workers.values() if not worker.is_closed)
        return len(self.waiting) + sum(len(w.calls) for w in serving if w.is_ready)

    def _accept(self, address: Address) -> StreamChannel | None:
        run = address.run
        job = JobId(run.cluster, run.proc)
        if run.attempt <= self._attempts_over.get(job, 0) or run.cluster not in self.starts:
            return None
        if (worker := self._workers.get(job)) is None or worker.attempt != run.attempt:
            self._lose(job, run.attempt - 1, Ending("rerun"))
            worker = self._workers[job] = Worker(self, job, run.attempt, self.starts[run.cluster])
            self.has_had_worker = True
            self.needs_review.set()
        return worker.add_channel(address)

    def _schedule(self) -> None:
        self._is_due = False
        waiting, workers = self.waiting, self._workers.values()
        if self.initializer_error is not None and (waiting or self._calls()):
            self.fail_all(self.broken)
        while waiting and (waiting[0].cancelled() or (self._drops_waiting and waiting[0].cancel())):
            waiting.popleft()
        for worker in workers:
            if worker.has_cancelled or worker.is_recalled or self._is_closing:
                self._wind_down(worker)
        if waiting:
            self._hand_out()
        if not waiting and any(not worker.calls and worker.room for worker in workers):
            for worker in workers:
                worker.ask_back()
        if self._calls() > self._enough:
            self._enough = math.inf
            self.needs_review.set()

    def _hand_out(self) -> None:
        """Shares the waiting calls evenly, beginning with the workers that have the fewest."""
        takers = sorted(
            (worker for worker in self._workers.values() if worker.room > 0),
            key=lambda worker: len(worker.calls),
        )
        for place, worker in enumerate(takers):
            share = -(-len(self.waiting) // (len(takers) - place))
            worker.take(self.waiting, min(worker.room, share))

    def _wind_down(self, worker: Worker) -> None:
        calls = worker.calls
        if worker.is_closed:
            return
        if worker.has_cancelled:
            worker.has_cancelled = any(call.cancelled() for call in calls)
        if worker.has_cancelled and len(calls) == 1:
            self.stop(worker, "its call was cancelled")
        elif worker.has_cancelled or worker.is_recalled or self._drops_waiting:
            worker.ask_back()
        if not calls and (worker.is_recalled or (self._is_closing and not self._has_more())):
            worker.dismiss()

    def _has_more(self) -> bool:
        """Whether there is a call that no worker has begun."""
        return bool(self.waiting) or any(len(worker.calls) > 1 for worker in self._workers.values())

    def _note_cancelled(self, call: Call) -> None:
        if call.job_id and (worker := self._workers.get(JobId.parse(call.job_id))):
            worker.has_cancelled = True

    def _note_endings(self, news: News) -> str | None:
        """Returns why workers cannot start, if some have just failed to."""
        refusal, killed_starts = None, self._killed_starts + 1  # one blow may kill many
        for job, ending in news.ended.items():
            worker = self._workers.get(job)
            has_served = worker is not None and worker.was_ready
            is_needless = worker is not None and worker.is_dismissed
            if has_served:
                self._killed_starts = 0
            elif ending.kind != "rerun" and not is_needless:
                if ending.kind == "killed":
                    self._killed_starts = killed_starts
                if ending.kind != "killed" or killed_starts >= MAX_DEATHS:
                    self._grows_from = time.monotonic() + RETRY_SECONDS
                    refusal = _failure(f"Job {job} did not start a worker.", ending, worker)
            self._lose(job, math.inf, ending)
        return refusal

    def _note_states(self, news: News) -> None:
        idle_since = time.monotonic() - (WANTED_IDLE_SECONDS if news.others_wait else IDLE_SECONDS)
        for job, state in news.live.items():
            self._lose(job, state.attempts_over, Ending("rerun"))
            if (worker := self._workers.get(job)) is None:
                continue
            if state.is_recalled and worker.attempt == state.attempts_over + 1:
                # Each gang is a request of its own, so this executor's next one recalls it too.
                worker.recall(news.others_wait or not worker.is_gang)
            if worker.calls:
                continue
            if state.is_suspended:
                self.stop(worker, "it was suspended, and had no call")
            elif worker.is_ready and worker.last_used < idle_since and not worker.is_closed:
                worker.dismiss()

    def _lose(self, job: JobId, attempt: float, ending: Ending) -> None:
        """Deals with the calls of the job's worker, if that is of this attempt or before."""
        self._attempts_over[job] = max(attempt, self._attempts_over.get(job, 0))
        if (worker := self._workers.get(job)) is None or worker.attempt > attempt:
            return
        del self._workers[job]
        self.client.drop_channels(worker.channels)
        self.outbox.release(worker.regions)
        calls, error = worker.calls, None
        if calls and _is_to_blame(calls, ending):
            error = JobFailedError(_failure(f"Job {job} gave no result.", ending, worker))
        if error and worker.is_ready:
            calls.popleft().settle(None, error)
        elif error:  # its only call is the initializer
            self.on_initializer_failed(error)
        while calls and worker.is_ready:
            self.put_back(calls.pop())
        worker.forget_runner()  # and its function, which may be large

    def _adjust(self, wanted: int, started: int, queued: list[JobId]) -> int:
        """Removes the queued jobs that are not needed, and says how many to add."""
        now, lacking = time.monotonic(), wanted - started - len(queued)
        if lacking >= 0:
            self._all_needed_at = now
        elif self._is_closing or now > self._all_needed_at + WANTED_IDLE_SECONDS:
            for job in queued[lacking:]:
                self._remove(job, "its executor has no call for it")
        room = max(LEAST_QUEUED_JOBS, started) - len(queued)
        if now < self._grows_from and (started or queued):
            room = 0
        new_jobs = max(0, min(lacking, room))
        total = started + len(queued) + new_jobs
        self._enough = total if new_jobs < room and total < self._most else math.inf
        return new_jobs

    def _remove(self, job: JobId, reason: str) -> None:
        if not self._is_past_serving(job):
            self._attempts_over[job] = math.inf
            self._removals.setdefault(reason, []).append(job)
            self.needs_review.set()

    def _is_past_serving(self, job: JobId) -> bool:
        return self._attempts_over.get(job) == math.inf


def _nothing() -> None:
    pass


def _is_to_blame(calls: deque[Call], ending: Ending) -> bool:
    """Whether the first of a dead worker's calls should fail, rather than run again."""
    if ending.kind == "rerun":
        return False
    calls[0].deaths += 1
    is_sure = ending.kind == "failed" or (ending.kind == "memory" and len(calls) == 1)
    return is_sure or calls[0].deaths >= MAX_DEATHS


def _failure(what: str, ending: Ending, worker: Worker | None) -> str:
    errors = worker.last_errors.strip() if worker else ""
    return f"{what} {ending.cause}" + ("" if errors in ending.cause else f"\n{errors}")
