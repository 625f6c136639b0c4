"""The replay: submit each job at its time, and run a pass whenever one arrives or ends."""

import math
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import cast

from minipool.scheduling.planning import Entry, Planner, Policy, Predictor
from minipool.scheduling.replay.machine import CountedMachine
from minipool.scheduling.replay.workload import TraceJob, Workload

JOBS_PER_REPORT = 500

_Kind = tuple[str, str, int, float | None]  # what the predictor tells jobs apart by


def replay(
    workload: Workload, policy: Policy, progress: Callable[[int], None] | None = None
) -> list[float]:
    """The start time of each job. `progress` is told now and then how many have ended."""
    return _Replay(workload, policy).run(progress)


def _kind(job: TraceJob) -> _Kind:
    return job.user, job.executable, job.width, job.stated


class _Replay:
    """Of the waiting jobs of one kind, only the oldest is shown to the planner.

    The others could not start before it, so a burst of thousands costs no more than one job.
    """

    def __init__(self, workload: Workload, policy: Policy) -> None:
        self._jobs = workload.jobs
        self._starts = [math.nan] * len(workload.jobs)
        self._planner = Planner(policy, fair_share=False)
        self._predictor = Predictor()
        self._machine = CountedMachine(workload.cpus, policy, self._on_start)
        self._waiting: dict[_Kind, deque[int]] = {}
        self._endings: list[tuple[float, int, Entry]] = []

    def run(self, progress: Callable[[int], None] | None) -> list[float]:
        jobs, endings = self._jobs, self._endings
        submitted = ended = 0
        while ended < len(jobs):
            now = self._machine.now = min(
                jobs[submitted].submitted if submitted < len(jobs) else math.inf,
                endings[0][0] if endings else math.inf,
            )
            while endings and endings[0][0] <= now:
                self._finish(*heappop(endings)[1:])
                ended += 1
                if progress and ended % JOBS_PER_REPORT == 0:
                    progress(ended)
            while submitted < len(jobs) and jobs[submitted].submitted <= now:
                self._submit(submitted)
                submitted += 1
            if self._waiting:
                self._planner.run(self._machine, now)
        return self._starts

    def _submit(self, index: int) -> None:
        alike = self._waiting.setdefault(_kind(self._jobs[index]), deque())
        alike.append(index)
        if len(alike) == 1:
            self._offer(index)

    def _offer(self, index: int) -> None:
        job = self._jobs[index]
        predicted = self._predictor.predict(*_kind(job))
        self._planner.put(
            Entry(index, job.user, job.submitted, job.width, predicted, job.stated, gang=job.gang),
            arrival=index,
        )

    def _on_start(self, entry: Entry) -> None:
        index = cast(int, entry.id)
        job, now = self._jobs[index], self._machine.now
        self._starts[index] = now
        heappush(self._endings, (now + job.run_time, index, entry))
        alike = self._waiting[_kind(job)]
        alike.popleft()
        if alike:
            self._offer(alike[0])
        else:
            del self._waiting[_kind(job)]

    def _finish(self, index: int, entry: Entry) -> None:
        job = self._jobs[index]
        self._machine.finish(entry)
        self._predictor.record(*_kind(job), job.run_time)
        if alike := self._waiting.get(_kind(job)):
            self._offer(alike[0])  # with what was just learnt
