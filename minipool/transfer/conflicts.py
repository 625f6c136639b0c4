"""Gives arriving files their names at home, and keeps both files where a name is contested.

The second file is kept beside the first as NAME.LABEL, such as results.csv.job-12.0. Two files
with the same bytes are no conflict, so a transfer that is repeated changes nothing.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator

from minipool.protocol.codes import Transferred
from minipool.protocol.ids import RunId
from minipool.transfer.files import digest_of
from minipool.transfer.wire import TransferError, listing

MAX_NAME_BYTES = 255


def label_of(run: RunId, nodes: int) -> str:
    return f"job-{run.cluster}.{run.proc}" + (f"-node{run.node}" if nodes > 1 else "")


class Placer:
    """Places the files of one transfer. Call it with their owner's rights."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._protected: set[tuple[int, int]] = set()  # by inode, as a file has many spellings
        self._conflicts: list[str] = []

    def protect(self, path: str) -> None:
        """Nothing in this transfer will replace the file that is now at `path`."""
        with contextlib.suppress(OSError):
            status = os.stat(path)
            self._protected.add((status.st_dev, status.st_ino))

    def put(self, draft: str, path: str, digest: int) -> None:
        """Renames `draft`, whose XXH3 is `digest`, to `path` or to a name beside it."""
        try:
            there = os.lstat(path)
        except FileNotFoundError:
            there = None
        if there and stat.S_ISDIR(there.st_mode):
            path = self.keep_beside(draft, path, digest, "is a folder")
        elif there and (there.st_dev, there.st_ino) in self._protected:
            path = self.keep_beside(draft, path, digest, "is another of the job's files")
        else:
            os.rename(draft, path)
        self.protect(path)

    def keep_beside(self, draft: str, path: str, digest: int, why: str) -> str:
        """Returns the name that `draft` has been given. `why` continues "`path` ..."."""
        kept = _move_to_free_name(draft, digest, itertools.chain([path], beside(path, self._label)))
        if kept != path:
            self._conflicts.append(f"{path} {why}, so the job's is {os.path.basename(kept)}")
        return kept

    def reports(self) -> list[TransferError]:
        if not self._conflicts:
            return []
        return [TransferError(Transferred.CONFLICT, listing(self._conflicts, "; "))]


def beside(path: str, label: str) -> Iterator[str]:
    """The names to try for a second file of this name."""
    folder, name = os.path.split(path)
    for number in itertools.count(1):
        suffix = f".{label}" + (f"-{number}" if number > 1 else "")
        while len(os.fsencode(name + suffix)) > MAX_NAME_BYTES:
            name = name[:-1]
        yield os.path.join(folder, name + suffix)


def _move_to_free_name(draft: str, digest: int, paths: Iterator[str]) -> str:
    """Takes the first path that is free, or that holds the same bytes already."""
    while not _rename_if_free(draft, path := next(paths)):
        if digest_of(path) == digest:
            os.unlink(draft)
            break
    return path


def _rename_if_free(draft: str, path: str) -> bool:
    try:
        os.link(draft, path)  # unlike a rename, it fails if another process was quicker
    except FileExistsError:
        return False
    except OSError:  # a file system without hard links
        if os.path.lexists(path):
            return False
        os.rename(draft, path)
    else:
        os.unlink(draft)
    return True
