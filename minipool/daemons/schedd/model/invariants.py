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
        assert cluster.counts == [cluster.stages.count(s) for s in range(len(STAGE_NAMES))]
        assert cluster.remaining == sum(map(cluster.holds, range(cluster.size))) > 0
        autoclusters = (cluster.autocluster_of(proc) for proc in range(cluster.size))
        waiting.update(
            autocluster.demand.id for autocluster in autoclusters if autocluster is not None
        )
        for job in cluster.jobs.values():
            attempt = job.record.attempt
            if job.status in (Status.RUNNING, Status.SUSPENDED, Status.REMOVED):
                assert attempt is not None, f"{job} has no attempt"
            may_wait = job.traits.deferred or lifecycle.is_paced(job)
            if job.status == Status.IDLE and attempt is None and not may_wait:
                assert job.autocluster is not None, f"{job} is idle but not in line"
            if attempt is not None:
                assert job.autocluster is None and attempt.number == job.record.attempts
                nodes = lifecycle.live_nodes(attempt)
                assert nodes, f"{job} has an attempt that is over"
                live_runs |= {(attempt.runs[n].claim.machine, job.run_id(n)) for n in nodes}
    all_counts = [cluster.counts for cluster in state.queue.clusters.values()]
    assert state.queue.counts == [sum(t[s] for t in all_counts) for s in range(len(STAGE_NAMES))]
    assert live_runs == {(machine, run) for machine, runs in state.runs.items() for run in runs}
    claims = state.claims.by_id.values()
    for number, autocluster in state.autoclusters.by_id.items():
        assert autocluster.count == waiting.pop(number, 0)
        assert autocluster.claims == sum(claim.autocluster is autocluster for claim in claims)
        assert autocluster.claiming == sum(
            c.requested_for is autocluster and c is (c.gang or [c])[0] for c in claims
        )
    assert not waiting, "jobs wait in an autocluster that was withdrawn"
    assert state.claims.by_run == {claim.run: claim for claim in claims if claim.run}
