"""The sweep that applies periodic policies and limits on run time."""

from collections.abc import Iterator

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model import policy, usage
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import Stage
from minipool.daemons.schedd.model.state import State
from minipool.languages.classad import ClassAd
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold, Status
from minipool.protocol.execution import Fault
from minipool.wording import duration

SLICE_SECONDS = 0.05
PAUSE_PER_SECOND_OF_WORK = 4  # so that sweeps take at most a fifth of the schedd


class Sweeper:
    """Sweeps clusters in turns, so that one with a runaway expression delays only itself."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._unfinished: dict[int, Iterator[None]] = {}  # by cluster; the next in line is first
        self._due = state.ctx.now + self._interval()
        state.ctx.after(self._interval(), self._work)

    def _interval(self) -> float:
        return max(self._state.settings.periodic_interval, 0.1)

    def _work(self) -> None:
        ctx, began = self._state.ctx, self._state.ctx.elapsed()
        try:
            if ctx.now >= self._due - 0.001:
                self._begin_round()
            self._run_slice(began + SLICE_SECONDS)
        finally:
            pause = (1 + PAUSE_PER_SECOND_OF_WORK) * (ctx.elapsed() - began)
            ctx.after(pause if self._unfinished else max(pause, self._due - ctx.now), self._work)

    def _begin_round(self) -> None:
        state, clusters = self._state, self._state.queue.clusters
        self._due = state.ctx.now + self._interval()
        state.watched = {number: None for number in state.watched if number in clusters}
        for number in clusters if state.settings.system_rules else state.watched:
            self._unfinished.setdefault(number, _sweep(state, clusters[number]))

    def _run_slice(self, until: float) -> None:
        elapsed = self._state.ctx.elapsed
        for number in list(self._unfinished):
            for _ in (sweep := self._unfinished.pop(number)):
                if elapsed() > until:
                    self._unfinished[number] = sweep
                    return


def _sweep(state: State, cluster: Cluster) -> Iterator[None]:
    procs = _procs_to_examine(state, cluster)
    yield
    for proc in procs:
        if cluster.contains(proc):
            _examine(state, cluster.view(proc))
            yield


def _procs_to_examine(state: State, cluster: Cluster) -> list[int] | range:
    """The jobs that a rule may fire for. If rules read no column, one untouched job shows that."""
    if cluster.remaining == len(cluster.jobs):
        return list(cluster.jobs)
    sample = cluster.stages.rfind(Stage.IDLE)
    if not cluster.uniform or sample < 0 or sample in cluster.jobs:
        return range(cluster.size)
    ad, rules = cluster.job_ad(sample), cluster.traits.rules + state.settings.system_rules
    reads = ad.dependencies(name for rule in rules for _, name in rule.condition.references).own
    fires = any(policy.fires(rule, ad) for rule in rules)
    return range(cluster.size) if cluster.varies_in(reads) or fires else list(cluster.jobs)


def _examine(state: State, job: Job) -> None:
    ad = usage.live_ad(job, state.ctx.wall)
    if job.status == Status.COMPLETED and not ad.boolean("LeaveJobInQueue"):
        lifecycle.leave(state, job)
        return
    if fault := _overrun(state, job, ad):
        lifecycle.hold(state, job, fault)
        return
    rules = (*job.traits.rules, *state.settings.system_rules)
    rule = next((rule for rule in rules if policy.fires(rule, ad)), None)
    if rule is None:
        return
    verdict = policy.verdict(rule, ad)
    if rule.verb == "hold":
        lifecycle.hold(state, job, verdict)
    elif rule.verb == "release":
        lifecycle.release(state, job, verdict.message)
    elif rule.verb == "remove":
        lifecycle.remove(state, job, verdict.message)
    else:
        cause = Cause(Evicted.VACATED, verdict.message, subcode=verdict.subcode)
        lifecycle.stop(state, job, "vacate", cause)


def _overrun(state: State, job: Job, ad: ClassAd) -> Fault | None:
    """The limit on run time that a job has passed. A checkpoint restarts the execute duration."""
    attempt, wall = job.attempt, state.ctx.wall
    if attempt is None or job.status not in (Status.RUNNING, Status.SUSPENDED):
        return None
    if any(not (s.over or s.claim.machine in state.claims.machines) for s in attempt.runs):
        return None  # a node that is out of touch may be asleep, and will say for how long
    unsaved_since = attempt.executing.unsaved_since if attempt.executing else None
    for code, name, command, since in (
        (Hold.EXECUTE_DURATION, "AllowedExecuteDuration", "execute", unsaved_since),
        (Hold.JOB_DURATION, "AllowedJobDuration", "job", attempt.began),
    ):
        if since is not None and 0 < (limit := ad.real(name)) < wall - since:
            ran, allowed = duration(wall - since), duration(limit)
            text = f"The job ran for {ran}, past its allowed_{command}_duration of {allowed}"
            return Fault(code, 0, text)
    return None
