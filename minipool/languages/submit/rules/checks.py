"""Looks at the file system for what would make a job fail later. It writes nothing.

Each distinct path is looked at once. A path that holds `$$(...)` is not known until the job is
matched, so it is passed over.
"""

import filecmp
import os
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

from minipool import version
from minipool.errors import SubmitError
from minipool.languages.submit import values
from minipool.languages.submit.cluster import AWAITED
from minipool.languages.submit.collisions import DEVICES, WRITTEN
from minipool.languages.submit.columns import Column, RowError, Values, each, entries, rows
from minipool.languages.submit.programs import MPI_SCRIPTS, check_program, find_on_path
from minipool.languages.submit.rules.collisions import check_collisions
from minipool.languages.submit.rules.container import in_image
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.rules.files import full_path
from minipool.languages.submit.rules.sweeps import separate_folders
from minipool.protocol import attributes, codes
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Universe
from minipool.protocol.job_ad import plan
from minipool.protocol.job_ad.urls import last_name

JOBS_COMPARED = 1000  # for warnings of files that are written twice

_NO_PROGRAM_TO_CHECK = (Universe.GRID, Universe.JAVA, Universe.VM)
_MPI_SCRIPT_FOLDER = os.path.join(os.path.dirname(version.__file__), "mpi", "scripts")
_NAME_HINTS = {
    " ": "in a list, commas separate the names",
    "*": "wildcards work only in `queue ... matching`",
    '"': "file names take no quotes, even with spaces",
    "~": "for your home folder, write $ENV(HOME)",
    "$": "for a variable, write $ENV(NAME)",
}
_SHELL_MARKS = ('"', "~", "$")
_SENT_BY_DEFAULT = {"Cmd": "TransferExecutable", "In": "TransferIn"}
_KEEP_PATHS = {"PreserveRelativePaths": True}


def check_files(draft: Draft) -> None:
    commands = draft.commands
    separate_folders(draft)
    check_collisions(draft)
    if not are_wanted(draft):
        return
    iwd, is_first = draft["Iwd"], not _waits(draft)
    if is_first:
        _checked(draft, "initialdir", _check_folder, iwd)
    if "executable" in commands and draft["JobUniverse"] not in _NO_PROGRAM_TO_CHECK:
        _check_executables(draft)
    if is_first and "input" in commands and draft["TransferIn"] is not False:
        _checked(draft, "input", _check_input, iwd, draft["In"])
    if is_first and "container_image" in commands:
        _checked(draft, "container_image", _check_input, iwd, draft["ContainerImageFullPath"])
    lists = [each for each in ("transfer_input_files", "transfer_plugins") if each in commands]
    if is_first and lists:
        _check_input_lists(draft, lists[0])
    for attribute, command in WRITTEN.items():
        # A stream that is not transferred is a file on the job's own machine.
        if command in commands and draft[f"Transfer{attribute}"] is not False:
            _check_outputs(draft, command, draft[attribute])
            if command != "log" and draft["OutputMode"] != "append":
                _warn_if_shared(draft, command, draft[attribute])


def are_wanted(draft: Draft) -> bool:
    return draft.commands.convert("skip_filechecks", values.boolean) is not True


def _waits(draft: Draft) -> bool:
    """Whether other jobs run first, which may make its files."""
    return any(draft[name] for name in AWAITED)


def _checked(draft: Draft, command: str, check: Callable[..., Any], *arguments: Values) -> Values:
    try:
        return each(check, *arguments)
    except RowError as error:
        draft.commands.refuse(command, error.cause, error.proc)
        return None


def _checkable(folder: str, path: str | None) -> str | None:
    """The full path that is worth looking at; for a gang, node 0's."""
    if not path or path == NULL_FILE or "://" in path:
        return None
    full = full_path(folder, path)
    return None if "$$(" in full else full.replace(NODE_PLACEHOLDER, "0")


def _sandboxed(draft: Draft) -> Values:
    """Whether each job runs in a sandbox on any node."""

    def sandboxed(universe: int, mode: str, *asked: bool) -> bool:
        if universe in codes.SUBMIT_SIDE_UNIVERSES or mode == "NO":
            return False
        return mode == "YES" or any(asked)

    asked = map(draft.has, attributes.names("sandbox"))
    return each(sandboxed, draft["JobUniverse"], draft["ShouldTransferFiles"], *asked)


def _no_folder(folder: str) -> SubmitError:
    hints = (_NAME_HINTS[mark] for mark in _SHELL_MARKS if f"/{mark}" in folder)
    return SubmitError(f"there is no folder {folder}; {next(hints, 'create it first')}")


def _check_folder(path: str) -> None:
    folder = _checkable("", path)
    if folder and not os.path.isdir(folder):
        raise _no_folder(folder)
    if folder and not os.access(folder, os.X_OK):
        raise SubmitError(f"you may not enter the folder {folder}")


def _check_executables(draft: Draft) -> None:
    def checked(
        path: str | None, copied: bool, sandboxed: bool, iwd: str, inside: bool, name: str
    ) -> str | None:
        full = _checkable(iwd, path)
        if path is None or full is None or (inside and not copied):
            return None
        if os.path.exists(full):
            check_program(full, copied=copied and sandboxed)
            return None
        is_bare = "/" not in name and name not in MPI_SCRIPTS
        if inside and is_bare and "transfer_executable" not in draft.commands:
            return None  # a dry run; a real submit leaves the program to the image
        return _fallback_executable(draft, path, full, copied)

    # Only an executable that is not copied can be relative to each job's own folder.
    iwd = draft.cwd if draft["TransferExecutable"] is True else draft["Iwd"]
    job = (draft["Cmd"], draft["TransferExecutable"], _sandboxed(draft), iwd, in_image(draft))
    names = draft.commands.text("executable")
    draft.set("Cmd", _checked(draft, "executable", checked, *job, names))


