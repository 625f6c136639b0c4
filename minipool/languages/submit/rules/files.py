"""A job's folder, its standard streams and log, and how its files travel."""

import re

from minipool.errors import SubmitError
from minipool.languages.submit.columns import Column, Values, entries
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import attribute_of
from minipool.protocol.job_ad.plan import tidy
from minipool.wording import excerpt

STREAMS = ("input", "output", "error")

_REMAP_GAP = re.compile(r"(?<!\\);")


def full_path(folder: str, path: str) -> str:
    """`path` as seen from `folder`."""
    return tidy(path if path.startswith("/") else f"{folder}/{path}")


def set_paths(draft: Draft) -> None:
    commands = draft.commands
    iwd = commands.convert("initialdir", lambda text: full_path(draft.cwd, text + "/")[:-1] or "/")
    draft.set("Iwd", iwd)
    for command in STREAMS:
        draft.set(attribute_of(command), or_none(commands.text(command)))
    if "log" in commands:
        draft.set("UserLog", _full_paths(draft, draft["Iwd"], commands.text("log")))


def or_none(texts: Values) -> Values:
    """The texts, with None for the empty ones."""
    if type(texts) is not Column:
        return texts or None
    return texts if all(texts) else Column([text or None for text in texts])


def set_transfer(draft: Draft) -> None:
    commands = draft.commands
    if "when_to_transfer_output" in commands:
        when = commands.text("when_to_transfer_output")
        commands.each("when_to_transfer_output", _check_allowed, draft["ShouldTransferFiles"], when)
    if "NO" in entries(draft["ShouldTransferFiles"]):
        for command in ("transfer_input_files", "transfer_output_files"):
            files = draft[attribute_of(command)]
            commands.each(command, _check_allowed, draft["ShouldTransferFiles"], files)
    draft.set("WantFTOnCheckpoint", commands.convert("checkpoint_exit_code", bool))
    if "transfer_output_remaps" in commands:
        commands.each("transfer_output_remaps", _check_remaps, draft["TransferOutputRemaps"])


def _full_paths(draft: Draft, folders: Values, paths: Values) -> Values:
    if type(folders) is not Column and type(paths) is Column:
        return Column([full_path(folders, path) if path else None for path in paths])
    return draft.commands.each("log", lambda f, p: full_path(f, p) if p else None, folders, paths)


def _check_allowed(mode: str, asked: str | None) -> None:
    if asked and mode == "NO":
        raise SubmitError("contradicts should_transfer_files = NO; remove one of the two")


def _check_remaps(remaps: str | None) -> None:
    for remap in _REMAP_GAP.split(remaps or ""):
        name, _, target = remap.partition("=")
        if remap.strip() and not (name.strip() and target.strip()):
            raise SubmitError(f'{excerpt(remap.strip())} is not a remap; write "a = b; c = d"')
