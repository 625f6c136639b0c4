"""Who may take a reservation's idle CPUs although that may delay it.

Each right lasts only while the reservation waits for a job that started in its turn, and so could
not have begun anyway. That bounds the delay by one run of a job.
"""

from collections import Counter, defaultdict
from functools import cached_property

from minipool.daemons.negotiator.claims import Passed, Right
from minipool.daemons.negotiator.forecast import Forecast
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State

# The jobs that one submitter may have running on trial, in all and of one executable.
MAX_TRIALS = 8
MAX_TRIALS_PER_EXECUTABLE = 2
# After a backfilled job has delayed a reservation, for how many of its run times that is recalled.
DOUBTED_RUN_TIMES = 10


class Overtaking:
    """For one cycle and its reservation."""

    def __init__(self, state: State, reservation: Forecast) -> None:
        self._state = state
        self._reservation = reservation
        now = state.ctx.wall
        for usage in () if any(map(state.is_in_turn, reservation.awaited)) else reservation.guessed:
            if usage.passed and usage.passed.right == "gap":
                until = now + DOUBTED_RUN_TIMES * (now - usage.started)
                state.overran[usage.claim.submitter] = until

    def is_doubted(self, request: RequestState) -> bool:
        """Whether its submitter has overrun and is ahead, so that it may not use the gap."""
        state, mine, theirs = self._state, request.submitter, self._reservation.request.submitter
        has_overrun = state.overran.get(mine, 0.0) > state.ctx.wall
        return has_overrun and state.leads.of(mine) > state.leads.of(theirs)

    def outranks(self, request: RequestState) -> bool:
        """Whether its group comes first, or its submitter by both priority and share."""
        state, first = self._state, self._reservation.request
        mine, theirs = request.submitter, first.submitter
        width, order = first.entry.width, state.quotas.order
        is_better = state.account(mine).priority < state.account(theirs).priority
        return (
            order(mine, request.entry.width) < order(theirs, width)
            or (is_better and state.share(mine) < state.share(theirs, width))
        ) and any(map(state.is_in_turn, self._reservation.awaited))

    def may_try(self, request: RequestState) -> bool:
        """Whether a job whose run time is unknown may start, so that it becomes known."""
        if not self._awaits_guess:
            return False
        trials = self._trials[request.submitter]
        is_new = trials[_executable(request)] < MAX_TRIALS_PER_EXECUTABLE
        return is_new and trials.total() < MAX_TRIALS

    def note_start(self, request: RequestState, right: Right) -> Passed:
        """Returns the mark for the claims of a job that has gone ahead."""
        first, executable = self._reservation.request, _executable(request)
        if right == "trial":
            self._trials[request.submitter][executable] += 1
        return Passed(first.id, first.matches, right, executable)

    @cached_property
    def _awaits_guess(self) -> bool:
        return any(map(self._state.is_in_turn, self._reservation.guessed))

    @cached_property
    def _trials(self) -> dict[str, Counter[str]]:
        """How many claims are on trial, by submitter and executable."""
        state = self._state
        trials: dict[str, Counter[str]] = defaultdict(Counter)
        for usage in state.claims.usages.values():
            if usage.passed and usage.passed.right == "trial" and not state.is_in_turn(usage):
                trials[usage.claim.submitter][usage.passed.executable] += 1
        return trials


def _executable(request: RequestState) -> str:
    return request.spec.first.ad.string("Cmd")
