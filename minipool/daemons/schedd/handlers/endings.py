"""What becomes of a job when every node of its attempt is over."""

import errno

from minipool.daemons.schedd.handlers import checkpoints, lifecycle, output
from minipool.daemons.schedd.model import derived, folders, policy, usage, userlog
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import Stage
from minipool.daemons.schedd.model.state import State
from minipool.languages.classad import ClassAd
from minipool.protocol import attributes
from minipool.protocol.claims import Cause
from minipool.protocol.codes import VACATE_CODES, VACATE_LABELS, Evicted, Hold, Status, Transferred
from minipool.protocol.execution import Exit, Fault, Stopped, Usage
from minipool.wording import duration, exit_phrase, signal_phrase

_EXIT_ATTRIBUTES = attributes.names("exit")
_TRANSFER_REPORTS = {Transferred.CONFLICT: "TransferConflicts", Transferred.NOTE: "TransferNote"}
MAX_REPORT_CHARACTERS = 10_000


def conclude(state: State, job: Job, attempt: Attempt) -> None:
    usage.note_memory(state, job, attempt)
    job.set(usage.attributes(job, attempt, state.ctx.wall), LastRemoteHost=attempt.runs[0].slot)
    job.unset("RemoteHost")
    if attempt.number > 1:
        job.set(LastRemoteWallClockTime=usage.elapsed(attempt, state.ctx.wall))
    if job.cluster.is_gang:
        job.set(CurrentHosts=0)
        job.unset("RemoteHosts")
    fault = _decide_outcome(state, job, attempt)
    if job.status != Status.COMPLETED or attempt.number > 1 or job.cluster.is_gang:
        usage.keep_by_node(job, attempt, state.ctx.wall)
    if job.status != Status.COMPLETED:
        job.set(derived.attributes_of(job.changes, job.cluster.record.submitted))
    job.end_attempt(state.ctx.wall)
    if job.record.spans:
        output.note_end(state, job, job.record.spans)
    if (status := job.status) == Status.REMOVED:
        lifecycle.finish_removal(state, job)
    elif status == Status.COMPLETED:
        if not (job.traits.has_exit_policy and _ad_at_exit(job).boolean("LeaveJobInQueue")):
            lifecycle.leave(state, job)
    elif fault is not None and fault.code == Hold.CLIENT_GONE:
        lifecycle.remove(state, job, fault.message)
    elif status != Status.HELD:
        if fault is not None:
            lifecycle.hold(state, job, fault)
        elif status != Status.IDLE:
            job.set_status(Status.IDLE, Stage.IDLE, state.ctx.wall)
        lifecycle.enqueue_when_ready(state, job)


def _ad_at_exit(job: Job) -> ClassAd:
    return job.ad(overlay=derived.attributes_of(job.changes, job.cluster.record.submitted))


def note_transfer(state: State, job: Job, slot: str, fault: Fault) -> bool:
    """Records a node's note on outputs that were all transferred. False for a real fault."""
    name = _TRANSFER_REPORTS.get(fault.subcode) if fault.code == Hold.OUTPUT_TRANSFER else None
    if name is None:
        return False
    told = str(job.changes.get(name, ""))
    if fault.message not in told and len(told) < MAX_REPORT_CHARACTERS:
        job.set({name: f"{told}; {fault.message}" if told else fault.message})
    state.journal.log(job, userlog.remark, slot, fault.message)
    return True


