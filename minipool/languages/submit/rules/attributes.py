"""Attributes that are set directly: by a simple command, by `+Name`, or by the configuration."""

import re
from typing import TYPE_CHECKING

from minipool.errors import SubmitError
from minipool.languages.macros.origin import located
from minipool.languages.submit import values
from minipool.languages.submit.cluster import TEXT_ATTRIBUTES, Plain
from minipool.languages.submit.columns import entries, transform
from minipool.languages.submit.commands import Setting
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.unsupported import NO_CONTAINERS
from minipool.languages.submit.vocabulary import SIMPLE
from minipool.protocol.job_ad.arguments import split_words
from minipool.protocol.job_ad.environment import is_sendable

if TYPE_CHECKING:
    from minipool.languages.config import Config

_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_POOL_SETS = frozenset(
    """clusterid procid mytype owner user qdate jobstatus globaljobid jobuniverse minhosts maxhosts
    submitorigins""".split()  # noqa: SIM905
)
_SPELLINGS = TEXT_ATTRIBUTES | {
    name.lower(): name
    for name in (
        *(name for name, _ in SIMPLE.values()),
        "RequestGPUs",
        "ConcurrencyLimits",
        "AccountingGroup",
    )
}
_FLAGS = {name.lower() for name, convert in SIMPLE.values() if convert is values.boolean}
_CITED = {
    "requirements": "Requirements",
    "machine_count": "MinHosts",
    "request_cpus": "RequestCpus",
    "request_memory": "RequestMemory",
    "request_disk": "RequestDisk",
    "request_gpus": "RequestGPUs",
    "require_gpus": "RequireGPUs",
    "concurrency_limits": "ConcurrencyLimits",
    "retry_until": "OnExitRemove",
    "max_retries": "OnExitRemove",
    **{
        command: attribute
        for command, (attribute, convert) in SIMPLE.items()
        if convert is values.condition or command.startswith(("rank", "allowed_", "deferral_"))
    },
}
_CITED_ATTRIBUTES = {attribute.lower(): attribute for attribute in _CITED.values()}
_DEFAULTED = "RequestMemoryDefaulted"
_DEFAULT_REQUESTS = {
    "RequestCpus": values.whole_amount,
    "RequestMemory": values.megabytes,
    "RequestDisk": values.kilobytes,
}


def check_text(draft: Draft) -> None:
    """Values from the environment, the command line or Python can hold what no file can."""
    for command in draft.commands:
        if not is_sendable("".join(entries(draft.commands.text(command)))):
            raise draft.commands.error(command, "the value has a NUL or is not UTF-8 text")


def set_configured(draft: Draft, config: "Config") -> None:
    """The pool's default requests, and the attributes that it adds to every job."""
    wanted = [(name, f"JOB_DEFAULT_{name.upper()}", f) for name, f in _DEFAULT_REQUESTS.items()]
    for word in (*config.names("SUBMIT_ATTRS"), *config.names("SUBMIT_EXPRS")):
        name = word.removeprefix("+")
        if name.lower() not in _POOL_SETS:
            wanted.append((_SPELLINGS.get(name.lower(), name), name, values.expression))
    for attribute, setting, convert in wanted:
        try:
            if text := config.text(setting):
                draft.set(attribute, convert(text))
        except SubmitError as error:
            raise SubmitError(located(f"{setting}: {error}", config.origin(setting))) from None


def set_simple(draft: Draft) -> None:
    for command in draft.commands:
        if command in SIMPLE:
            attribute, convert = SIMPLE[command]
            draft.set(attribute, draft.commands.convert(command, convert))


def set_custom(draft: Draft) -> None:
    """`+Name` and `MY.Name`, which override what any command set."""
    for command in draft.commands:
        if command.startswith("my."):
            _set_custom(draft, command)


def _set_custom(draft: Draft, command: str) -> None:
    commands = draft.commands
    name, key = commands.setting(command).name[3:], command[3:]
    if not _ATTRIBUTE_NAME.fullmatch(name):
        raise commands.error(command, "an attribute's name has only letters, digits and _")
    if key in _POOL_SETS:
        commands.warn(command, f"ignored, because minipool sets {name} itself")
        return
    if key in ("singularityimage", "apptainerimage"):
        commands.warn(command, f"the job runs outside this image: {NO_CONTAINERS}")
    if key == "wantparallelscheduling":
        commands.warn(command, "has no effect; write universe = parallel")
    if key in TEXT_ATTRIBUTES:
        quoted_words = key == "arguments" or key.endswith("environment")
        value = commands.convert(command, _words if quoted_words else _string)
    elif key in _FLAGS:
        value = commands.convert(command, values.boolean)
    else:
        written = commands.by_block(lambda settings: command in settings)
        value = commands.each(command, _any_value, commands.text(command), written)
    draft.set(_SPELLINGS.get(key, name), value)
    if key == "accountinggroup" and isinstance(value, dict) and '"' not in value["expr"]:
        commands.warn(command, "this is an expression; a group's name needs double quotes")
    if key == "requestmemory":
        drop_memory_default(draft, value)


def drop_memory_default(draft: Draft, requested: Plain) -> None:
    """Clear RequestMemoryDefaulted for the jobs that have a `requested` value."""
    asked = transform(lambda value: value is not None, requested)
    flags = draft.commands.each(
        "request_memory", lambda own, flag: None if own else flag, asked, draft[_DEFAULTED]
    )
    draft.replace(_DEFAULTED, flags)


def set_origins(draft: Draft) -> None:
    """Where the expressions that `why` may cite were written."""
    if draft.file:
        draft.set("SubmitOrigins", draft.commands.by_block(_origins))


def _origins(settings: dict[str, Setting]) -> list[str] | None:
    origins = {}
    for command, (name, value, origin) in settings.items():
        if command.startswith("my."):
            attribute = _CITED_ATTRIBUTES.get(command[3:])
        elif command.startswith("request_"):
            attribute = _CITED.get(command, "Request" + name[len("request_") :])
        else:
            attribute = _CITED.get(command)
        if attribute and value and origin:
            origins[attribute] = f"{attribute}={origin}"
    return list(origins.values()) or None


def _any_value(text: str, written: bool) -> Plain:
    if not written:
        return None
    value = values.expression(text) if text else None
    return {"expr": "undefined"} if value is None else value


def _string(text: str) -> str:
    value = values.expression(text)
    if not isinstance(value, str):
        raise SubmitError("this attribute must be a string, in double quotes")
    return value


def _words(text: str) -> str:
    value = _string(text)
    split_words(value)
    return value
