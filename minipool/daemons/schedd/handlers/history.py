"""What the schedd does with its history unasked: learns run times from it, and prunes it."""

from minipool.daemons.schedd.model.actions import PruneHistory
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.state import State

PRUNE_SECONDS = 60.0
JOBS_TO_LEARN_FROM = 500


def keep_pruned(state: State) -> None:
    def prune() -> None:
        oldest = state.ctx.wall - state.settings.history_seconds
        state.ctx.act(PruneHistory(state.settings.history_jobs, oldest))
        keep_pruned(state)

    state.ctx.after(PRUNE_SECONDS, prune)


def learn_run_times(state: State) -> None:
    """Teaches the predictor, which is not stored, from the newest jobs in history."""
    clusters: dict[int, Cluster] = {}
    for past in reversed(state.archive.history([], None, JOBS_TO_LEARN_FROM)):
        if "CompletionDate" in past.record.changes:
            if past.cluster.id not in clusters:
                clusters[past.cluster.id] = Cluster(past.cluster, state.queue)
            job = Job(clusters[past.cluster.id], past.proc, past.record)
            nodes = job.get("AllRemoteHosts", "").count(",") + 1
            state.predictor.record(*job.prediction_key(nodes), job.get("RemoteWallClockTime"))
