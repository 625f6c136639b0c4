"""What a job's ad says about its files: what moves, and what it is called where. No I/O."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, NamedTuple

from minipool.protocol import attributes
from minipool.protocol.codes import GANG_UNIVERSES, NULL_FILE
from minipool.protocol.job_ad.elsewhere import SANDBOX_COMMAND
from minipool.protocol.job_ad.urls import file_name, is_url, last_name

if TYPE_CHECKING:  # `submit` uses this module, and starts faster without the typed messages
    from minipool.protocol.execution import Exit
    from minipool.protocol.job_ad.arguments import Attributes
    from minipool.protocol.message import Ad

STDOUT = "_condor_stdout"
STDERR = "_condor_stderr"

ATTRIBUTES = attributes.names("transfer")
_MAY_HOLD_URLS = (
    "Cmd",
    "GuestCmds",
    "In",
    "TransferInput",
    "TransferOutputRemaps",
    "OutputDestination",
)
_NEEDLESS = re.compile(r"/(?:\.?/)+")
_REMAP = re.compile(r"((?:\\.|[^=;])*)=((?:\\.|[^;])*)")


class SandboxLayout(NamedTuple):
    """Paths to join to the sandbox: a bare name is in it, and an absolute path is the node's own.

    Open `stdout` and `stderr` for appending. They are equal when Out and Err are one file.
    """

    executable: str
    stdin: str
    stdout: str
    stderr: str


class Item(NamedTuple):
    """A file or folder to send. A folder with no `name` stands for its contents."""

    path: str
    name: str
    executable: bool = False


def layout(ad: Ad) -> SandboxLayout:
    return SandboxLayout(executable_name(ad), _stdin_name(ad), *_stream_names(ad))


def executable_name(ad: Ad) -> str:
    command: str = ad["Cmd"]
    return last_name(command) if moves(ad, "Executable") else command


def _stdin_name(ad: Ad) -> str:
    path = _standard_file(ad, "In")
    return last_name(path) if path != NULL_FILE and moves(ad, "In") else path


def _stream_names(ad: Ad) -> tuple[str, str]:
    out, err = _standard_file(ad, "Out"), _standard_file(ad, "Err")
    stdout = STDOUT if out != NULL_FILE and moves(ad, "Out") else out
    stderr = STDERR if err != NULL_FILE and moves(ad, "Err") else err
    return stdout, stdout if out == err else stderr


def inputs(ad: Ad) -> list[Item]:
    """Everything that goes into the sandbox, by its path on the head or its URL."""
    items = [
        Item(in_iwd(ad, entry), arrival_name(ad, entry))
        for entry in listed(ad, "TransferInput") or ()
    ]
    if not (stdin := _stdin_name(ad)).startswith("/"):
        items.append(Item(in_iwd(ad, ad["In"]), stdin))
    if moves(ad, "Executable"):
        items.append(Item(in_iwd(ad, ad["Cmd"]), executable_name(ad), executable=True))
    for path in listed(ad, "GuestCmds") or ():  # of the other nodes that share the sandbox
        items.append(Item(in_iwd(ad, path), last_name(path), executable=True))
    return items


def sent_inputs(ad: Ad) -> list[Item]:
    """The inputs that come from the submit side. The node fetches the others."""
    return [item for item in inputs(ad) if not is_url(item.path)]


def has_urls(ad: Ad) -> bool:
    """Whether any of the job's files may come from a URL, or go to one."""
    return any("://" in str(ad.get(name)) for name in _MAY_HOLD_URLS)


def streams(ad: Ad) -> dict[str, str]:
    """The sandbox's files of standard output that come back, and their paths there."""
    pairs = zip(_stream_names(ad), ("Out", "Err"), strict=True)
    return {name: _standard_file(ad, key) for name, key in pairs if name in (STDOUT, STDERR)}


def streamed(ad: Ad) -> list[str]:
    """Those of `streams` that are sent while the job runs."""
    keys = enumerate(("StreamOut", "StreamErr"))
    wanted = [_stream_names(ad)[index] for index, key in keys if ad.get(key) is True]
    return [name for name in (STDOUT, STDERR) if name in wanted]


def appends(ad: Ad) -> bool:
    """Whether Out and Err are only ever added to."""
    return ad.get("OutputMode") == "append"


def appended(ad: Ad, restored: bool) -> list[str]:
    """Those of `streams` that are appended on the submit side, rather than sent whole."""
    return list(streams(ad)) if restored or is_gang(ad) or appends(ad) else streamed(ad)


def moves(ad: Ad, what: str) -> bool:
    """`what` is Executable, In, Out or Err."""
    return ad.get(f"Transfer{what}") is not False


def is_gang(ad: Ad) -> bool:
    return ad.get("JobUniverse") in GANG_UNIVERSES


def wants_outputs(ad: Attributes, exit: Exit) -> bool:
    """Whether output files come back after this exit. Takes the job's whole ad."""
    if _when(ad) != "ON_SUCCESS":
        return True
    return exit.failure is None and exit.code == ad.get("JobSuccessExitCode", 0)


