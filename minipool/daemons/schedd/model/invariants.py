"""What must hold in the schedd at the end of every turn."""

from collections import Counter
from itertools import islice

from minipool.daemons.schedd.model import dependencies
from minipool.daemons.schedd.model.autoclusters import AutoCluster
from minipool.daemons.schedd.model.readiness import why_not_ready
from minipool.daemons.schedd.model.records import STAGE_NAMES
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import Status


def check(state: State) -> None:
    waiting: Counter[AutoCluster] = Counter()
    live_runs = set()
    for cluster in state.queue.clusters.values():
        assert cluster.counts == [cluster.stages.count(s) for s in range(len(STAGE_NAMES))]
        assert cluster.remaining == sum(map(cluster.contains, range(cluster.size))) > 0
        waiting.update(filter(None, map(cluster.autocluster_of, range(cluster.size))))
        first_untouched = filter(cluster.is_untouched, range(cluster.enqueued, cluster.size))
        for job in (*cluster.jobs.values(), *map(cluster.view, islice(first_untouched, 1))):
            attempt = job.attempt
            if job.status in (Status.RUNNING, Status.SUSPENDED, Status.REMOVED):
                assert attempt is not None, f"{job} has no attempt"
            if job.status == Status.IDLE and not (attempt or job.autocluster):
                # Asked as of the epoch, since the clock may have jumped ahead of the job's timer.
                is_due = state.tasks or any(map(job.get, dependencies.ATTRIBUTES))
                assert is_due or why_not_ready(job, 0.0), f"{job} is ready but not in line"
            if attempt is not None:
                assert job.autocluster is None and attempt.number == job.record.attempts
                nodes = attempt.live_nodes()
                assert nodes, f"{job} has an attempt that is over"
                live_runs |= {(attempt.runs[n].claim.machine, job.run_id(n)) for n in nodes}
    all_counts = [cluster.counts for cluster in state.queue.clusters.values()]
    assert state.queue.counts == [sum(t[s] for t in all_counts) for s in range(len(STAGE_NAMES))]
    assert live_runs == {(machine, run) for machine, runs in state.runs.items() for run in runs}
    claims = state.claims.by_id.values()
    for autocluster in state.autoclusters.by_id.values():
        assert autocluster.count == waiting.pop(autocluster, 0)
        line = autocluster.line
        if state.negotiator_linked and not (autocluster.submit_side or state.disk_full):
            assert (autocluster in line) == bool(autocluster.wanted)
            is_shown = autocluster in line.front or autocluster in line.probes
            assert is_shown == (autocluster.reported is not None) or not autocluster.wanted
        assert autocluster.claims == sum(claim.autocluster is autocluster for claim in claims)
        assert autocluster.claiming == sum(
            c.requested_for is autocluster and c is (c.gang or [c])[0] for c in claims
        )
    assert not waiting, "jobs wait in an autocluster that was withdrawn"
    assert state.claims.by_run == {claim.run: claim for claim in claims if claim.run}
