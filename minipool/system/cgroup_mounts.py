"""Where this process's control groups are in the file system."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from minipool.system.files import read_if_any


class OwnGroup(NamedTuple):
    version: int
    folders: list[str]  # from the mount point down to the process's own group
    is_visible: bool  # False if the own group lies outside the mount


def own_groups(controller: str, root: str = "") -> Iterator[OwnGroup]:
    """Its group in version 1's hierarchy of that controller, and in version 2's, where mounted."""
    paths = {}
    for line in read_if_any(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in read_if_any(f"{root}/proc/self/mountinfo").splitlines():
        fields, (kind, *_, options) = line.split(), line.partition(" - ")[2].split()
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container may have only its own group mounted, under its path on the host.
            below = os.path.relpath(paths[kind], fields[3]).split("/")
            visible = ".." not in below + paths[kind].split("/")
            depths = range(len(below) + 1 if visible and below != ["."] else 1)
            folders = [os.path.join(root + fields[4], *below[:depth]) for depth in depths]
            yield OwnGroup(2 if kind == "cgroup2" else 1, folders, visible)
