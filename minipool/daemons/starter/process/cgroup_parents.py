"""Finds the control group under which jobs' groups can be made, for each controller.

Under version 1 that is the starter's own. Version 2 lets a group hand controllers down only while
it has no processes, so those of the starter's group first move to a child, `minipool-daemons`.
Later starters are born there, and take the group above.
"""

import contextlib
import errno
import os
from typing import NamedTuple

from minipool.system.cgroup_mounts import own_groups
from minipool.system.files import read_if_any

DAEMONS = "minipool-daemons"
DAEMONS_WEIGHT = 1000  # that of ten CPUs, so that a full node does not starve its daemons
TOP = "minipool"  # for root, when its own group is systemd's to manage
MOVE_ROUNDS = 20


class Folder(NamedTuple):
    """A control group in one hierarchy."""

    path: str
    version: int

    def write(self, name: str, value: object) -> None:
        """Raises an OSError that names the file."""
        try:
            with open(f"{self.path}/{name}", "r+b", buffering=0) as file:
                file.write(str(value).encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"{self.path}/{name}") from None

    def words(self, name: str) -> list[str]:
        return read_if_any(f"{self.path}/{name}").split()

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.path}/{name}")

    def child(self, name: str) -> "Folder":
        return Folder(f"{self.path}/{name}", self.version)

    def made(self) -> "Folder":
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.path)
        return self


def find_parent(controller: str) -> Folder:
    """Where that controller's groups go. It changes nothing. Raises OSError."""
    groups = [group for group in own_groups(controller) if group.is_visible]
    if not groups:
        raise OSError(errno.ENOENT, "no cgroup file system is mounted")
    version, paths, _ = min(groups)
    top, own = Folder(paths[0], version), Folder(paths[-1], version)
    if version == 1 or own == top:
        return own
    above = Folder(paths[-2], version)
    if own.path.endswith(f"/{DAEMONS}") or (_is_ours(above) and not above.words("cgroup.procs")):
        return above
    # Root could also split a group such as sshd's, which systemd could then not restart.
    return top.child(TOP) if os.geteuid() == 0 and not _is_ours(own) else own


def prepare_parent(controller: str) -> Folder:
    """The same, made ready to give its children that controller. Raises OSError."""
    parent = find_parent(controller)
    if parent.version == 1:
        return parent
    if parent.path.endswith(f"/{TOP}"):
        _hand_down(Folder(os.path.dirname(parent.path), 2), controller)
    _hand_down(parent.made(), controller)
    if controller == "cpu" and parent.has(DAEMONS):
        parent.child(DAEMONS).write("cpu.weight", DAEMONS_WEIGHT)
    return parent


def _is_ours(group: Folder) -> bool:
    """Whether it is the shipped unit's, or marked as delegated, which systemd does since 251."""
    name = os.path.basename(group.path)
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            # A user's own systemd is delegated too, and manages what is below it.
            return os.getxattr(group.path, mark) == b"1" and not name.startswith("user@")
    return name.startswith("minipool") and name.endswith((".service", ".scope"))


def _hand_down(group: Folder, controller: str) -> None:
    if controller in group.words("cgroup.subtree_control"):
        return
    if controller not in group.words("cgroup.controllers"):
        raise OSError(errno.ENOENT, f"the {controller} controller is not delegated to the pool")
    if group.has("cgroup.type"):  # the root lacks that, and may keep its processes
        _vacate(group)
    group.write("cgroup.subtree_control", f"+{controller}")


def _vacate(group: Folder) -> None:
    for _ in range(MOVE_ROUNDS):  # they may be forking meanwhile
        if not (pids := group.words("cgroup.procs")):
            return
        daemons = group.child(DAEMONS).made()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                daemons.write("cgroup.procs", pid)
    raise OSError(errno.EBUSY, "its processes cannot be moved out", group.path)
