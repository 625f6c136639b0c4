"""What follows a cycle while anything still waits: preemption, claim reuse and idle reasons."""

from minipool.daemons.negotiator.claim_reuse import claims_not_to_reuse
from minipool.daemons.negotiator.cycle import Cycle
from minipool.daemons.negotiator.preemption import Preemptor
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.waiting import brief
from minipool.protocol.ids import SCHEDD
from minipool.protocol.negotiation import StopReuse

RESERVATION_CYCLE_SECONDS = 1.0


def follow_up(state: State, cycle: Cycle) -> tuple[int, float | None]:
    """Returns a measure of the work done, and in how long time alone may change something."""
    preemptor = Preemptor(state)
    preemptor.run()
    if no_reuse := claims_not_to_reuse(state, cycle.reservation):
        for usage in no_reuse:
            usage.no_reuse = True
        state.ctx.send(SCHEDD, StopReuse([usage.claim.id for usage in no_reuse]))
    for request in state.waiting.values():
        waiting = brief(state, cycle, request)
        if waiting != request.reported:
            request.reported = waiting
            state.ctx.send(SCHEDD, waiting)
    steps = 2 * len(state.waiting) + len(state.claims.usages) + preemptor.steps
    return steps, _next_cycle(state, cycle, preemptor)


def _next_cycle(state: State, cycle: Cycle, preemptor: Preemptor) -> float | None:
    interval, reservation = state.settings.interval, cycle.reservation
    if preemptor.was_cut_short:
        return 0.0
    matchable = state.matchable()
    if reservation and (reservation.request.gang or len(matchable) > 1):
        return min(interval, RESERVATION_CYCLE_SECONDS)  # expected ends move
    users = {request.submitter for request in matchable}
    users.update(usage.claim.submitter for usage in state.claims.usages.values())
    priorities_matter = matchable and (len(users) > 1 or preemptor.is_possible)
    return interval if priorities_matter or any(r.spec.is_timed for r in matchable) else None
