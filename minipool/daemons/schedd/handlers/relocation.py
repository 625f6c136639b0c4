"""Adapts the queue of a home that is a copy of a running one. It is safe to repeat."""

from minipool.daemons.schedd.handlers import lifecycle, runs
from minipool.daemons.schedd.model.state import State
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold, Status
from minipool.protocol.execution import Fault


def hold_for_original(state: State, original: str) -> None:
    """Holds every job, since the original pool runs the same ones on the same files and logs."""
    text = f"This pool is a copy of the one in {original}, which was running and has this job too"
    for cluster in list(state.queue.clusters.values()):
        for job in map(cluster.view, filter(cluster.contains, range(cluster.size))):
            job.unset("UserLog")
            if job.status not in (Status.REMOVED, Status.COMPLETED):
                lifecycle.hold(state, job, Fault(Hold.SYSTEM_POLICY, 0, text))
    for machine, live in list(state.runs.items()):
        for run in list(live):
            runs.lose_run(state, machine, run, Cause(Evicted.HELD, text))
