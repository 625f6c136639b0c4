"""The machine's policy for a running job: when to suspend it, retire it, vacate it and kill it.

An expression that is undefined causes no transition.
"""

from minipool.daemons.startd.run import Run
from minipool.daemons.startd.slot import Slot
from minipool.languages.classad import ClassAd, is_true
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold, Universe
from minipool.protocol.execution import Fault, StopRun

SUSPENDED_CODE = "policy_suspend"
STOPPED = Cause(Evicted.VACATED, "The schedd stopped the job.")
_DEFAULT_CAUSES = {
    "hold": Cause(Evicted.HELD, "The job was put on hold."),
    "remove": Cause(Evicted.REMOVED, "The job was removed."),
    "finish": Cause(Evicted.VACATED, "The rest of its gang had ended."),
}


def poll(run: Run) -> None:
    """Evaluates the policy for a run, and takes at most one step."""
    record, slot, job = run.record, run.claim.slot, run.job
    if record.phase != "running":
        return
    if record.stop:
        if record.stop.mode == "vacate" and (rule := _true(slot, "Kill", job)):
            run.stopper.kill(slot.explain(rule, job))
    elif record.suspended_by_policy:
        if not record.retiring and (rule := _true(slot, "Preempt", job)):
            _preempt(run, rule)
        elif rule := _true(slot, "Continue", job):
            run.stopper.suspend_for_policy(None, slot.explain(rule, job))
    elif _true(slot, "WANT_SUSPEND", job):
        if rule := _true(slot, "Suspend", job):
            cause = _cause(SUSPENDED_CODE, "suspended", slot, rule, job)
            run.stopper.suspend_for_policy(cause, slot.explain(rule, job))
    elif not record.retiring and (rule := _true(slot, "Preempt", job)):
        _preempt(run, rule)


def stop_as_asked(run: Run, request: StopRun) -> None:
    """Stops a run for the schedd, with the time that the machine gives that kind of stop."""
    cause = request.cause or _DEFAULT_CAUSES.get(request.mode, STOPPED)
    match request.mode:
        case "preempt":
            run.claim.retire(cause)
        case "vacate":
            run.stopper.stop("vacate", cause, vacate_time(run))
        case "hold" | "remove" as mode:
            run.stopper.stop(mode, cause, run.node.settings.remove_grace)
        case "finish" | "kill" as mode:
            run.stopper.stop(mode, cause, 0)


def retirement_left(run: Run) -> float:
    """MaxJobRetirementTime, less the time run while awake. The job may only lower it."""
    record, slot, job = run.record, run.claim.slot, run.job
    allowed = slot.ad.real("MaxJobRetirementTime", 0, job)
    allowed = min(allowed, job.real("MaxJobRetirementTime", allowed, slot.ad))
    now = run.ctx.now if record.suspended_at is None else record.suspended_at
    return max(0.0, allowed - max(0.0, now - record.since - run.asleep_seconds))


def vacate_time(run: Run) -> float:
    """The machine's vacate time, which the job may lower, or raise out of its retirement."""
    if run.record.kill_after_retiring:
        return 0.0
    slot, job = run.claim.slot, run.job
    machine = slot.ad.real("MachineMaxVacateTime", 0, job)
    wanted = job.real("JobMaxVacateTime", machine, slot.ad)
    return max(0.0, min(wanted, max(machine, retirement_left(run))))


def _preempt(run: Run, rule: str) -> None:
    """Begins a retirement that cannot be undone."""
    record, slot, job = run.record, run.claim.slot, run.job
    cause = _cause(Evicted.POLICY_PREEMPT, "evicted", slot, rule, job)
    soft = slot.ad.evaluate(_form(slot, "WANT_VACATE", job), job)
    record.kill_after_retiring = isinstance(soft, int | float) and not is_true(soft)
    if slot.holds("WANT_HOLD", job):
        reason = slot.ad.string("WANT_HOLD_REASON", "", job)
        said = f"The policy of {slot.name} held it: {slot.explain('WANT_HOLD', job)}."
        subcode = slot.ad.integer("WANT_HOLD_SUBCODE", 0, job)
        record.fault_if_stopped = Fault(Hold.STARTD_POLICY, subcode, reason or said)
    run.claim.retire(cause)
    if record.suspended_by_policy and not record.stop:
        run.stopper.suspend_for_policy(None, cause.message)


def _cause(code: str, verb: str, slot: Slot, rule: str, job: ClassAd) -> Cause:
    fix = f"If that is not intended, change {_cited(slot, rule)} and run `minipool reconfig`."
    if code == SUSPENDED_CODE:
        fix = f"It goes on when {_cited(slot, _form(slot, 'Continue', job))} is true. {fix}"
    return Cause(code, f"The policy of {slot.name} {verb} it: {slot.explain(rule, job)}.", fix)


def _cited(slot: Slot, rule: str) -> str:
    origin = slot.rules.origins.get(rule)
    return f"{rule.upper()} at {origin}" if origin else rule.upper()


def _form(slot: Slot, attribute: str, job: ClassAd) -> str:
    vanilla = f"{attribute.upper()}_VANILLA"
    applies = vanilla in slot.ad and job.get("JobUniverse") == Universe.VANILLA
    return vanilla if applies else attribute


def _true(slot: Slot, attribute: str, job: ClassAd) -> str | None:
    """The attribute that applies to this job, if it is true."""
    attribute = _form(slot, attribute, job)
    return attribute if slot.holds(attribute, job) else None
