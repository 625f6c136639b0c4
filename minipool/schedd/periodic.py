"""The sweep that applies periodic policies and limits on run time."""

from minipool.classad import ClassAd
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold, Status
from minipool.protocol.execution import Fault
from minipool.schedd import lifecycle, policy, usage
from minipool.schedd.queue import Cluster, Job
from minipool.schedd.records import Stage
from minipool.schedd.state import CHORE_SLICE, Chore, State
from minipool.wording import duration

# The pause after a sweep grows with its length, so that sweeps take a small share of the schedd.
PAUSE_SECONDS_PER_JOB = 0.0002


def schedule(state: State, examined: int = 0) -> None:
    pause = max(state.settings.periodic_interval, 0.1, examined * PAUSE_SECONDS_PER_JOB)
    state.ctx.after(pause, lambda: state.chores.append(_sweep(state)))


def _sweep(state: State) -> Chore:
    clusters, examined = state.queue.clusters, 0
    state.watched = {number: None for number in state.watched if number in clusters}
    try:
        for number in list(clusters if state.settings.system_rules else state.watched):
            if (cluster := clusters.get(number)) is None:
                continue
            for proc in _worth_examining(state, cluster):
                if cluster.holds(proc):
                    _examine(state, cluster.view(proc))
                examined += 1
                if examined % CHORE_SLICE == 0:
                    yield
    finally:
        schedule(state, examined)


def _worth_examining(state: State, cluster: Cluster) -> list[int] | range:
    """Untouched jobs are alike to a rule that reads no column, so one stands for them all."""
    if cluster.remaining == len(cluster.jobs):
        return list(cluster.jobs)
    sample = cluster.stages.rfind(Stage.IDLE)
    if not cluster.uniform or sample < 0 or sample in cluster.jobs:
        return range(cluster.size)
    ad, rules = cluster.job_ad(sample), cluster.traits.rules + state.settings.system_rules
    reads = ad.dependencies(name for rule in rules for _, name in rule.condition.references).own
    varies = any(name.lower() in reads for name in ("ProcId", *cluster.record.columns))
    fires = any(policy.fires(rule, ad) for rule in rules)
    return range(cluster.size) if varies or fires else list(cluster.jobs)


def _examine(state: State, job: Job) -> None:
    cluster = job.cluster
    ad = cluster.job_ad(job.proc, usage.live_changes(job, state.ctx.wall))
    if job.status == Status.COMPLETED and not ad.boolean("LeaveJobInQueue"):
        lifecycle.leave(state, job)
        return
    if fault := _overrun(job, ad, state.ctx.wall):
        lifecycle.hold(state, job, fault)
        return
    rules = (*job.traits.rules, *state.settings.system_rules)
    rule = next((rule for rule in rules if policy.fires(rule, ad)), None)
    if rule is None:
        return
    job, verdict = cluster.touch(job.proc), policy.verdict(rule, ad)
    if rule.verb == "hold":
        lifecycle.hold(state, job, verdict)
    elif rule.verb == "release":
        lifecycle.release(state, job, verdict.message)
    elif rule.verb == "remove":
        lifecycle.remove(state, job, verdict.message)
    else:
        lifecycle.stop(state, job, "vacate", Cause(Evicted.VACATED, verdict.message))


def _overrun(job: Job, ad: ClassAd, wall: float) -> Fault | None:
    """As in HTCondor, a checkpoint starts allowed_execute_duration again."""
    attempt = job.record.attempt
    if attempt is None or job.status not in (Status.RUNNING, Status.SUSPENDED):
        return None
    for code, name, command, since in (
        (Hold.EXECUTE_DURATION, "AllowedExecuteDuration", "execute", attempt.unsaved_since),
        (Hold.JOB_DURATION, "AllowedJobDuration", "job", attempt.began),
    ):
        if since is not None and 0 < (limit := ad.real(name)) < wall - since:
            ran, allowed = duration(wall - since), duration(limit)
            text = f"The job ran for {ran}, past its allowed_{command}_duration of {allowed}"
            return Fault(code, 0, text)
    return None
