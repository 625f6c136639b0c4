"""What belongs to a copy of a whole folder, such as `minipool run` sends and gets back.

A link that stays inside the folder travels as a link. Any other is followed.
"""

import os
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase

from minipool.transfer.names import DRAFT_PREFIX, RESERVED

MAX_FOLDER_DEPTH = 128
CACHE = "__pycache__"  # it names the folder that it was made in, so no two copies agree
_MARKS_OF_A_HOME = ("contact.json", "layout.json", "keys/daemon.key")


class FolderRules:
    """The rules for copying a whole folder, whose names are given as below `prefix`.

    Unless it is taken `as_it_is`, pools' homes, Python's caches and `exclude` patterns stay behind.
    """

    def __init__(
        self, exclude: Sequence[str] = (), prefix: str = "", as_it_is: bool = False
    ) -> None:
        self._exclude, self._prefix, self._as_it_is = exclude, prefix, as_it_is

    def status(self, path: str, name: str) -> os.stat_result | None:
        """The status of what `path` is sent as, or None if it stays. A broken link is a link."""
        may_stay = self._own(name) and not self._as_it_is
        if may_stay and self._stays(self._own(name)):
            return None
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode) and not self.keeps_link(path, name):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                return status
        return None if may_stay and stat.S_ISDIR(status.st_mode) and _has_keys(path) else status

    def keeps_link(self, path: str, name: str) -> bool:
        return stays_inside(path, self._own(name), os.readlink(path))

    def _own(self, name: str) -> str:
        """The name within the folder. Empty for the folder itself, and for a script outside it."""
        if not self._prefix:
            return name
        return name[len(self._prefix) + 1 :] if name.startswith(f"{self._prefix}/") else ""

    def _stays(self, name: str) -> bool:
        last = name.rpartition("/")[2]
        if last == CACHE or last.startswith(DRAFT_PREFIX) or name.startswith(RESERVED):
            return True
        return any(fnmatchcase(text, each) for each in self._exclude for text in (last, name))


def stays_inside(path: str, name: str, target: str) -> bool:
    """Whether a link at `path`, which is `name` in its folder, leads no higher than that folder."""
    steps = [step for step in target.split("/") if step not in ("", ".")]
    if not name or target.startswith("/") or (ups := steps.count("..")) > name.count("/"):
        return False
    for step in steps[:ups]:
        path = os.path.dirname(path)
        if step != ".." or os.path.islink(path):  # either way, ".." could lead anywhere
            return False
    return True


def _has_keys(path: str) -> bool:
    """Whether this is a pool's home, or the folder of keys in one."""
    home = path.removesuffix("/keys")
    return os.path.isdir(f"{home}/keys") and any(
        os.path.exists(f"{home}/{mark}") for mark in _MARKS_OF_A_HOME
    )
