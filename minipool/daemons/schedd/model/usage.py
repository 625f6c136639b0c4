"""What attempts have used, as job attributes and node by node."""

from minipool.daemons.schedd.model import derived, userlog
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import NodeUse
from minipool.daemons.schedd.model.state import State
from minipool.languages.classad import ClassAd
from minipool.protocol.claims import provisioned
from minipool.protocol.execution import Usage
from minipool.protocol.message import Ad

# Memory is logged when it has grown by this factor, so that a creeping job does not flood its log.
LOGGED_GROWTH = 1.1
MAX_SEPARATE_USES = 100  # past this, a job's attempts on one machine are kept as one
LEAST_SECONDS = 0.001


def of_attempt(attempt: Attempt) -> Usage:
    """What an attempt has used: its nodes' CPU and GPUs summed, and their peak memory and disk."""
    if len(attempt.runs) == 1:
        return attempt.runs[0].usage or Usage()
    reports = [run.usage for run in attempt.runs if run.usage is not None]
    busy = [report.gpus for report in reports if report.gpus is not None]
    held = [report.gpu_memory_mb for report in reports if report.gpu_memory_mb is not None]
    return Usage(
        sum(report.user_seconds for report in reports),
        sum(report.system_seconds for report in reports),
        max((report.memory_kb for report in reports), default=0),
        max((report.disk_kb for report in reports), default=0),
        gpus=round(sum(busy), 3) if busy else None,
        gpu_memory_mb=max(held, default=None),
    )


def elapsed(attempt: Attempt, wall: float) -> float:
    return wall - attempt.began if attempt.executing and wall > attempt.began else 0.0


