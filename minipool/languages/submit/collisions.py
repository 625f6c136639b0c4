"""Whether two of a job's names lead to one file, so that writing it would destroy something."""

import os
import stat
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from minipool.languages.submit.cluster import PlainAd
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE

WRITTEN = {"Out": "output", "Err": "error", "UserLog": "log"}
READ = {"Cmd": "the executable", "In": "the input", "TransferInput": "in transfer_input_files"}
ATTRIBUTES = (*WRITTEN, *READ, "Iwd", "MinHosts", "OutputMode", "TransferOut", "TransferErr")
DEVICES = ("/dev/null", "/dev/std", "/dev/tty", "/dev/fd/")


class Collision(NamedTuple):
    command: str
    cause: str


def find_collision(job: PlainAd, submit_file: str = "") -> Collision | None:
    """The first of output, error and log that names a file which the job has another use for."""
    uses = {_identity(submit_file): "the submit file"} if submit_file else {}
    for attribute, use in READ.items():
        uses |= {_identity(path): use for path in _paths(job, attribute) if os.path.isfile(path)}
    for attribute, command in reversed(WRITTEN.items()):
        for path in _paths(job, attribute):
            if (file := _identity(path)) and (other := uses.get(file)):
                harm = "damaged" if attribute == "UserLog" else "emptied"
                cause = f"{path} is also {other}, and would be {harm}; name another file"
                return Collision(command, cause)
        if attribute == "UserLog" and job.get("OutputMode") != "append":
            uses |= {_identity(path): "the log" for path in _paths(job, attribute)}
    return None


def streams_are_aliases(job: PlainAd) -> bool:
    """Whether output and error are one file under two names."""
    if job.get("Out") == job.get("Err"):
        return False
    out, err = ([_identity(path) for path in _paths(job, name)] for name in ("Out", "Err"))
    return out == err and any(out)


def _paths(job: PlainAd, attribute: str) -> Iterator[str]:
    """The paths in an attribute, for each node of a gang, but for those that hold `$$()`."""
    value, nodes = job.get(attribute), job.get("MinHosts")
    if not isinstance(value, str) or value == NULL_FILE:
        return
    if attribute in WRITTEN and job.get(f"Transfer{attribute}") is False:
        return  # it is a file on the job's own machine
    for name in map(str.strip, value.split(",")) if attribute == "TransferInput" else [value]:
        path = os.path.join(job["Iwd"], name)
        if name and "$$(" not in path:
            count = nodes if NODE_PLACEHOLDER in path and isinstance(nodes, int) else 1
            yield from (path.replace(NODE_PLACEHOLDER, str(node)) for node in range(count))


def _identity(path: str) -> Hashable:
    """A key that all names of a file share, even of one not yet made. None for a device or FIFO."""
    if path.startswith(DEVICES):
        return None
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
