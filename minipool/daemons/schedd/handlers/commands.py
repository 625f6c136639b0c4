"""What users do to jobs: remove, hold, release, vacate, suspend, continue, checkpoint and edit."""

from collections.abc import Callable, Iterator

from minipool.daemons.schedd.handlers import checkpoints, lifecycle, nodes, submission, suspension
from minipool.daemons.schedd.model import access, policy, usage, vetting
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Task
from minipool.errors import MinipoolError
from minipool.languages.classad import is_true, parse
from minipool.protocol import attributes
from minipool.protocol.claims import Cause
from minipool.protocol.codes import STATUS_NAMES, Evicted, Hold, Status
from minipool.protocol.execution import Fault
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId
from minipool.protocol.message import Ad
from minipool.protocol.replies import Outcome
from minipool.protocol.requests import Act, Edit
from minipool.runtime.core.context import Caller

# Changes one job, or says why it cannot.
Change = Callable[[Job], str | None]

_UNEDITABLE = attributes.keys("pool", "fixed")
_LITERAL = attributes.keys("literal")


def on_act(state: State, caller: Caller[Act], request: Act) -> Task:
    user, verb = caller.principal.name, request.verb
    command = "rm" if verb == "remove" else verb
    reason = f"{request.reason or f'via minipool {command}'} (by user {user})"

    def change(job: Job) -> str | None:
        if job.status not in policy.ALLOWED_FROM[verb]:
            return f"is {STATUS_NAMES[job.status]}"
        return _apply(state, job, verb, reason, user)

    return _change_each(state, caller, request.ids, request.constraint, change)


def _apply(state: State, job: Job, verb: str, reason: str, user: str) -> str | None:
    attempt = job.attempt
    if verb == "remove":
        lifecycle.remove(state, job, reason)
    elif verb == "hold":
        lifecycle.hold(state, job, Fault(Hold.USER_REQUEST, 0, reason))
    elif verb == "release":
        lifecycle.release(state, job, reason)
    elif attempt is None:
        if not job.record.checkpoints:
            return "has no checkpoint"
        state.autoclusters.dequeue(job)
        checkpoints.discard(state, job, user)
        lifecycle.enqueue_when_ready(state, job)
    elif verb == "discard_checkpoint":
        return "is still being stopped"
    elif verb in ("vacate", "vacate_fast"):
        cause = Cause(Evicted.VACATED, f"It was vacated {reason}")
        lifecycle.stop(state, job, "vacate" if verb == "vacate" else "kill", cause)
    elif verb == "checkpoint":
        return checkpoints.request(state, job, attempt)
    elif attempt.user_suspended == (verb == "suspend"):
        return "is suspended" if attempt.user_suspended else "is suspended by its machine's policy"
    else:
        suspension.reconcile(state, job, attempt, by_user=verb == "suspend")
    return None


def _validated(principal: Principal, name: str, value: object) -> Ad:
    """An edit as it will be stored. Refuses one that no job may have."""
    lower = name.lower()
    if lower in _UNEDITABLE:
        raise MinipoolError(f"{name} is kept by the pool and cannot be edited.")
    if lower in _LITERAL and not isinstance(value, str | None):
        raise MinipoolError(f"{name} must be a string, in double quotes: {name}='\"text\"'")
    spelled = attributes.spelling(name)
    vetting.check_values(spelled, [value])
    if lower == "accountinggroup":
        account = submission.own_account(principal, value)
        return {spelled: account, "AccountingGroupTrusted": principal.is_admin}
    return {spelled: value}


def on_edit(state: State, caller: Caller[Edit], request: Edit) -> Task:
    vetting.check_count(request.attributes)
    edits: Ad = {}
    for name, value in request.attributes.items():
        edits |= _validated(caller.principal, name, value)
        yield None
    lowered = {name.lower() for name in edits}
    for job_id in request.ids:
        record = access.known_record(state, job_id)
        if record.is_gang and record.count > 1 and job_id.proc is not None:
            raise MinipoolError(f"A gang is edited as a whole: name it as {job_id.cluster}.")
        yield None

    vetted: set[Cluster] = set()

    def change(job: Job) -> str | None:
        if job.status in (Status.REMOVED, Status.COMPLETED) and "leavejobinqueue" not in lowered:
            return f"is {STATUS_NAMES[job.status]}"
        spellings = {name.lower(): name for name in job.ad()}
        spelled = {spellings.get(name.lower(), name): value for name, value in edits.items()}
        if "minhosts" in lowered and (problem := _resize_problem(job, spelled)):
            return problem
        try:
            vetting.check_size(job.cluster, job.changes | spelled, job.proc)
            vetting.check_cost(job.ad(job.proc, spelled))
            if job.cluster not in vetted:
                state.queue.dependencies.vet(job.cluster.id, spelled, {})
                vetted.add(job.cluster)
        except MinipoolError as error:
            return f"cannot be edited: {error}"
        if "requestmemory" in lowered:
            job.unset("RequestMemoryDefaulted")
        state.autoclusters.dequeue(job)
        job.edit(spelled)
        if job.traits.watched:
            state.watched[job.cluster.id] = None
        lifecycle.enqueue_when_ready(state, job)
        return None

    yield from _change_each(state, caller, request.ids, request.constraint, change)


def _resize_problem(job: Job, edits: Ad) -> str | None:
    if not job.cluster.is_gang:
        return None
    if job.record.checkpoints or job.attempt:
        return "has a checkpoint or is running, so its number of nodes is fixed"
    try:
        vetting.check_gang_size(job.ad(proc, edits) for proc in range(job.cluster.record.count))
    except MinipoolError as error:
        return f"cannot be resized: {error}"
    return None


def _change_each(
    state: State,
    caller: Caller[Act | Edit],
    named: list[JobId],
    constraint: str | None,
    change: Change,
) -> Task:
    """Changes the jobs, after checks, so that a refused request changes nothing."""
    condition = None if constraint is None else parse(constraint)
    ids: dict[JobId, None] = {}
    changed, unchanged, why_not = 0, 0, None
    for job_id in named:
        record = access.known_record(state, job_id)
        access.require_owner(caller.principal, record)
        ids[job_id := access.canonical(record, job_id)] = None
        if not (why_not or _in_queue(state, job_id)):
            why_not = f"Job {job_id} has already left the queue"
        yield None
    for cluster, proc in _targets(state, caller.principal, list(ids)):
        yield None
        if not cluster.contains(proc):
            continue
        job = cluster.view(proc)
        if condition and not is_true(condition.evaluate(usage.live_ad(job, state.ctx.wall))):
            continue
        if (obstacle := change(job)) is None:
            changed += 1
        else:
            unchanged += 1
        if job.attempt and job.attempt.stopping and (wait := nodes.waits_for(state, job)):
            obstacle = f"{obstacle} but {wait}" if obstacle else wait
        why_not = why_not or (obstacle and f"Job {job} {obstacle}")
    state.ctx.reply(caller, Outcome(changed=changed, unchanged=unchanged, why_not=why_not))


def _in_queue(state: State, job: JobId) -> bool:
    cluster = state.queue.clusters.get(job.cluster)
    return cluster is not None and (job.proc is None or cluster.contains(job.proc))


def _targets(state: State, principal: Principal, ids: list[JobId]) -> Iterator[tuple[Cluster, int]]:
    own = (JobId(c.id) for c in state.queue.in_order() if access.owns(principal, c.record))
    for job in ids or list(own):
        if cluster := state.queue.clusters.get(job.cluster):
            for proc in range(cluster.size) if job.proc is None else (job.proc,):
                yield cluster, proc
