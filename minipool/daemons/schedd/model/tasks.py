"""Shares the schedd's time among users, so that no request keeps it from the others.

Work whose size a user chooses is a task: a generator that yields after each job. A turn spends
about `SLICE_SECONDS` on tasks, for the user who has waited longest, and within that user's tasks
on the one that has had the least time. The queue may change at any `yield`.
"""

import heapq
import math
from collections.abc import Generator, Iterator
from typing import NamedTuple, TypeVar

from minipool.daemons.schedd.model.actions import Action
from minipool.errors import MinipoolError
from minipool.runtime.core.context import Caller, Context

SLICE_SECONDS = 0.01
# Less, for a while after the schedd has answered a daemon, since a short job takes several turns.
BUSY_SLICE_SECONDS = 0.002
BUSY_SECONDS = 0.05
# One step cannot be cut short, and an expression may take a tenth of a second. A user whose slice
# runs far over gets no other for this many times the excess.
REST_PER_SECOND_OVER = 4
# Added for each step to what the clock shows, for the commit. It also ends a simulated slice.
STEP_SECONDS = 2e-6
REASSURE_SECONDS = 0.25
FAILED = "The schedd failed on this request. See its log."

# A step yields None, or the seconds that its actions will take the shell.
Task = Iterator[float | None]
Result = TypeVar("Result")
Steps = Generator[float | None, None, Result]  # a part of a task, for `yield from`


class _Entry(NamedTuple):
    used: float
    serial: int
    task: Task
    caller: Caller[object] | None  # who waits for it, and without whom it is dropped


class Tasks:
    def __init__(self, ctx: Context[Action]) -> None:
        self._ctx = ctx
        self._by_user: dict[str, list[_Entry]] = {}  # heaps, none of them empty
        self._next_turn: dict[str, tuple[float, int]] = {}  # by user: when, and a tie-break
        self._serial = 0
        self._wake = ctx.after(0, lambda: None)
        self._reassured = self._busy_until = ctx.now

    def __bool__(self) -> bool:
        return bool(self._by_user)

    def serve(self, caller: Caller[object], task: Task) -> None:
        """Adds work for a client. Raising MinipoolError in it refuses the request."""
        if not self._by_user:
            self._reassured = self._ctx.now
        self._add(caller.principal.name, 0.0, task, caller)

    def add(self, user: str, task: Task) -> None:
        """Adds work that no client need wait for."""
        self._add(user, 0.0, task, None)

    def begin(self, user: str, task: Task) -> None:
        """Like `add`, but does a slice at once, which is usually all of it."""
        spent, unfinished = self._slice(task, SLICE_SECONDS)
        if unfinished:
            self._add(user, spent, task, None)

    def drop(self, route: bytes) -> None:
        """Forgets the work of a client that has gone."""
        for user, entries in list(self._by_user.items()):
            entries[:] = sorted(e for e in entries if not (e.caller and e.caller.route == route))
            if not entries:
                del self._by_user[user]

    def run(self) -> None:
        ctx = self._ctx
        if ctx.messages:
            self._busy_until = ctx.now + BUSY_SECONDS
        left = BUSY_SLICE_SECONDS if ctx.now < self._busy_until else SLICE_SECONDS
        try:
            while self._by_user and left > 0:
                user = min(self._by_user, key=self._turn_of)
                if self._turn_of(user)[0] > ctx.now + ctx.elapsed():
                    break
                left -= self._run_next(user, left)
        finally:
            self._wake.cancel()
            if self._by_user:
                self._reassure()
                wait = min(map(self._turn_of, self._by_user))[0] - ctx.now
                self._wake = ctx.after(min(max(wait, 0), REASSURE_SECONDS), lambda: None)

    def _turn_of(self, user: str) -> tuple[float, int]:
        return self._next_turn.get(user, (-math.inf, 0))

    def _add(self, user: str, used: float, task: Task, caller: Caller[object] | None) -> None:
        if not self._wake.pending:
            self._wake = self._ctx.after(0, lambda: None)
        self._serial += 1
        heapq.heappush(self._by_user.setdefault(user, []), _Entry(used, self._serial, task, caller))

    def _run_next(self, user: str, seconds: float) -> float:
        ctx, entries = self._ctx, self._by_user.pop(user)
        used, _, task, caller = heapq.heappop(entries)
        if entries:
            self._by_user[user] = entries
        began = ctx.elapsed()
        try:
            spent, unfinished = self._slice(task, seconds)
        except Exception as error:
            is_refusal = isinstance(error, MinipoolError)
            if caller:
                ctx.refuse(caller, str(error) if is_refusal else FAILED)
            if not (caller and is_refusal):
                raise
            spent, unfinished = ctx.elapsed() - began, False
        over = max(0.0, spent - 2 * SLICE_SECONDS)
        self._next_turn[user] = ctx.now + ctx.elapsed() + REST_PER_SECOND_OVER * over, self._serial
        if unfinished:
            self._add(user, used + spent, task, caller)
        return spent

    def _slice(self, task: Task, seconds: float) -> tuple[float, bool]:
        """Runs a task for about this long. Returns the cost, and whether it has more to do."""
        elapsed = self._ctx.elapsed
        began, added = elapsed(), 0.0
        for cost in task:
            added += cost or STEP_SECONDS
            if (spent := elapsed() - began + added) >= seconds:
                return spent, True
        return elapsed() - began + added, False

    def _reassure(self) -> None:
        """Tells waiting clients that their work goes on, which also finds those that have gone."""
        if self._ctx.now - self._reassured >= REASSURE_SECONDS:
            self._reassured = self._ctx.now
            for entries in self._by_user.values():
                for caller in filter(None, (entry.caller for entry in entries)):
                    self._ctx.reassure(caller)
