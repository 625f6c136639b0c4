"""Gives arriving files their names on the submit side, and keeps both where two have one name.

The second file is kept beside the first as NAME.LABEL, such as results.csv.job-12.0. Two files
with the same bytes are no conflict, so a transfer that is repeated changes nothing.
"""

import contextlib
import enum
import itertools
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from minipool.protocol.codes import Transferred
from minipool.protocol.ids import RunId
from minipool.protocol.job_ad.plan import with_parents
from minipool.transfer.files import Rights, digest_in_turns, digest_of, discard, regular_file
from minipool.transfer.folder import stays_inside
from minipool.transfer.names import beside
from minipool.transfer.wire import BATCH_BYTES, TransferError, Version, listing


class Replacing(enum.Enum):
    """What an arriving file may replace, besides the very version that the job was sent."""

    ANY = enum.auto()  # the user has named this path for it
    BACKING_UP_EDITS = enum.auto()  # any file; an input that has changed is first set aside
    BACKING_UP = enum.auto()  # any file, which is first set aside
    NOTHING = enum.auto()


class Arrival(NamedTuple):
    """A whole file, still under its draft's name."""

    draft: str
    path: str
    size: int
    digest: int
    replacing: Replacing = Replacing.ANY
    sent: Version | None = None  # what the job was sent from `path`
    unchanged: bool = False  # this node of a gang sends it as it got it


def label_of(run: RunId, nodes: int) -> str:
    return f"job-{run.cluster}.{run.proc}" + (f"-node{run.node}" if nodes > 1 else "")


