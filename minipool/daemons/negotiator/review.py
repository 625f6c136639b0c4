"""All that follows a pass while anything still waits: preemption, recalls and the short reasons."""

from typing import NamedTuple

from minipool.daemons.negotiator.preemption import Preemptor
from minipool.daemons.negotiator.recall import to_recall
from minipool.daemons.negotiator.scheduling import Pass
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.waiting import brief
from minipool.protocol.ids import SCHEDD
from minipool.protocol.negotiation import Recall

RESERVATION_SWEEP_SECONDS = 1.0


class Reviewed(NamedTuple):
    steps: int  # a measure of the work done
    again_in: float | None  # when time alone may have changed something


def review(state: State, outcome: Pass) -> Reviewed:
    preemptor = Preemptor(state)
    preemptor.run()
    if recalled := to_recall(state, outcome.reservation):
        for holding in recalled:
            holding.recalled = True
        state.ctx.send(SCHEDD, Recall([holding.claim.id for holding in recalled]))
    for want in state.waiting.values():
        waiting = brief(state, outcome, want)
        if waiting != want.reported:
            want.reported = waiting
            state.ctx.send(SCHEDD, waiting)
    steps = 2 * len(state.waiting) + len(state.ledger.holdings) + preemptor.steps
    return Reviewed(steps, _next_sweep(state, outcome, preemptor))


def _next_sweep(state: State, outcome: Pass, preemptor: Preemptor) -> float | None:
    interval, reservation = state.settings.interval, outcome.reservation
    if preemptor.was_cut_short:
        return 0.0
    hopeful = [want for want in state.waiting.values() if want.id not in state.parked]
    if reservation and (reservation.want.gang or len(hopeful) > 1):
        return min(interval, RESERVATION_SWEEP_SECONDS)  # expected ends move
    users = {want.submitter for want in hopeful}
    users.update(holding.claim.submitter for holding in state.ledger.holdings.values())
    priorities_matter = hopeful and (len(users) > 1 or preemptor.is_possible)
    return interval if priorities_matter or any(w.need.is_timed for w in hopeful) else None
