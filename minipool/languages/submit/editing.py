"""What one NAME=VALUE of `minipool edit` does to a job's ad.

A submit command's value is read by the submit language, so that units and checks are the same.
Any other name is an attribute, and its value is a ClassAd expression.
"""

import re
from collections.abc import Mapping

from minipool.errors import SubmitError
from minipool.languages.classad import ParseError, from_old_syntax, to_plain
from minipool.languages.spelling import nearest
from minipool.languages.submit.cluster import PlainAd
from minipool.languages.submit.description import from_mapping
from minipool.languages.submit.rules.files import STREAMS
from minipool.languages.submit.vocabulary import NAMES, SET_BY, SIMPLE, command_named

# These also shape an expression or a name that other commands of the job have a share in.
_NOT_EDITABLE = (
    *("max_retries", "success_exit_code", "checkpoint_exit_code", "should_transfer_files"),
    *("accounting_group", "accounting_group_user", "nice_user", "max_idle", "max_materialize"),
    *("getenv", "log", "requirements", "retry_request_memory", "transfer_plugins"),
    *("container_image", "docker_image"),
)
_ATTRIBUTES = {
    command: tuple(row.name for row in rows)
    for command, rows in SET_BY.items()
    if command not in _NOT_EDITABLE
    and not command.startswith("gpus_")  # each is one clause of RequireGPUs
    and "fixed" not in rows[0].properties
}
# Relative to the job's own folder, which is not known here.
_UNCHECKED = (*STREAMS, "transfer_input_files")
_MACRO = re.compile(r"(?<!\$)\$(?!ENV)\w*\((?!DOLLAR\))")


def attributes_for(name: str, text: str, cwd: str, environ: Mapping[str, str]) -> PlainAd:
    """The attributes that `name=text` sets. A value of None removes one."""
    lower = name.lower()
    if name in ("Arguments", "Environment") or lower == "requirements":
        return attribute_edit(name, from_old_syntax(text))
    if lower in NAMES or lower.startswith("request_"):
        return _command(name, text, cwd, environ)
    if "_" in name and name.islower() and name[0] != "+" and (meant := nearest(name, NAMES, 0.8)):
        raise SubmitError(
            f"{name} is not a submit command; did you mean {meant}? For an attribute, write +{name}"
        )
    name = re.sub(r"^(\+|MY\.)", "", name, flags=re.IGNORECASE)
    return attribute_edit(name, from_old_syntax(text))


def attribute_edit(name: str, text: str) -> PlainAd:
    """What setting an attribute to an expression, in the new ClassAd syntax, changes."""
    lower = name.lower()
    try:
        value = to_plain(text)
    except ParseError as error:
        command = command_named(lower)
        if command in _ATTRIBUTES and command != name:
            fix = f"For a value as in a submit file, write {command}=..."
        else:
            fix = f"A string needs quotes: {name}='\"text\"'"
        raise SubmitError(f"{name}: {error}. {fix}") from None
    if lower == "minhosts":
        return {"MinHosts": value, "MaxHosts": value}
    return {name: value, "Arguments": None} if lower == "args" else {name: value}


def _command(name: str, text: str, cwd: str, environ: Mapping[str, str]) -> PlainAd:
    command = name.lower()
    if command in NAMES and command not in _ATTRIBUTES:
        fix = "remove the job and submit it again"
        if command in SIMPLE:
            fix += f", or set the attribute {SIMPLE[command][0]} alone"
        raise SubmitError(f"{command} cannot be edited; {fix}")
    if _MACRO.search(text):
        raise SubmitError(f"{command}: an edit has no macros such as $(Process); write the value")
    commands = {
        "universe": "mpi",
        "executable": "/bin/sh",
        "machine_count": 1,
        "request_gpus": 1,
        "skip_filechecks": command in _UNCHECKED,
        command: text,
    }
    try:
        ad = from_mapping(commands).build(1, cwd=cwd, environ=environ).job(0)
    except SubmitError as error:
        raise SubmitError(str(error).removeprefix("the description: ")) from None
    if command not in _ATTRIBUTES:
        resource = name[len("request_") :]
        return {f"Request{resource}": ad.get(f"Request{resource.lower()}")}
    return {attribute: ad.get(attribute) for attribute in _ATTRIBUTES[command]}
