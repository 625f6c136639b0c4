"""`why`: the schedd accounts for holds, suspensions and evictions; the negotiator for waiting."""

from minipool.daemons.schedd.handlers import machines, reporting, suspension
from minipool.daemons.schedd.handlers.dispatch import MAX_SUBMIT_SIDE_JOBS, has_submit_side_place
from minipool.daemons.schedd.model import access, readiness
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.dependencies import hold_advice
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import JobEvent, Stage, machines_of
from minipool.daemons.schedd.model.request_lists import RequestList
from minipool.daemons.schedd.model.state import DISK_FULL, DISK_FULL_FIX, State
from minipool.protocol.codes import STATUS_NAMES, Hold, Status
from minipool.protocol.ids import NEGOTIATOR, JobId
from minipool.protocol.job_ad.advice import in_flags
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Explain
from minipool.protocol.replies import JobExplanation, PastEvent, Reason
from minipool.protocol.requests import Why
from minipool.runtime.core.context import Caller
from minipool.wording import duration, exit_phrase, lost_node_fix

_HOLD_FIXES = {
    Hold.OUT_OF_RESOURCES: "Ask for more with `minipool edit {job} request_memory=MB`, then",
    Hold.EXECUTE_DURATION: "Raise it with `minipool edit {job} AllowedExecuteDuration=S`, then",
    Hold.JOB_DURATION: "Raise it with `minipool edit {job} AllowedJobDuration=S`, then",
    Hold.USER_REQUEST: "When it should run,",
    Hold.SUBMITTED_ON_HOLD: "When it should run,",
}
_STAGES_BY_INTEREST = (Stage.HELD, Stage.IDLE, Stage.SUSPENDED, Stage.RUNNING, Stage.FAILED)


def on_why(state: State, caller: Caller[Why], request: Why) -> None:
    job = access.find_job(state, caller.principal, _pick(state, request.job))
    answer: JobExplanation = {
        "job": str(job),
        "status": STATUS_NAMES[job.status],
        "reasons": [],
        "evictions": [_event_entry(entry) for entry in job.record.story if entry.kind == "evicted"],
        "story": [_event_entry(entry) for entry in job.record.story],
    }
    _worded_for(job, [entry for entry in answer["story"] if entry["kind"] == "held"])
    autocluster = None if state.disk_full else job.autocluster
    if (
        autocluster is not None
        and not autocluster.submit_side
        and (autocluster.wanted or request.only_permanent)
    ):
        reporting.report(state, lazy_too=True)
        if state.negotiator_linked and not request.only_permanent:
            reporting.begin_probe(state, autocluster)
        asked, line = autocluster.request, autocluster.line
        state.questions.ask(
            caller,
            NEGOTIATOR,
            lambda number: Explain(number, asked, str(job), request.only_permanent),
            lambda value: answer | {"reasons": _worded_for(job, _of_all(line, value["reasons"]))},
        )
    else:
        reasons = [] if request.only_permanent else _own_reasons(state, job)
        state.ctx.reply(caller, answer | {"reasons": _worded_for(job, reasons)})


def _of_all(line: RequestList, reasons: list[Reason]) -> list[Reason]:
    """Puts right the negotiator's count of the jobs in line, as it does not see a backlog."""
    for reason in reasons if line.backlog else ():
        if reason["code"] == "own_jobs_first":
            count = sum(each.wanted for each in (*line.front, *line.backlog))
            reason["message"] = (
                f"It is one of {count:,} waiting jobs of {line.submitter}. They start by priority, "
                "then in order of submission."
            )
    return reasons


def _worded_for(job: Job, reasons: list[Reason]) -> list[Reason]:
    """A job that has no submit file is advised in terms of `run`'s flags."""
    for reason in reasons if job.get("IsCommand") else ():
        if reason["code"] != "failed":  # which quotes the job's own output
            reason["message"] = in_flags(reason["message"])
        if "fix" in reason:
            reason["fix"] = in_flags(reason["fix"])
    return reasons


def waiting_notes(state: State, cluster: Cluster, proc: int) -> Ad | None:
    """The attributes by which `q` says why a job is not making progress."""
    autocluster = None if state.disk_full else cluster.autocluster_of(proc)
    if autocluster is not None and not autocluster.submit_side:
        if not state.negotiator_linked:
            return {"WaitReason": "the negotiator is not running"}
        if autocluster in autocluster.line.backlog:
            if autocluster.unfit_as_of is None:
                return {"WaitReason": "behind its owner's other jobs"}
            return {"WaitReason": "no machine can run it"}
        notes: Ad = {"WaitReason": autocluster.reason or "being matched"}
        if autocluster.expected_start is not None:
            notes["ExpectedStartDate"] = int(autocluster.expected_start)
        return notes
    if cluster.stages[proc] <= Stage.SUSPENDED:
        for entry in _own_reasons(state, cluster.view(proc)):
            return {"WaitReason": entry["message"]}
    return None


