"""Keeps apart the jobs of a sweep that would otherwise resume from one another's state files."""

import os
import re

from minipool.languages.submit.columns import Column, Values, entries
from minipool.languages.submit.rules.draft import Draft
from minipool.protocol import attributes
from minipool.protocol.codes import Universe

_WORD = re.compile(r"[^\s'\"=<>|;&(),]+")
_SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".pl", ".m", ".rb", ".js", ".jar", ".lua")


def separate_folders(draft: Draft) -> None:
    """Gives each job a sandbox, unless the command shows that it needs the real folder."""
    if draft.count == 1 or not _share_unnamed_state(draft) or _runs_a_script_here(draft):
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


def _runs_a_script_here(draft: Draft) -> bool:
    """Whether the first job's arguments name a program by a relative path, which a sandbox lacks.

    Other files prove nothing: an earlier sweep may have left them.
    """
    words = _WORD.findall(str(_first(draft["Arguments"]) or _first(draft["Args"]) or ""))
    paths = filter(os.path.isfile, (f"{draft['Iwd']}/{word}" for word in words if word[0] != "/"))
    return any(path.lower().endswith(_SCRIPTS) or os.access(path, os.X_OK) for path in paths)


def _first(values: Values) -> object:
    return values[0] if type(values) is Column else values
