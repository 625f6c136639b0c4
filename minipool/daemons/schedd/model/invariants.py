"""What must hold in the schedd at the end of every turn."""

from collections import Counter

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model.records import STAGE_NAMES
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import Status


def check(state: State) -> None:
    waiting: Counter[int] = Counter()
    live_runs = set()
    for cluster in state.queue.clusters.values():
        assert cluster.tally == [cluster.stages.count(s) for s in range(len(STAGE_NAMES))]
        assert cluster.remaining == sum(map(cluster.holds, range(cluster.size))) > 0
        groups = (cluster.group_of(proc) for proc in range(cluster.size))
        waiting.update(group.demand.id for group in groups if group is not None)
        for job in cluster.jobs.values():
            attempt = job.record.attempt
            if job.status in (Status.RUNNING, Status.SUSPENDED, Status.REMOVED):
                assert attempt is not None, f"{job} has no attempt"
            may_wait = job.traits.deferred or lifecycle.is_paced(job)
            if job.status == Status.IDLE and attempt is None and not may_wait:
                assert job.group is not None, f"{job} is idle but not in line"
            if attempt is not None:
                assert job.group is None and attempt.number == job.record.attempts
                nodes = lifecycle.live_nodes(attempt)
                assert nodes, f"{job} has an attempt that is over"
                live_runs |= {(attempt.seats[n].claim.machine, job.run_id(n)) for n in nodes}
    tallies = [cluster.tally for cluster in state.queue.clusters.values()]
    assert state.queue.tally == [sum(t[s] for t in tallies) for s in range(len(STAGE_NAMES))]
    assert live_runs == {(machine, run) for machine, runs in state.runs.items() for run in runs}
    held = state.claims.by_id.values()
    for number, group in state.groups.by_id.items():
        assert group.count == waiting.pop(number, 0)
        assert group.claims == sum(claim.group is group for claim in held)
        assert group.claiming == sum(
            c.requested_for is group and c is (c.gang or [c])[0] for c in held
        )
    assert not waiting, "jobs wait in a group that was withdrawn"
    assert state.claims.by_run == {claim.run: claim for claim in held if claim.run}
