"""Describes jobs by a command line together with submit commands, once or for each of some items.

The commands go through the submit language. The command line and the items never do, so no macro
reads them.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from minipool.errors import SubmitError
from minipool.languages.spelling import nearest
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.columns import Column, RowError, Values, each, entries
from minipool.languages.submit.command import check_words, find_command, joined_words
from minipool.languages.submit.description import from_mapping
from minipool.languages.submit.file_sizes import add_sizes
from minipool.languages.submit.limits import MAX_EXPANDED_CHARACTERS, check_job_count
from minipool.languages.submit.rules.container import IMAGE_COMMANDS
from minipool.languages.submit.shell_script import ITEM, ITEM_VARIABLE, script_position, scripts
from minipool.languages.submit.vocabulary import NAMES, command_named, macro_name
from minipool.protocol.job_ad.advice import in_flags
from minipool.protocol.job_ad.arguments import join_arguments
from minipool.wording import excerpt

if TYPE_CHECKING:
    from minipool.languages.config import Config

_PLAIN_ITEM = re.compile(r"[\w@%+=:./-]+")
_PLAIN_PATH = re.compile(r"[^\s$\"',;\\]+( +[^\s$\"',;\\]+)*")
_PATH_COMMANDS = ("input", "output", "error", "log", "initialdir", "transfer_input_files")


def sweep_words(argv: Sequence[str], items: Sequence[str] | None) -> list[Values]:
    """The words of the command line. One that holds `{}` is a column, of one for each item."""
    if items is None:
        return list(argv)
    check_job_count(len(items))
    size = sum(map(len, items)) * sum(word.count(ITEM) for word in argv)
    if size + len(items) * sum(map(len, argv)) > MAX_EXPANDED_CHARACTERS:
        raise SubmitError("these command lines add up to more than the limit of one submit")
    script = script_position(argv)
    return [
        word
        if ITEM not in word
        else Column(scripts(word, items) if position == script else _filled(word, items))
        for position, word in enumerate(argv)
    ]


def sweep_cluster(
    words: Sequence[Values],
    items: Sequence[str] | None,
    commands: Mapping[str, object],
    cluster_id: int,
    *,
    cwd: str,
    environ: Mapping[str, str],
    config: "Config | None",
) -> Cluster:
    """The jobs that run the `words` of `sweep_words` in `cwd` with `environ`, under `commands`."""
    check_words([cwd, *(text for word in words for text in entries(word)), *(items or ())])
    waits, warnings = waits_for_others(commands), []

    def find(name: str) -> str:
        if name and any(map(commands.get, IMAGE_COMMANDS)):
            return name  # the image has it
        path = os.path.join(cwd, name.removeprefix("./"))
        if not waits or "/" not in name or os.path.lexists(path):
            return find_command(name, cwd, environ)
        warnings.append(f"there is no {path} yet; a job that it waits for must make it")
        return path

    try:
        program = each(find, words[0] if words else "")
    except RowError as error:
        raise SubmitError(error.cause) from None
    described = {"getenv": True, **commands, "executable": "/bin/sh", "transfer_executable": False}
    if items is not None and _refer_to_items(described, items):
        description = from_mapping(described, itemdata=items)
    else:
        description = from_mapping(described, 1 if items is None else len(items))
    try:
        cluster = description.build(cluster_id, cwd=cwd, environ=environ, config=config)
    except SubmitError as error:
        raise SubmitError(_for_flags(str(error))) from None
    cluster.warnings = [*map(_for_flags, cluster.warnings), *warnings[:1]]
    cluster.set("Cmd", program)
    for name in ("ExecutableSize", "ImageSize"):  # so far, those of the stand-in
        if f"my.{name.lower()}" not in (macro_name(command).lower() for command in commands):
            cluster.set(name, None)
    add_sizes(cluster)
    cluster.set("Arguments", joined_words(words[1:]))
    if items is not None:
        _export_items(cluster, items)
    return cluster


def named_commands(commands: Mapping[str, object]) -> dict[str, object]:
    """Each command under its first name. Refuses those that are unknown, or give the program."""
    named = {}
    for name, value in commands.items():
        command = command_named(macro_name(name).lower())
        if command is None:
            meant = nearest(name.lower(), NAMES, 0.7)
            fix = f"did you mean {meant}?" if meant else f"for an attribute, write +{name}"
            raise SubmitError(f"{excerpt(name)} is not a submit command; {fix}")
        if command in ("executable", "arguments", "shell", "transfer_executable"):
            raise SubmitError(f"{name} cannot be set, since the command line says what to run")
        named[command if command in NAMES else name] = value
    return named


def waits_for_others(commands: Mapping[str, object]) -> bool:
    return bool(commands.get("after") or commands.get("after_any"))


def _filled(word: str, items: Sequence[str]) -> list[str]:
    pieces = word.split(ITEM)
    return [item.join(pieces) for item in items]


def _refer_to_items(commands: dict[str, object], items: Sequence[str]) -> bool:
    """Has each `{}` in a command stand for the item. Returns whether there was one."""
    filled = [name for name, value in commands.items() if ITEM in str(value)]
    for name in filled:
        plain = _PLAIN_PATH if name in _PATH_COMMANDS else _PLAIN_ITEM
        if (item := next((item for item in items if not plain.fullmatch(item)), None)) is not None:
            raise SubmitError(
                f"{name} would not take the item {excerpt(item)} as it is; "
                f"write $(Process) there in place of {ITEM}"
            )
        commands[name] = str(commands[name]).replace(ITEM, "$(Item)")
    return bool(filled)


def _export_items(cluster: Cluster, items: Sequence[str]) -> None:
    own = [join_arguments([f"{ITEM_VARIABLE}={item}"]) for item in items]
    if others := cluster.columns.get("Environment"):
        own = [f"{first or ''} {last}" for first, last in zip(others, own, strict=True)]
    else:
        cluster.set("InheritedEnvironment", cluster.ad["Environment"])
    cluster.set("Environment", Column(own))


def _for_flags(message: str) -> str:
    return in_flags(message.removeprefix("the description: "))
