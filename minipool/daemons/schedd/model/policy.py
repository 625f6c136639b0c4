"""A job's own policy expressions and the pool's SYSTEM_PERIODIC_* ones: which fires, and why."""

from typing import Literal, NamedTuple

from minipool.languages.classad import ClassAd, Expr, is_true, parse, unparse
from minipool.languages.config import Config
from minipool.protocol.codes import Hold, Status
from minipool.protocol.execution import Fault

Verb = Literal["hold", "release", "remove", "vacate"]
VERBS: tuple[Verb, ...] = ("remove", "hold", "release", "vacate")

_ACTIVE = (Status.RUNNING, Status.SUSPENDED)
# The statuses in which a policy or a user may do each thing to a job.
ALLOWED_FROM = {
    "remove": (Status.IDLE, Status.HELD, Status.COMPLETED, *_ACTIVE),
    "hold": (Status.IDLE, *_ACTIVE),
    "release": (Status.HELD,),
    "vacate": _ACTIVE,
    "vacate_fast": _ACTIVE,
    "suspend": _ACTIVE,
    "continue": (Status.SUSPENDED,),
    "checkpoint": (Status.RUNNING,),
    "discard_checkpoint": (Status.IDLE, Status.HELD),
}


class Rule(NamedTuple):
    verb: Verb
    name: str
    condition: Expr
    reason: Expr | None
    subcode: Expr | None
    origin: str | None = None  # of a system rule: its file and line


def _job_rule(verb: Verb, name: str) -> Rule:
    parts = (parse(f"MY.{name}{suffix}") for suffix in ("", "Reason", "SubCode"))
    return Rule(verb, name, *parts)  # type: ignore[arg-type]


PERIODIC_RULES = [_job_rule(verb, f"Periodic{verb.title()}") for verb in VERBS]
ON_EXIT_HOLD = _job_rule("hold", "OnExitHold")


def system_rules(config: Config) -> list[Rule]:
    rules = []
    for verb in VERBS:
        base = f"SYSTEM_PERIODIC_{verb.upper()}"
        for name in (*(f"{base}_{tag}" for tag in config.names(f"{base}_NAMES")), base):
            if (condition := config.expr(name)) is not None:
                reason, subcode = config.expr(f"{name}_REASON"), config.expr(f"{name}_SUBCODE")
                origin = str(config.origin(name) or "the configuration")
                rules.append(Rule(verb, name, condition, reason, subcode, origin))
    return rules


def fires(rule: Rule, ad: ClassAd) -> bool:
    if ad.get("JobStatus") not in ALLOWED_FROM[rule.verb]:
        return False
    if rule.verb == "release" and ad.get("HoldReasonCode") == Hold.USER_REQUEST:
        return False  # what a person held, only a person releases
    return is_true(rule.condition.evaluate(ad))


def verdict(rule: Rule, ad: ClassAd) -> Fault:
    """The reason and codes for a rule that has fired."""
    reason = rule.reason.evaluate(ad) if rule.reason else None
    subcode = rule.subcode.evaluate(ad) if rule.subcode else None
    return Fault(
        Hold.SYSTEM_POLICY if rule.origin else Hold.JOB_POLICY,
        subcode if type(subcode) is int else 0,
        reason if isinstance(reason, str) and reason else _default_reason(rule, ad),
    )


def _default_reason(rule: Rule, ad: ClassAd) -> str:
    if rule.origin:
        subject, expr = f"The pool's {rule.name} ({rule.origin})", rule.condition
    else:
        subject, expr = f"The job's {rule.name}", ad.expr(rule.name) or rule.condition
    spellings = {name.lower(): name for name in ad}
    read = sorted({spellings[name] for _, name in expr.references if name in spellings})
    values = ", ".join(f"{name} = {unparse(ad.evaluate(name))}" for name in read)
    return f"{subject} expression '{expr}' became true" + (f", with {values}" if values else "")
