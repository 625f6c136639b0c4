"""Attributes that are set directly: by a simple command, by `+Name`, or by the configuration."""

import re
from itertools import islice
from typing import TYPE_CHECKING

from minipool.errors import SubmitError
from minipool.languages.macros.origin import located
from minipool.languages.submit import values
from minipool.languages.submit.cluster import Plain
from minipool.languages.submit.columns import entries
from minipool.languages.submit.commands import Setting
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import SIMPLE, converter
from minipool.protocol import attributes
from minipool.protocol.absent_attributes import absent_warnings
from minipool.protocol.job_ad.arguments import split_words
from minipool.protocol.job_ad.environment import is_sendable

if TYPE_CHECKING:
    from minipool.languages.config import Config

JOBS_READ = 20  # of those that give a command, for warnings of what it reads

_EVALUATED = {"retry_until"} | {
    row.command
    for row in attributes.ATTRIBUTES.values()
    if row.type in ("condition", "expression", "number", "seconds", "duration", "integer")
} - {"require_gpus"}
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_IGNORED = attributes.keys("pool", "submit")
_LITERAL = attributes.keys("literal")
_FLAGS = {name.lower() for name, convert in SIMPLE.values() if convert is values.boolean}
_CITED = {row.command: row.name for row in attributes.having("cited")}
_CITED |= dict.fromkeys(("retry_until", "max_retries"), "OnExitRemove")
_CITED_ATTRIBUTES = {attribute.lower(): attribute for attribute in _CITED.values()}
_DEFAULT_REQUESTS = [
    (row.name, f"JOB_DEFAULT_{key.upper()}", converter(row))
    for key, row in attributes.ATTRIBUTES.items()
    if key in ("requestcpus", "requestmemory", "requestdisk")
]


def check_text(draft: Draft) -> None:
    """Refuse a NUL or bytes that are not UTF-8, which variables and Python's strings can hold."""
    for command in draft.commands:
        if not is_sendable("".join(entries(draft.commands.text(command)))):
            raise draft.commands.error(command, "the value has a NUL or is not UTF-8 text")


def set_configured(draft: Draft, config: "Config") -> None:
    """Set the pool's default requests, and the attributes that it adds to every job."""
    wanted = list(_DEFAULT_REQUESTS)
    for word in (*config.names("SUBMIT_ATTRS"), *config.names("SUBMIT_EXPRS")):
        name = word.removeprefix("+")
        if warning := attributes.warning_for(name):
            draft.commands.notes.warn(f"{name}, of SUBMIT_ATTRS: {warning}", config.origin(name))
        if name.lower() not in _IGNORED:
            wanted.append((name, name, values.expression))
    for attribute, setting, convert in wanted:
        try:
            if text := config.text(setting):
                draft.set(attribute, convert(text))
        except SubmitError as error:
            raise SubmitError(located(f"{setting}: {error}", config.origin(setting))) from None


def set_simple(draft: Draft) -> None:
    """Set the attribute of each command that needs no rule of its own."""
    for command in draft.commands:
        if command in SIMPLE:
            attribute, convert = SIMPLE[command]
            if command.startswith("request_"):
                convert = values.unless_undefined(convert)
            draft.set_chosen(attribute, draft.commands.convert(command, convert))


def set_custom(draft: Draft) -> None:
    """Set each `+Name` and `MY.Name`, which override what any command set."""
    for command in draft.commands:
        if command.startswith("my."):
            _set_custom(draft, command)


def _set_custom(draft: Draft, command: str) -> None:
    commands = draft.commands
    name, key = commands.setting(command).name[3:], command[3:]
    if not _ATTRIBUTE_NAME.fullmatch(name):
        raise commands.error(command, "an attribute's name has only letters, digits and _")
    if warning := attributes.warning_for(name):
        commands.warn(command, warning)
    if key in _IGNORED:
        return
    if key in ("singularityimage", "apptainerimage"):
        commands.warn(command, "the job runs outside this image; write container_image = IMAGE")
    if key == "wantparallelscheduling":
        commands.warn(command, "has no effect; write universe = parallel")
    if key in _LITERAL:
        quoted_words = attributes.ATTRIBUTES[key].type == "words"
        value = commands.convert(command, _words if quoted_words else _string)
    elif key in _FLAGS:
        value = commands.convert(command, values.boolean)
    else:
        written = commands.by_block(lambda settings: command in settings)
        value = commands.each(command, _any_value, commands.text(command), written)
    draft.set_chosen(name, value)
    if key == "accountinggroup" and isinstance(value, dict) and '"' not in value["expr"]:
        commands.warn(command, "this is an expression; a group's name needs double quotes")


def set_origins(draft: Draft) -> None:
    """Record where the expressions that `why` may cite were written."""
    if draft.file:
        draft.set("SubmitOrigins", draft.commands.by_block(_origins))


def check_reads(draft: Draft, config: "Config | None") -> None:
    """Warn of each expression that reads one of HTCondor's attributes which the job never gets."""
    commands, defined = draft.commands, {name.lower() for name in draft}
    listed = [*entries(draft["JobMachineAttrs"])][:JOBS_READ]
    listed.append(config and config.text("SYSTEM_JOB_MACHINE_ATTRS"))
    kept = " ".join(map(str, filter(None, listed))).replace(",", " ").lower().split()
    for command in commands:
        if command in _EVALUATED or command.startswith(("my.", "request_")):
            for text in dict.fromkeys(
                islice(filter(None, entries(commands.text(command))), JOBS_READ)
            ):
                for warning in absent_warnings(text, defined, kept):
                    commands.warn(command, warning)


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