def _fallback_executable(draft: Draft, path: str, full: str, copied: bool) -> str | None:
    """What to run in place of an executable that is missing; None keeps its name."""
    commands, name = draft.commands, os.path.basename(path)
    if name in MPI_SCRIPTS:
        commands.warn("executable", f"there is no {full}, so minipool's own {name} runs instead")
        return None if commands.notes.dry_run else os.path.join(_MPI_SCRIPT_FOLDER, name)
    found = find_on_path(name, draft.environ.get("PATH", os.defpath), draft.cwd)
    if copied and not found and _waits(draft):
        commands.warn("executable", f"there is no {full} yet; a job that it waits for must make it")
        return None
    if copied:
        fix = f"for the one on your PATH, write {found}" if found else "check its path"
        raise SubmitError(f"there is no file {full}; {_NAME_HINTS['~'] if '/~' in full else fix}")
    inputs = ",".join(filter(None, entries(draft["TransferInput"]))).split(",")
    if path.removeprefix("./") in map(last_name, inputs):
        return None
    if found and name == path:
        return None if commands.notes.dry_run else found
    commands.warn("executable", f"there is no {full} here; the job's machine must have it")
    return None


def _check_input(iwd: str, name: str | None) -> None:
    path = _checkable(iwd, name)
    if path and not os.access(path, os.R_OK):
        problem = "you may not read" if os.path.exists(path) else "there is no file"
        hints = [hint for mark, hint in _NAME_HINTS.items() if mark in (name or "")]
        raise SubmitError("; ".join([f"{problem} {path}", *hints]))


def _warn_if_shared(draft: Draft, command: str, names: Values) -> None:
    count = draft.count
    if count == 1 or (type(names) is Column and len(set(names)) == count):
        return
    writers: dict[str, int] = {}
    jobs = islice(rows(draft["Iwd"], names, draft["JobUniverse"]), min(count, JOBS_COMPARED))
    for proc, (iwd, name, universe) in enumerate(jobs):
        path = None if universe in codes.GANG_UNIVERSES else _checkable(iwd, name)
        if not path or path.startswith(DEVICES):  # writers may share a device
            continue
        if (first := writers.setdefault(path, proc)) != proc:
            cause = f"jobs {first} and {proc} both write {path}, and will overwrite each other"
            draft.commands.warn(command, f"{cause}; put $(Process) in the name")
            return


def _check_input_lists(draft: Draft, command: str) -> None:
    check_once = cache(_check_input)

    def check(iwd: str, names: str | None, keeps_paths: bool | None, *own: str | None) -> None:
        arrivals = {path.rpartition("/")[2]: path for path in own if path}
        for name in (names or "").split(","):
            check_once(iwd, name := name.strip())
            arrives = (
                plan.arrival_name(_KEEP_PATHS, name) if keeps_paths else name.rpartition("/")[2]
            )
            if (other := arrivals.setdefault(arrives, name)) != name:
                _check_alike(iwd, other, name)

    # A name that differs from job to job is left to the transfer, which holds the job.
    own = [name for name, flag in _SENT_BY_DEFAULT.items() if draft[flag] is not False]
    fixed = [draft[name] for name in own if type(draft[name]) is not Column]
    lists = (draft["Iwd"], draft["TransferInput"], draft["PreserveRelativePaths"])
    _checked(draft, command, check, *lists, *fixed)


def _check_alike(iwd: str, first: str, second: str) -> None:
    """Refuse two different files that would arrive under one name. Folders merge."""
    paths = [path for name in (first, second) if (path := _checkable(iwd, name))]
    if sum(map(os.path.isfile, paths)) == 2 and not _are_alike(*paths):
        cause = f"{first} and {second} both arrive as {os.path.basename(second)}"
        raise SubmitError(f"{cause}; rename one, or set preserve_relative_paths = true")


def _are_alike(first: str, second: str) -> bool:
    return os.path.samefile(first, second) or filecmp.cmp(first, second, shallow=False)


def _check_outputs(draft: Draft, command: str, paths: Values) -> None:
    """Check that the files can be written. Of many jobs' files, one in each folder is tried."""
    iwd = draft["Iwd"]
    if type(paths) is not Column or type(iwd) is Column:
        _checked(draft, command, _check_output, iwd, paths)
        return
    samples = paths[:1]
    if not all(paths) or "/" in "".join(paths):
        samples = list({path.rpartition("/")[0]: path for path in paths if path}.values())
    for path in samples:
        if draft.commands.notes.full and draft.commands.notes.dry_run:
            break
        _checked(draft, command, _check_output, iwd, path)


def _check_output(iwd: str, name: str | None) -> None:
    path = _checkable(iwd, name)
    if path is None:
        return
    if os.path.isdir(path) or path.endswith(("/", "/.", "/..")):
        raise SubmitError(f"{path} is a folder; name a file")
    if not os.path.exists(path):
        _check_new_file(os.path.dirname(path))
    elif not os.access(path, os.W_OK):
        raise SubmitError(f"you may not write to {path}")


def _check_new_file(folder: str) -> None:
    """Check that a file can be made in `folder`.

    A missing folder is made with the file, unless its name is one that a shell would change.
    """
    above = folder
    while not os.path.lexists(above):
        above, name = os.path.split(above)
        if name.startswith(_SHELL_MARKS):
            raise _no_folder(folder)
    if not os.path.isdir(above):
        raise SubmitError(f"{above} is not a folder")
    if not os.access(above, os.W_OK | os.X_OK):
        raise SubmitError(f"you may not write in the folder {above}")
