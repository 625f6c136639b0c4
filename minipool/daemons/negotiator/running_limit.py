"""MAX_JOBS_RUNNING. A gang counts once; local- and scheduler-universe jobs do not count."""

import math

from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.state import State
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import SCHEDD
from minipool.protocol.negotiation import Preempt
from minipool.scheduling.matching.explain.reason import Reason
from minipool.wording import plural

SETTING = "MAX_JOBS_RUNNING"


def places(state: State) -> float:
    """How many more jobs may start."""
    most = state.settings.max_jobs_running
    return math.inf if most is None else most - len(_claims_by_job(state))


def evict_excess(state: State) -> None:
    """Evicts the newest jobs, when the limit has been lowered below the number that run."""
    if (most := state.settings.max_jobs_running) is None:
        return
    staying = [usages for usages in _claims_by_job(state) if not usages[0].evicting]
    staying.sort(key=lambda usages: usages[0].started)
    text = f"{state.settings.cited(SETTING)} was lowered to {most}"
    for usages in staying[most:]:
        for usage in usages:
            usage.evicting = True
            state.ctx.send(SCHEDD, Preempt(usage.claim.id, Cause(Evicted.VACATED, text)))


def reason(state: State) -> Reason:
    setting, running = state.settings.cited(SETTING), len(_claims_by_job(state))
    return Reason(
        "max_jobs_running",
        f"The pool runs {plural(running, 'job')}, and {setting} allows "
        f"{state.settings.max_jobs_running}. Each place that comes free goes by fair share.",
        fix=f"Wait, or raise {SETTING} and run `minipool reconfig`.",
    )


def _claims_by_job(state: State) -> list[list[ClaimUsage]]:
    found: dict[object, list[ClaimUsage]] = {}
    for usage in state.claims.usages.values():
        if not (usage.is_idle or usage.preempting):
            found.setdefault(usage.job if usage.gang else usage, []).append(usage)
    return list(found.values())
