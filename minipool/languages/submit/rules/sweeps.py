"""Keeps apart the jobs of a sweep that would otherwise resume from one another's state files."""

import os
import re

from minipool.languages.submit.columns import Column, Values, entries
from minipool.languages.submit.rules.draft import Draft
from minipool.protocol import attributes
from minipool.protocol.codes import Universe

_WORD = re.compile(r"[^\s'\"=<>|;&(),]+")


def separate_folders(draft: Draft) -> None:
    """Gives each job a sandbox, unless the command shows that it needs the real folder."""
    if draft.count == 1 or not _share_unnamed_state(draft) or _names_a_file_here(draft):
        return
    draft.set("WantSandbox", True)
    cause = "each job gets a sandbox, so that none resumes from another's files"
    fix = "set should_transfer_files = YES, or NO if they need this folder and use different names"
    draft.commands.notes.warn(f"{cause}; {fix}")


def _share_unnamed_state(draft: Draft) -> bool:
    """Whether the jobs would run in one folder, and keep checkpoints there in unlisted files."""
    others = (*attributes.names("sandbox"), "TransferCheckpoint")
    return (
        (draft["JobUniverse"], draft["ShouldTransferFiles"]) == (Universe.VANILLA, "IF_NEEDED")
        and type(draft["Iwd"]) is not Column
        and not any(map(draft.has, others))
        and bool(
            draft.has("SuccessCheckpointExitCode")
            or "ON_EXIT_OR_EVICT" in entries(draft["WhenToTransferOutput"])
        )
    )


def _names_a_file_here(draft: Draft) -> bool:
    """Whether the first job's arguments name, by a relative path, what a sandbox would lack."""
    words = _WORD.findall(str(_first(draft["Arguments"]) or _first(draft["Args"]) or ""))
    tops = {word.removeprefix("./").partition("/")[0] for word in words} - {"", "."}
    return any(os.path.exists(f"{draft['Iwd']}/{top}") for top in tops)


def _first(values: Values) -> object:
    return values[0] if type(values) is Column else values