def _decide_outcome(state: State, job: Job, attempt: Attempt) -> Fault | None:
    """Completes the job, or records why not. Returns the reason to hold it, if there is one."""
    fault, node = attempt.fault, attempt.deciding_node
    if (damage := attempt.corrupt_checkpoint) is not None:
        return checkpoints.fall_back(state, job, attempt, damage)
    if fault is not None and fault.code != Hold.OUTPUT_TRANSFER:
        return None if _retry_with_more_memory(state, job, attempt, fault) else fault
    exit, interrupted = attempt.exit, [run for run in attempt.runs if run.interrupted]
    if node is None or exit is None or interrupted or job.status == Status.REMOVED:
        _record_eviction(state, job, attempt, attempt.stop_cause)
        return fault if attempt.stop_cause is None else None
    exit = _record_exit(state, job, attempt, node, exit)
    succeeded = exit.code == job.traits.success_code and exit.failure is None
    if fault is None and job.cluster.is_gang:
        fault = folders.missing_output(job, attempt)
    if fault is not None:
        # A program that failed may well leave no output, and then its failure is the news.
        if succeeded or fault.subcode != errno.ENOENT:
            text = f"{fault.message} (the job itself {exit_phrase(exit.code, exit.signal)})"
            return Fault(fault.code, fault.subcode, text)
        job.set(TransferFailure=fault.message)
        state.journal.log(job, userlog.remark, attempt.runs[node].slot, fault.message)
    return _apply_exit_policy(state, job, attempt, exit, succeeded)


def _record_exit(state: State, job: Job, attempt: Attempt, node: int, exit: Exit) -> Exit:
    run = attempt.runs[node]
    if attempt.number > 1:
        job.unset(*_EXIT_ATTRIBUTES)
    if (failure := exit.failure) is not None:
        if exit.code == 0:  # a gang that broke must never pass for a success
            exit = Exit(1, None, exit.used_mpi, failure)
        reason = f"rank {failure.rank} on {failure.machine or run.claim.machine} {failure.what}"
        job.set(ExitReason=reason, FailedRank=failure.rank, FailedRankStderr=failure.stderr)
        state.journal.log(job, userlog.remark, run.slot, f"{reason}\n{failure.stderr}")
        node = node if failure.node is None else failure.node
    elif job.cluster.is_gang and exit.code != 0:
        phrase = exit_phrase(exit.code, exit.signal)
        job.set(ExitReason=f"node {node} on {run.claim.machine} {phrase}")
    if exit.code != 0 and job.cluster.is_gang:
        job.set(FailedNode=node)
    if exit.signal is None:
        job.set(ExitBySignal=False, ExitCode=exit.code)
    else:
        job.set(ExitBySignal=True, ExitSignal=exit.signal)
    job.add("NumJobCompletions", 1)
    return exit


def _apply_exit_policy(
    state: State, job: Job, attempt: Attempt, exit: Exit, succeeded: bool
) -> Fault | None:
    if job.traits.has_exit_policy:
        ad = _ad_at_exit(job)
        if ad.boolean("OnExitHold"):
            return policy.verdict(policy.ON_EXIT_HOLD, ad)
        if not ad.boolean("OnExitRemove", True):
            reason = (
                f"The job {exit_phrase(exit.code, exit.signal)}, and its OnExitRemove expression "
                f"'{ad.expr('OnExitRemove')}' has it run again"
            )
            state.journal.record(job, "requeued", reason)
            used, table = usage.of_attempt(attempt), usage.resources(job, attempt, state.ctx.wall)
            state.journal.log(job, userlog.requeued, exit, reason, used, attempt.transferred, table)
            return None
    changes, wall = job.changes, state.ctx.wall
    if "TransferConflicts" in changes:  # only now, since running it again would not help
        exit, succeeded = _fail_for_conflicts(job, exit, succeeded), False
    stage = Stage.SUCCEEDED if succeeded else Stage.FAILED
    if job.status == Status.HELD:  # it ended by itself before the hold reached it
        job.unset(*lifecycle.HOLD_ATTRIBUTES)
    job.set_status(Status.COMPLETED, stage, state.ctx.wall)
    job.set(CompletionDate=int(wall))
    state.journal.record(job, "succeeded" if succeeded else "failed")
    if job.get("UserLog"):
        total = Usage(changes["CumulativeRemoteUserCpu"], changes["CumulativeRemoteSysCpu"])
        total_moved = (job.get("BytesSent", 0), job.get("BytesRecvd", 0))
        used, moved = usage.of_attempt(attempt), attempt.transferred
        table = usage.resources(job, attempt, wall)
        state.journal.log(job, userlog.terminated, exit, used, total, moved, total_moved, table)
    state.predictor.record(*job.prediction_key(len(attempt.runs)), wall - attempt.began)
    return None