class Placer:
    """Places the files of one transfer. Call it with their owner's rights."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._protected: set[tuple[int, int]] = set()  # by inode, as a file has many spellings
        self._conflicts: dict[str, None] = {}
        self._notes: list[str] = []
        self._digests: dict[object, int] = {}  # by `_last_change`

    def protect(self, path: str, follow_symlinks: bool = True) -> None:
        """Keeps this transfer from replacing the file that is now at `path`."""
        with contextlib.suppress(OSError):
            status = os.stat(path, follow_symlinks=follow_symlinks)
            self._protected.add((status.st_dev, status.st_ino))

    async def read_ahead(self, arrivals: list[Arrival], rights: Rights) -> None:
        """Checksums the large files that `put` will compare with, without holding up the loop."""
        for new in filter(_is_guarded, arrivals):
            with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                with rights():
                    size, change = os.lstat(new.path).st_size, _last_change(new.path)
                    if size <= BATCH_BYTES or not (new.sent or size == new.size):
                        continue
                    file = opened.enter_context(regular_file(new.path, os.O_RDONLY | os.O_NOFOLLOW))
                self._digests[change] = await digest_in_turns(file)

    def put(self, new: Arrival) -> None:
        """Renames the draft to its path or to a name beside it, or drops it as needless."""
        if new.replacing is Replacing.ANY:  # it does not go back to where an input came from
            new = new._replace(sent=None)
        path, there = new.path, _status(new.path)
        if new.sent and new.sent.digest == new.digest and (there or _is_strict(new)):
            _touch(new, self._digest(path) == new.digest)  # the job has written nothing to it
            return
        if there and stat.S_ISDIR(there.st_mode):
            path = self.keep_beside(new, "is a folder")
        elif there and (there.st_dev, there.st_ino) in self._protected:
            path = self.keep_beside(new, "is another of the job's files")
        elif there and _is_guarded(new):
            path = self._replace_with_care(new, there)
        elif _is_strict(new):
            path = self.keep_beside(new, "was made while the job ran")
        else:
            os.rename(new.draft, path)
        if new.size or new.replacing is not Replacing.ANY:  # an empty stdout has nothing to lose
            self.protect(path, follow_symlinks=False)

    def keep_beside(self, new: Arrival, why: str) -> str:
        """Keeps the new file under a name beside its path, and returns that name.

        `why` continues "its path ..." in the report.
        """
        path = link_first_free(
            new.draft, new.digest, itertools.chain([new.path], beside(new.path, self._label))
        )
        discard(new.draft)
        if path != new.path:
            self._report(new.path, why, path)
        return path

    def make_way(self, path: str, name: str, is_folder: bool, links: bool) -> str:
        """Finds a path for `name` when a file stands where one of its folders should be.

        Where `links` travel, a link that stays inside is in the way too: the job has replaced it.
        """
        top = path.removesuffix(name)
        for folder in reversed(with_parents(name)[0 if is_folder else 1 :]):
            blocker = top + folder
            if not os.path.lexists(blocker):
                break
            is_link = links and os.path.islink(blocker)
            if (
                is_link and stays_inside(blocker, folder, os.readlink(blocker))
            ) or not os.path.isdir(blocker):
                names = beside(blocker, self._label)
                other = next(n for n in names if os.path.isdir(n) or not os.path.lexists(n))
                self._report(blocker, "is not a folder", other)
                return other + name.removeprefix(folder)
        return path

    def reports(self) -> list[TransferError]:
        kinds = ((Transferred.CONFLICT, list(self._conflicts)), (Transferred.NOTE, self._notes))
        return [TransferError(number, listing(texts, "; ")) for number, texts in kinds if texts]

    def close(self) -> None:
        """Releases what was held for the transfer."""

    def _replace_with_care(self, new: Arrival, there: os.stat_result) -> str:
        path, sent = new.path, new.sent
        found = self._digest(path) if sent or there.st_size == new.size else None
        if found == new.digest:
            _touch(new, same=True)
            return path
        if sent and found == sent.digest:
            if stat.S_ISREG(sent.mode) and os.lstat(new.draft).st_mode == sent.mode:
                os.chmod(new.draft, there.st_mode & 0o777)  # the user may have changed it since
        elif _is_strict(new):
            return self.keep_beside(new, _why_not_the_one_sent(sent, there))
        elif there.st_size:
            names = beside(path, f"before-{self._label}")
            backup = os.path.basename(next(name for name in names if _link_if_free(path, name)))
            self._notes.append(f"{path} was replaced, and the earlier file is {backup}")
        os.rename(new.draft, path)
        return path

    def _digest(self, path: str) -> int | None:
        """The digest of the file that is there now. None if it changes while it is read."""
        change = _last_change(path)
        digest = self._digests.get(change) or digest_of(path)
        return digest if _last_change(path) == change else None

    def _report(self, path: str, why: str, kept: str) -> None:
        self._conflicts[f"{path} {why}, so the job's is {os.path.basename(kept)}"] = None


def _is_strict(new: Arrival) -> bool:
    return new.replacing is Replacing.NOTHING


def _is_guarded(new: Arrival) -> bool:
    if new.replacing is Replacing.BACKING_UP_EDITS:
        return new.sent is not None
    return new.replacing is not Replacing.ANY


def _why_not_the_one_sent(sent: Version | None, there: os.stat_result) -> str:
    if sent is None:
        return "was not sent to the job"
    if stat.S_ISLNK(there.st_mode) and not stat.S_ISLNK(sent.mode):
        return "is a link to a file elsewhere"
    return "changed while the job ran"


def _touch(new: Arrival, same: bool) -> None:
    """Drops the draft but applies the job's chmod. The old file may be open or hard-linked."""
    mode, there = os.lstat(new.draft).st_mode, _status(new.path)
    os.unlink(new.draft)
    if there and stat.S_ISREG(there.st_mode) and stat.S_ISREG(mode):
        with contextlib.suppress(PermissionError):  # it is another user's
            if same:
                os.utime(new.path)
            if new.sent and mode != new.sent.mode:
                os.chmod(new.path, mode & 0o777)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _last_change(path: str) -> tuple[int, ...] | None:
    now = _status(path)
    return now and (now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)


def link_first_free(source: str, digest: int, names: Iterable[str]) -> str:
    """Gives `source` the first of `names` that is free, or that has the same bytes already."""
    return next(name for name in names if _link_if_free(source, name) or digest_of(name) == digest)


def _link_if_free(source: str, path: str) -> bool:
    """Names a file, unless another process was quicker. `source` may lose its own name."""
    try:
        os.link(source, path, follow_symlinks=False)
    except FileExistsError:
        return False
    except OSError:  # a file system without hard links
        if os.path.lexists(path):
            return False
        os.rename(source, path)
    return True