def attributes(job: Job, attempt: Attempt, wall: float) -> Ad:
    """The job's usage attributes with this attempt counted up to `wall`."""
    used, so_far = of_attempt(attempt), job.changes.get
    found: Ad = {
        **provisioned(attempt.runs[0].claim.resources),
        "RemoteWallClockTime": so_far("RemoteWallClockTime", 0.0) + elapsed(attempt, wall),
        "RemoteUserCpu": used.user_seconds,
        "RemoteSysCpu": used.system_seconds,
        "CumulativeRemoteUserCpu": so_far("CumulativeRemoteUserCpu", 0.0) + used.user_seconds,
        "CumulativeRemoteSysCpu": so_far("CumulativeRemoteSysCpu", 0.0) + used.system_seconds,
    }
    if used.memory_kb:
        found["ImageSize"] = found["ResidentSetSize"] = used.memory_kb
        found["MemoryUsage"] = -(-used.memory_kb // 1024)
    if used.disk_kb:
        found["DiskUsage"] = used.disk_kb
    if used.gpu_memory_mb is not None:
        found.update(used.gpu_attributes())
    sent, received = attempt.transferred
    if sent or received:
        found["BytesSent"] = so_far("BytesSent", 0) + sent
        found["BytesRecvd"] = so_far("BytesRecvd", 0) + received
    if attempt.suspended:
        stopped = int(max(0.0, wall - attempt.suspended.since))
        found["CumulativeSuspensionTime"] = so_far("CumulativeSuspensionTime", 0) + stopped
    return found


def live_changes(job: Job, wall: float) -> Ad:
    """A job's changed attributes as policies and `q` see them: a live attempt included."""
    return job.changes | attributes(job, job.attempt, wall) if job.attempt else job.changes


def live_ad(job: Job, wall: float) -> ClassAd:
    changes, submitted = live_changes(job, wall), job.cluster.record.submitted
    return job.cluster.job_ad(job.proc, changes | derived.attributes_of(changes, submitted))


def resources(job: Job, attempt: Attempt, wall: float) -> list[userlog.Resource]:
    """What an attempt used, asked for and was given, for the user log. Of a gang, its node 0."""
    run, seconds = attempt.runs[0], elapsed(attempt, wall)
    rows: list[userlog.Resource] = []
    amounts: dict[str, float | None] = {}
    if (used := run.usage) is not None:
        cpus = round((used.user_seconds + used.system_seconds) / seconds, 2) if seconds else 0.0
        memory = -(-used.memory_kb // 1024)
        amounts = {"Cpus": cpus, "Disk": used.disk_kb, "Memory": memory, "GPUs": used.gpus}
    for name, given in sorted(run.claim.resources.items()):
        asked = job.get(f"Request{name}", 0)  # an expression may by now have another value
        rows.append((name, amounts.get(name), asked if type(asked) is int else given, given))
    running = max(0.0, wall - attempt.executing.since) if attempt.executing else 0.0
    times = ("TimeExecute", int(running), None, None), ("TimeSlotBusy", int(seconds), None, None)
    return [*rows, *times]


def note_memory(state: State, job: Job, attempt: Attempt) -> None:
    memory_kb = of_attempt(attempt).memory_kb if job.get("UserLog") else 0
    if memory_kb > attempt.logged_memory_kb * LOGGED_GROWTH:
        attempt.set_logged_memory(memory_kb)
        state.journal.log(job, userlog.image_size, memory_kb)


def of_nodes(attempt: Attempt, wall: float) -> list[NodeUse]:
    """What each node that has started had used when it last reported."""
    found = []
    for node, run in enumerate(attempt.runs):
        if run.started:
            ended = run.measured or wall
            times = attempt.began, ended, max(ended - attempt.began, LEAST_SECONDS)
            found.append(NodeUse(node, run.proc, run.claim.machine, *times, run.usage or Usage()))
    return found


def keep_by_node(job: Job, attempt: Attempt, wall: float) -> None:
    """Stores an attempt's use. A serial job that completes at once needs only its attributes."""
    uses = [*(job.record.uses or ()), *of_nodes(attempt, wall)]
    if len(uses) > MAX_SEPARATE_USES:
        by_place: dict[tuple[int, str], NodeUse] = {}
        for use in uses:
            earlier = by_place.get((use.node, use.machine))
            by_place[use.node, use.machine] = _joined(earlier, use) if earlier else use
        uses = list(by_place.values())
    job.set_uses(uses)


def of_job(job: Job, wall: float) -> list[NodeUse]:
    """What each node of each attempt has used."""
    past = _from_attributes(job) if job.record.uses is None else job.record.uses
    return past + of_nodes(job.attempt, wall) if job.attempt else past


def _from_attributes(job: Job) -> list[NodeUse]:
    get = job.changes.get
    if not get("NumJobStarts") or "CumulativeRemoteUserCpu" not in job.changes:
        return []
    slots = str(get("AllRemoteHosts") or get("LastRemoteHost")).split(",")
    user, system = (get(f"CumulativeRemote{mode}Cpu", 0.0) / len(slots) for mode in ("User", "Sys"))
    used = Usage(user, system, gpus=get("GPUsUsage"), gpu_memory_mb=get("GPUsMemoryUsage"))
    if type(memory := get("ResidentSetSize")) is int:  # its owner may have edited it
        used.memory_kb = memory
    seconds = max(get("RemoteWallClockTime", 0.0), LEAST_SECONDS)
    ended = job.record.story[-1].time if job.record.story else get("EnteredCurrentStatus", 0)
    return [
        NodeUse(node, job.proc, slot.rpartition("@")[2], ended - seconds, ended, seconds, used)
        for node, slot in enumerate(slots)
    ]


def _joined(first: NodeUse, second: NodeUse) -> NodeUse:
    a, b, seconds = first.usage, second.usage, first.seconds + second.seconds
    cpu = a.user_seconds + b.user_seconds, a.system_seconds + b.system_seconds
    used = Usage(*cpu, max(a.memory_kb, b.memory_kb))
    if a.gpu_memory_mb is not None or b.gpu_memory_mb is not None:
        used.gpus = ((a.gpus or 0) * first.seconds + (b.gpus or 0) * second.seconds) / seconds
        used.gpu_memory_mb = max(a.gpu_memory_mb or 0, b.gpu_memory_mb or 0)
    return NodeUse(first.node, first.proc, first.machine, first.began, second.ended, seconds, used)
