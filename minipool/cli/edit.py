"""`edit`."""

import re
from collections.abc import Sequence

import click

from minipool.classad import ParseError, Plain, from_old_syntax, to_plain
from minipool.cli.actions import report
from minipool.cli.display import constraint_option, json_option
from minipool.client.pool import Pool
from minipool.errors import MinipoolError

# Submit commands that may stand in for their attributes, as `why` suggests them.
COMMANDS = {
    "request_cpus": "RequestCpus",
    "request_memory": "RequestMemory",
    "request_disk": "RequestDisk",
    "request_gpus": "RequestGPUs",
    "priority": "JobPrio",
    "machine_count": "MinHosts",
    "estimated_runtime": "EstimatedRuntime",
    "checkpoint_platform": "CheckpointPlatformMode",
    "batch_name": "JobBatchName",
    "allowed_execute_duration": "AllowedExecuteDuration",
    "allowed_job_duration": "AllowedJobDuration",
    "job_lease_duration": "JobLeaseDuration",
    "mpi_placement": "MpiPlacement",
    "leave_in_queue": "LeaveJobInQueue",
    "periodic_hold": "PeriodicHold",
    "periodic_release": "PeriodicRelease",
    "periodic_remove": "PeriodicRemove",
    "concurrency_limits": "ConcurrencyLimits",
}
_ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*=(?!=)(.*)", re.DOTALL)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("job", metavar="ID")
@click.argument("changes", nargs=-1, required=True, metavar="NAME=VALUE...")
@constraint_option
@json_option
def edit(job: str, changes: tuple[str, ...], constraint: str | None, as_json: bool) -> None:
    """Change attributes of jobs in the queue.

    Each change is NAME=VALUE or NAME VALUE. NAME is an attribute, with a ClassAd expression for
    its value, or a submit command such as request_memory or priority. A running job's new
    requests count from its next start.

    \b
      minipool edit 12 request_memory=4GB
      minipool edit 12.3 Project '"soil"'
    """
    report(Pool.connect().edit(job, edited_attributes(changes), constraint), "Edited", as_json)


def edited_attributes(changes: Sequence[str]) -> dict[str, Plain]:
    attributes = dict(_attribute(name, text) for name, text in _pairs(list(changes)))
    if "MinHosts" in attributes:
        attributes["MaxHosts"] = attributes["MinHosts"]
    return attributes


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    pairs = []
    while words:
        word = words.pop(0)
        if match := _ASSIGNMENT.fullmatch(word):
            pairs.append((match[1], match[2].strip()))
        elif len(words) > 1 and words[0] == "=":
            pairs.append((word, words[1]))
            del words[:2]
        elif words:
            pairs.append((word, words.pop(0)))
        else:
            raise MinipoolError(f"{word} has no value. Write NAME=VALUE.")
    return pairs


def _attribute(name: str, text: str) -> tuple[str, Plain]:
    if name.lower() in COMMANDS:
        return COMMANDS[name.lower()], _as_submitted(name.lower(), text)
    try:
        return re.sub(r"^(\+|MY\.)", "", name, flags=re.IGNORECASE), to_plain(from_old_syntax(text))
    except ParseError as error:
        raise MinipoolError(f"{name}: {error}. A string needs quotes: {name}='\"text\"'") from None


def _as_submitted(command: str, text: str) -> Plain:
    """The submit language reads the value, so that units and checks are the same."""
    from minipool.submit.description import from_mapping

    universe = "mpi" if command in ("machine_count", "mpi_placement") else "vanilla"
    commands = {"universe": universe, "executable": "/bin/sh", "machine_count": 1, command: text}
    return from_mapping(commands).build(1, cwd="/", environ={}).job(0).get(COMMANDS[command])