def saves_on_eviction(ad: Attributes) -> bool:
    """Whether an evicted sandbox is stored as a checkpoint. Takes the job's whole ad."""
    return _when(ad) == "ON_EXIT_OR_EVICT"


def listed(ad: Ad, attribute: str) -> list[str] | None:
    """The entries of a list of files. None, unlike an empty list, asks for the default."""
    value = ad.get(attribute)
    if not isinstance(value, str):
        return None
    return [entry for part in value.split(",") if (entry := part.strip())]


def arrival_name(ad: Ad, entry: str) -> str:
    """What an entry of TransferInput or TransferOutput is called at the other end."""
    if is_url(entry):
        return file_name(entry)
    path = posixpath.normpath(entry)
    if preserves_paths(ad):
        if not is_inside(path):  # as with rsync, "/./" marks where the part to keep begins
            path = posixpath.normpath(entry.partition("/./")[2] or entry)
        if is_inside(path):
            return path
    name = posixpath.basename(path)
    return "" if entry.endswith("/") or name in (".", "..") else name


def has_nested_output(ad: Ad) -> bool:
    """Whether, with no TransferOutput, new and changed files inside folders come back too."""
    nested = ad.get("TransferNestedOutput")
    return nested if isinstance(nested, bool) else expects_to_run_in_place(ad)


def expects_to_run_in_place(ad: Ad) -> bool:
    """Whether the job has asked for no transfers, and so was written for its own folder."""
    mode = ad.get("SUBMIT_ShouldTransferFiles") or ad.get("ShouldTransferFiles")
    asked = lists_inputs(ad) or ad.get("TransferOutputRemaps") or "TransferOutput" in ad
    return str(mode).upper() == "IF_NEEDED" and not (asked or ad.get("OutputDestination"))


def lists_inputs(ad: Attributes) -> bool:
    """Whether it asks for input files. An image file alone is copied only where it must be."""
    inputs = ad.get("SUBMIT_TransferInput") or ad.get("TransferInput")
    is_image = inputs == ad.get("ContainerImageFullPath") and "://" not in str(inputs)
    return bool(inputs) and not is_image


def copies_folder(ad: Ad) -> bool:
    """Whether the sandbox stands in for the whole of Iwd, as it does for `minipool run`."""
    return SANDBOX_COMMAND in ad


def excluded(ad: Ad) -> list[str]:
    """Patterns for what such a copy leaves out."""
    patterns = ad.get("TransferExclude")
    return [str(pattern) for pattern in patterns] if isinstance(patterns, list) else []


def is_spooled(ad: Ad) -> bool:
    """Whether it was submitted from another host, so that its Iwd is an area on the head."""
    return "SUBMIT_Area" in ad


def preserves_paths(ad: Ad) -> bool:
    return ad.get("PreserveRelativePaths") is True


def remaps(ad: Ad) -> dict[str, str]:
    """TransferOutputRemaps, which is "name = path; ..." with a backslash before a true = or ;."""
    text = ad.get("TransferOutputRemaps")
    found = {}
    for pair in _REMAP.findall(text if isinstance(text, str) else ""):
        name, path = (re.sub(r"\\([=;])", r"\1", side.strip()) for side in pair)
        if name and path:
            found[posixpath.normpath(name)] = path
    return found


def remaps_by_arrival(ad: Ad) -> dict[str, str]:
    """The remaps, also by the names that outputs arrive under: one for "a/b" serves for "b"."""
    found = remaps(ad)
    for entry in listed(ad, "TransferOutput") or ():
        if path := found.get(posixpath.normpath(entry)):
            found.setdefault(arrival_name(ad, entry), path)
    return found


def remapped(name: str, path: str) -> str:
    """An output's name after the remaps, in which a trailing slash means into that folder."""
    return path + posixpath.basename(name) if path.endswith("/") else path


def is_uploaded(ad: Ad, path: str) -> bool:
    """Whether a remap to `path` leads to a URL. With OutputDestination, paths are below that."""
    return is_url(path) or (bool(ad.get("OutputDestination")) and path != NULL_FILE)


def in_iwd(ad: Ad, path: str) -> str:
    """A path that the job names, as seen on the head."""
    is_whole = path.startswith("/") or is_url(path)
    return path if is_whole else f"{ad['Iwd'].removesuffix('/')}/{path}"


def tidy(path: str) -> str:
    """A path without `./` and `//`. `..` stays, because what precedes it may be a link."""
    return _NEEDLESS.sub("/", path) if "//" in path or "/./" in path else path


def with_parents(name: str) -> list[str]:
    """The name, then each folder that it is in."""
    names = [name]
    while name := name.rpartition("/")[0]:
        names.append(name)
    return names


def is_inside(name: str) -> bool:
    """Whether `name`, joined to a directory, is something below it."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def _standard_file(ad: Ad, attribute: str) -> str:
    path = ad.get(attribute)
    if not (isinstance(path, str) and path):
        return NULL_FILE
    return path if is_url(path) else tidy(in_iwd(ad, path))  # so that ./x and x are one file


def _when(ad: Attributes) -> str:
    return str(ad.get("WhenToTransferOutput", "ON_EXIT")).upper()