def _fail_for_conflicts(job: Job, exit: Exit, succeeded: bool) -> Exit:
    """Fails a job with conflicting outputs, so that no DAG goes on with the wrong file."""
    changes = job.changes
    how = changes.get("ExitReason") or f"The program {exit_phrase(exit.code, exit.signal)}"
    job.set(ExitReason=f"{how}. Not all its files are in place: {changes['TransferConflicts']}")
    if not succeeded:
        return exit
    code = 2 if job.traits.success_code == 1 else 1
    job.set(ExitCode=code)
    return Exit(code, None, exit.used_mpi)


def _record_eviction(state: State, job: Job, attempt: Attempt, cause: Cause | None) -> None:
    if cause is None or attempt.executing is None:
        return
    stops = [run.stopped for run in attempt.runs if run.stopped]
    stopped = max(stops, key=lambda each: each.exit is None, default=None)
    how = _how_it_stopped(stopped) if stopped else ""
    if cause.code in (Evicted.HELD, Evicted.REMOVED):
        if stopped and stopped.exit is None:
            state.journal.record(job, "killed", how)
        return  # the event that says so is all that its log needs
    lost = max(0.0, state.ctx.wall - attempt.executing.unsaved_since)
    saved = bool(job.record.checkpoints)
    since = "since its last checkpoint" if saved else "as it has no checkpoint"
    cost = f"Run time lost: {duration(lost)}, {since}."
    if stopped and stopped.exit and stopped.exit.signal is None and not saved:
        cost = f"Run time lost: {duration(lost)}, unless it resumes from files of its own."
    text = " ".join(filter(None, (f"{cause.message.rstrip('.')}.", how, cost)))
    job.set(VacateReason=text, LastVacateTime=int(state.ctx.wall))
    code = VACATE_CODES.get(cause.code, 1000)
    job.set(VacateReasonCode=code, VacateReasonSubCode=cause.subcode)
    job.add("NumVacates", 1)
    job.count("NumVacatesByReason", VACATE_LABELS.get(code, "Unspecified"))
    state.journal.record(job, "evicted", text, cause.code, cause.fix)
    used, moved = usage.of_attempt(attempt), attempt.transferred
    logged = Cause(cause.code, text, subcode=cause.subcode)
    table = usage.resources(job, attempt, state.ctx.wall)
    state.journal.log(job, userlog.evicted, logged, saved, used, moved, table)


def _how_it_stopped(stopped: Stopped) -> str:
    sent, exit = signal_phrase(stopped.signal), stopped.exit
    if exit is None:
        return f"It was sent {sent}, was still running when its time was up, and was killed."
    if exit.signal is None:
        return f"It stopped by itself after {sent}, with exit code {exit.code}."
    if exit.signal == stopped.signal:
        return f"It was killed by {sent}, the soft signal."
    return f"It was sent {sent}, and {exit_phrase(None, exit.signal)}."


def _retry_with_more_memory(state: State, job: Job, attempt: Attempt, fault: Fault) -> bool:
    ad = job.ad()
    steps = ad.evaluate("RetryRequestMemory")
    if fault.code != Hold.OUT_OF_RESOURCES or not isinstance(steps, list):
        return False
    asked = ad.integer("RequestMemory")
    larger = next((step for step in steps if isinstance(step, int) and step > asked), None)
    if larger is None:
        return False
    text = f"{fault.message.rstrip('.')}. It will now ask for {larger} MB"
    _record_eviction(state, job, attempt, Cause(Evicted.OUT_OF_MEMORY, text))
    job.edit({"RequestMemory": larger})
    return True
