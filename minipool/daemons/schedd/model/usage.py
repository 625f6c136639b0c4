"""What attempts have used, as job attributes."""

from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.queue import Job
from minipool.daemons.schedd.model.records import Attempt
from minipool.daemons.schedd.model.state import State
from minipool.protocol.execution import Usage
from minipool.protocol.message import Ad

# Memory is logged when it has grown by this factor, so that a creeping job does not flood its log.
LOGGED_GROWTH = 1.1


def of_attempt(attempt: Attempt) -> Usage:
    """CPU is summed over the nodes. Memory and disk are requested per node, so take the most."""
    reports = [run.usage for run in attempt.runs if run.usage is not None]
    if len(reports) == 1:
        return reports[0]
    return Usage(
        sum(report.user_seconds for report in reports),
        sum(report.system_seconds for report in reports),
        max((report.memory_kb for report in reports), default=0),
        max((report.disk_kb for report in reports), default=0),
    )


def attributes(job: Job, attempt: Attempt, wall: float) -> Ad:
    """The job's usage attributes with this attempt counted up to `wall`."""
    used = of_attempt(attempt)
    elapsed = max(0.0, wall - attempt.began) if attempt.executing_since is not None else 0.0
    found: Ad = {
        "RemoteWallClockTime": job.get("RemoteWallClockTime", 0.0) + elapsed,
        "RemoteUserCpu": used.user_seconds,
        "RemoteSysCpu": used.system_seconds,
        "CumulativeRemoteUserCpu": job.get("CumulativeRemoteUserCpu", 0.0) + used.user_seconds,
        "CumulativeRemoteSysCpu": job.get("CumulativeRemoteSysCpu", 0.0) + used.system_seconds,
    }
    if used.memory_kb:
        found["ImageSize"] = found["ResidentSetSize"] = used.memory_kb
        found["MemoryUsage"] = -(-used.memory_kb // 1024)
    if used.disk_kb:
        found["DiskUsage"] = used.disk_kb
    if attempt.bytes_sent or attempt.bytes_received:
        found["BytesSent"] = job.get("BytesSent", 0) + attempt.bytes_sent
        found["BytesRecvd"] = job.get("BytesRecvd", 0) + attempt.bytes_received
    if attempt.suspended_since is not None:
        stopped = int(max(0.0, wall - attempt.suspended_since))
        found["CumulativeSuspensionTime"] = job.get("CumulativeSuspensionTime", 0) + stopped
    return found


def live_changes(job: Job, wall: float) -> Ad:
    """A job's changed attributes as policies and `q` see them: a live attempt included."""
    record = job.record
    return (
        record.changes | attributes(job, record.attempt, wall) if record.attempt else record.changes
    )


def note_memory(state: State, job: Job, attempt: Attempt) -> None:
    memory_kb = of_attempt(attempt).memory_kb
    if memory_kb > attempt.logged_memory_kb * LOGGED_GROWTH:
        attempt.logged_memory_kb = memory_kb
        state.queue.changed(job)
        state.journal.log(job, userlog.image_size(memory_kb))
