"""When a job is held or retried, and whose share and which limits it counts against."""

import re

from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain
from minipool.languages.submit.columns import transform
from minipool.languages.submit.rules.draft import Draft
from minipool.protocol.codes import Hold, Status
from minipool.system.home import login_name
from minipool.wording import excerpt

_DEFAULT_RETRIES = 2
_ON_HOLD = {
    "JobStatus": Status.HELD,
    "HoldReason": "submitted on hold at user's request",
    "HoldReasonCode": Hold.SUBMITTED_ON_HOLD,
}
_LIMIT = re.compile(r"[a-z_]\w*(?:\.\w+)?(?::[0-9]+(?:\.[0-9]*)?)?", re.ASCII)
_NICE_GROUP = "nice-user"


def set_policy(draft: Draft) -> None:
    commands = draft.commands
    if "hold" in commands:
        held = commands.convert("hold", values.boolean)
        for name, value in _ON_HOLD.items():
            draft.set(name, transform({True: value}.get, held))
    if any(name in commands for name in ("max_retries", "retry_until", "success_exit_code")):
        _set_retries(draft)
    if any(name in commands for name in ("accounting_group", "accounting_group_user", "nice_user")):
        _set_account(draft)
    draft.set("ConcurrencyLimits", commands.convert("concurrency_limits", _limits))


def _set_retries(draft: Draft) -> None:
    commands = draft.commands
    names = ("max_retries", "success_exit_code", "retry_until", "on_exit_remove")
    removal = commands.each("retry_until", _removal, *map(commands.text, names))
    draft.set("OnExitRemove", removal)
    for name, default in (("JobMaxRetries", _DEFAULT_RETRIES), ("OnExitHold", False)):
        draft.set_default(name, transform({True: default}.get, transform(bool, removal)))


def _removal(retries: str, success_code: str, until: str, on_exit_remove: str) -> Plain:
    if not (retries or success_code or until):
        return None
    success = "JobSuccessExitCode" if success_code else "0"
    clauses = ["NumJobCompletions > JobMaxRetries", f"ExitCode =?= {success}"]
    if until:
        futile = values.condition(until)
        clauses.append(f"ExitCode =?= {futile}" if type(futile) is int else _operand(futile))
    if on_exit_remove:
        clauses.append(_operand(values.condition(on_exit_remove)))
    return {"expr": " || ".join(clauses)}


def _operand(value: Plain) -> str:
    """Text that can follow `||`. Only the conditional operators bind less tightly."""
    text = values.expression_text(value)
    return f"({text})" if "?" in text.replace("=?=", "") else text


def _set_account(draft: Draft) -> None:
    commands = draft.commands
    commands.each("accounting_group", _check_account_name, draft["AcctGroup"])
    commands.each("accounting_group_user", _check_account_name, draft["AcctGroupUser"])
    nice, submitter = draft["NiceUser"], draft.environ.get("USER") or login_name()
    group = commands.each("nice_user", _group, draft["AcctGroup"], nice)
    user = commands.each(
        "accounting_group",
        lambda group, user: user or (submitter if group else None),
        group,
        draft["AcctGroupUser"],
    )
    draft.set("AcctGroup", group)
    draft.set("AcctGroupUser", user)
    draft.set("AccountingGroup", commands.each("accounting_group", _account, group, user))
    draft.set_default("MaxJobRetirementTime", transform({True: 0}.get, nice))


def _group(group: str | None, nice: bool | None) -> str | None:
    return group or (_NICE_GROUP if nice else None)


def _account(group: str | None, user: str | None) -> str | None:
    return ".".join(filter(None, (group, user))) or None


def _check_account_name(name: str | None) -> None:
    if name and (" " in name or not name.isprintable()):
        raise SubmitError(f"{excerpt(name)} is not a name: it may not have spaces")


def _limits(text: str) -> str | None:
    limits = sorted(values.unquoted(text).lower().replace(",", " ").split())
    for limit in limits:
        if not _LIMIT.fullmatch(limit):
            raise SubmitError(f"{excerpt(limit)} is not a limit; write NAME or NAME:AMOUNT")
    return ",".join(limits) or None
