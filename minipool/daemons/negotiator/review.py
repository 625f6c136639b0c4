"""All that follows a pass while anything still waits: preemption, recalls and the short reasons."""

from typing import NamedTuple

from minipool.daemons.negotiator.claim_reuse import claims_not_to_reuse
from minipool.daemons.negotiator.preemption import Preemptor
from minipool.daemons.negotiator.scheduling import Pass
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.waiting import brief
from minipool.protocol.ids import SCHEDD
from minipool.protocol.negotiation import StopReuse

RESERVATION_SWEEP_SECONDS = 1.0


class Reviewed(NamedTuple):
    steps: int  # a measure of the work done
    again_in: float | None  # when time alone may have changed something


def review(state: State, outcome: Pass) -> Reviewed:
    preemptor = Preemptor(state)
    preemptor.run()
    if no_reuse := claims_not_to_reuse(state, outcome.reservation):
        for usage in no_reuse:
            usage.no_reuse = True
        state.ctx.send(SCHEDD, StopReuse([usage.claim.id for usage in no_reuse]))
    for request in state.waiting.values():
        waiting = brief(state, outcome, request)
        if waiting != request.reported:
            request.reported = waiting
            state.ctx.send(SCHEDD, waiting)
    steps = 2 * len(state.waiting) + len(state.claims.usages) + preemptor.steps
    return Reviewed(steps, _next_sweep(state, outcome, preemptor))


def _next_sweep(state: State, outcome: Pass, preemptor: Preemptor) -> float | None:
    interval, reservation = state.settings.interval, outcome.reservation
    if preemptor.was_cut_short:
        return 0.0
    hopeful = [request for request in state.waiting.values() if request.id not in state.parked]
    if reservation and (reservation.request.gang or len(hopeful) > 1):
        return min(interval, RESERVATION_SWEEP_SECONDS)  # expected ends move
    users = {request.submitter for request in hopeful}
    users.update(usage.claim.submitter for usage in state.claims.usages.values())
    priorities_matter = hopeful and (len(users) > 1 or preemptor.is_possible)
    return interval if priorities_matter or any(w.spec.is_timed for w in hopeful) else None