def proc_of_interest(cluster: Cluster) -> int:
    """The job that speaks for its cluster: the first that is held, or else that waits."""
    found = (cluster.stages.find(stage) for stage in _STAGES_BY_INTEREST)
    return next((proc for proc in found if proc >= 0), 0)


def _pick(state: State, job: JobId) -> JobId:
    cluster = state.queue.clusters.get(job.cluster)
    if job.proc is not None or cluster is None:
        return job
    return JobId(job.cluster, proc_of_interest(cluster))


def _entry(code: str, message: str, machines: list[str], fix: str = "") -> Reason:
    entry = Reason(code=code, message=message, machines=machines)
    return entry | {"fix": fix} if fix else entry


def _event_entry(event: JobEvent) -> PastEvent:
    entry = _entry(event.code or event.kind, event.message, event.machines, event.fix)
    return {**entry, "kind": event.kind, "attempt": event.attempt, "time": event.time}


def _own_reasons(state: State, job: Job) -> list[Reason]:
    attempt, status = job.attempt, job.status
    reasons = _attempt_reasons(state, job, attempt) if attempt else []
    last = job.record.story[-1].machines if job.record.story else []
    if status == Status.HELD:
        code, subcode = job.get("HoldReasonCode", 0), job.get("HoldReasonSubCode", 0)
        advice = _HOLD_FIXES.get(code if type(code) is int else 0, "Put that right, then")
        advice = hold_advice(job) if code == Hold.DEPENDENCY else advice
        fix = f"{advice.format(job=job)} run `minipool release {job}`."
        text = f"{job.get('HoldReason')} (hold code {code}, subcode {subcode})"
        reasons.insert(0, _entry("held", text, last, fix))
    elif status == Status.REMOVED:
        reasons.insert(0, _entry("removed", str(job.get("RemoveReason")), last))
    elif status == Status.COMPLETED and job.get("ExitCode") != job.traits.success_code:
        ending = exit_phrase(job.get("ExitCode"), job.get("ExitSignal"))
        how = job.get("ExitReason") or f"It {ending}"
        details = (job.get("FailedRankStderr"), job.get("TransferFailure"))
        reasons.append(_entry("failed", "\n".join(filter(None, map(_text, (how, *details)))), last))
    elif status == Status.IDLE and attempt is None:
        reasons.append(_idle_reason(state, job))
    return reasons


def _text(value: object) -> str:
    return value.rstrip() if isinstance(value, str) else ""


def _idle_reason(state: State, job: Job) -> Reason:
    if job.autocluster is None:
        # After a jump of the clock, a job may be ready before its timer has fired.
        wait = readiness.why_not_ready(job, state.ctx.wall)
        return _entry(wait.code, wait.message, []) if wait else _entry("deferred", "It is due.", [])
    if state.disk_full:
        return _entry("disk_full", DISK_FULL, [], DISK_FULL_FIX)
    if not job.autocluster.wanted:
        return _entry("starting", "It has been matched, and its slots are being claimed.", [])
    if not has_submit_side_place(state, user := job.autocluster.submitter):
        held = state.claims.submit_side
        text = (
            f"The head runs {held.total()} of at most {MAX_SUBMIT_SIDE_JOBS} such jobs, "
            f"{held[user]} of them for {user}. Free places go to the users who hold fewest."
        )
        return _entry("resources", text, [])
    fix = "See `minipool status --daemons`."
    return _entry("no_machines", "No startd on the head has linked to the schedd yet.", [], fix)


def _attempt_reasons(state: State, job: Job, attempt: Attempt) -> list[Reason]:
    reasons = []
    used = machines_of(run for run in attempt.runs if not run.over)
    if attempt.user_suspended:
        fix = f"Run `minipool continue {job}`."
        reasons.append(_entry("suspended", suspension.BY_USER, used, fix))
    by_policy = {run.claim.machine: run.suspended for run in attempt.runs if run.suspended}
    if cause := next(iter(by_policy.values()), None):
        reasons.append(_entry("suspended", cause.message, list(by_policy), cause.fix))
    for machine in used:
        if machine not in state.claims.machines:
            quiet = duration(machines.seconds_silent(state, machine))
            left = duration(max(0, machines.lease_left(state, machine, attempt.lease)))
            text = f"{machine} has been out of contact for {quiet}; the job's lease ends in {left}."
            fix = f"Bring that machine back, or {lost_node_fix(machine)}"
            reasons.append(_entry("disconnected", text, [machine], fix))
    if (cause := attempt.stop_cause) and cause.code not in ("held", "removed"):
        reasons.append(_entry(cause.code, f"It is being evicted: {cause.message}", used, cause.fix))
    return reasons
