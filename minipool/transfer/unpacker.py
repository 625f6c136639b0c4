"""Turns batches back into files. Each is written under a draft name, and renamed at the commit."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from xxhash import xxh3_64

from minipool.checkpoint.manifest import Entry, FileOrigin
from minipool.protocol.job_ad.plan import is_inside
from minipool.system.files import write_all
from minipool.transfer.conflicts import Arrival, Placer, Replacing
from minipool.transfer.durability import Unflushed, start_writing
from minipool.transfer.files import Rights, add_to_digest, discard, link_digest
from minipool.transfer.folder import stays_inside
from minipool.transfer.wire import Batch, Piece, TransferError, Version, summary

MAX_FILES = 1_000_000
WRITE_BEHIND_BYTES = 8 * 1024 * 1024


class Target(NamedTuple):
    path: str
    make_parents: bool = True
    mode: int | None = None  # in place of the sender's
    replacing: Replacing = Replacing.ANY
    sent: Version | None = None  # for a sender that cannot know it


# Where a name goes, or None to discard it. Raises OSError for one that is not allowed.
Place = Callable[[str], Target | None]


class _Arriving:
    def __init__(self, descriptor: int, draft: str, target: Target) -> None:
        self.descriptor, self.draft, self.target = descriptor, draft, target
        self.digest = xxh3_64()
        self.size = 0
        self.flushing = 0  # the bytes before this are on their way to the disk


class Unpacker:
    """`add` each batch, `commit`, and always `close`, which removes whatever was not committed.

    `draft_in(directory)` gives a path for a new file there. Files that are not `durable` are for
    a sandbox: they are not flushed, and keep their times. With a `placer`, the other files still
    arrive after one has failed, and the commit then raises that and what the placer reports.
    Without one, a file replaces whatever has its name. Only with `links` may links arrive, and
    then only those that stay inside.
    """

    def __init__(
        self,
        place: Place,
        rights: Rights,
        draft_in: Callable[[str], str],
        *,
        durable: bool,
        placer: Placer | None = None,
        links: bool = False,
    ) -> None:
        self._place, self._rights, self._draft_in = place, rights, draft_in
        self._durable, self._placer, self._links = durable, placer, links
        self._arriving: _Arriving | None = None
        self._whole: list[Arrival] = []
        self._made: list[str] = []
        self._unflushed = Unflushed()
        self._problems: list[TransferError] = []
        self.entries: list[Entry] = []
        self.size = 0

    def add(self, batch: Batch) -> None:
        if len(self.entries) + len(self._problems) > MAX_FILES:
            raise TransferError(errno.E2BIG, f"over {MAX_FILES:,} files; pack them in an archive")
        with self._rights():
            for piece in batch.pieces:
                try:
                    self._take(piece)
                except OSError as error:
                    shown = self._arriving.target.path if self._arriving else error.filename
                    self._discard_arriving()
                    self._note(TransferError.of(error, f"write {shown or piece.text_name}"))

    async def commit(self, authorise: Callable[[], object] = lambda: None) -> None:
        """Makes the files durable and renames them, unless `authorise` raises just before."""
        try:
            await self._unflushed.flush()
            if self._placer:
                await self._placer.read_ahead(self._whole, self._rights)
            authorise()
            with self._rights():
                self._discard_arriving()
                changed = self._made + self._rename_all()
                self._whole, self._made = [], []
                if self._durable:
                    self._unflushed.add_directories(set(map(os.path.dirname, changed)))
            await self._unflushed.flush()
        except OSError as error:
            raise TransferError.of(error, "flush the files to disk") from None
        if problems := self._problems + (self._placer.reports() if self._placer else []):
            raise summary(problems)

    def close(self) -> None:
        self._unflushed.close()
        if self._placer:
            self._placer.close()
        if not (self._arriving or self._whole or self._made):
            return
        with self._rights():
            self._discard_arriving()
            while self._whole:
                discard(self._whole.pop().draft)
            while self._made:
                with contextlib.suppress(OSError):
                    os.rmdir(self._made.pop())

    def _note(self, problem: TransferError) -> None:
        if not self._placer:
            raise problem
        self._problems.append(problem)

    def _take(self, piece: Piece) -> None:
        if piece.offset == 0:
            self._discard_arriving()
            self._begin(piece)
        if (file := self._arriving) is None:
            return
        add_to_digest(file.digest, piece.hole, piece.data)
        if piece.offset != file.size or piece.digest != file.digest.intdigest():
            raise OSError(errno.EBADMSG, "it was damaged on the way")
        if piece.hole:
            file.size += piece.hole
            os.ftruncate(file.descriptor, os.lseek(file.descriptor, file.size, os.SEEK_SET))
        write_all(file.descriptor, piece.data)
        file.size += len(piece.data)
        self.size += len(piece.data)
        if piece.last:
            self._finish(file, piece)
        elif self._durable and file.size - file.flushing >= WRITE_BEHIND_BYTES:
            start_writing(file.descriptor, file.flushing, file.size - file.flushing)
            file.flushing = file.size

    def _begin(self, piece: Piece) -> None:
        name = piece.text_name
        if not is_inside(name):
            raise OSError(errno.EACCES, "that name leads out of its folder")
        if (target := self._place(name)) is None:
            return
        try:
            if self._placer and target.replacing is not Replacing.ANY:
                way = (target.path, name, stat.S_ISDIR(piece.mode), self._links)
                target = target._replace(path=self._placer.make_way(*way))
            directory = os.path.dirname(target.path)
            if target.make_parents:
                self._make_directory(directory)
            if stat.S_ISDIR(piece.mode):
                self._make_directory(target.path, piece.mode)
                self._add_entry(piece, 0)
            elif stat.S_ISLNK(piece.mode):
                self._make_link(self._draft_in(directory), target, piece)
            else:
                draft = self._draft_in(directory)
                self._arriving = _Arriving(_create(draft), draft, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, target.path) from None

    def _make_link(self, draft: str, target: Target, piece: Piece) -> None:
        text = bytes(piece.data)
        if not (self._links and stays_inside(target.path, piece.text_name, os.fsdecode(text))):
            raise OSError(errno.EACCES, "it is a link that may lead out of its folder")
        if b"\0" in text or piece.digest != link_digest(text):
            raise OSError(errno.EBADMSG, "it was damaged on the way")
        discard(draft)  # left by a mover that died doing the same order
        os.symlink(text, draft)
        self._add_whole(draft, target, piece, len(text))

    def _add_whole(self, draft: str, target: Target, piece: Piece, size: int) -> None:
        sent, unchanged = piece.sent or target.sent, piece.origin != FileOrigin.WRITTEN
        self._whole.append(
            Arrival(draft, target.path, size, piece.digest, target.replacing, sent, unchanged)
        )
        self._add_entry(piece, size)

    def _add_entry(self, piece: Piece, size: int) -> None:
        self.entries.append(
            Entry(piece.text_name, piece.mode, piece.modified, size, piece.digest, piece.origin)
        )

    def _finish(self, file: _Arriving, piece: Piece) -> None:
        os.fchmod(file.descriptor, (file.target.mode or piece.mode) & 0o777)
        if not self._durable:
            os.utime(file.descriptor, ns=(piece.modified, piece.modified))
        self._arriving = None
        self._add_whole(file.draft, file.target, piece, file.size)
        if self._durable and file.size:
            self._unflushed.add(file.descriptor)
        else:
            os.close(file.descriptor)

    def _make_directory(self, path: str, mode: int | None = None) -> None:
        if os.path.isdir(path):
            return
        self._make_directory(os.path.dirname(path))
        try:
            os.mkdir(path)
        except FileExistsError:
            if os.path.isdir(path):  # another node's mover was quicker
                return
            raise
        self._made.append(path)
        if mode is not None:
            os.chmod(path, mode & 0o777 | 0o700)

    def _rename_all(self) -> list[str]:
        """Gives the drafts their names, and returns the paths of those that have one."""
        placed = []
        for new in self._whole:
            try:
                if self._placer:
                    self._placer.put(new)
                else:
                    os.rename(new.draft, new.path)
                placed.append(new.path)
            except OSError as error:
                discard(new.draft)
                self._note(TransferError.of(error, f"write {new.path}"))
        return placed

    def _discard_arriving(self) -> None:
        if (file := self._arriving) is not None:
            self._arriving = None
            os.close(file.descriptor)
            discard(file.draft)


def _create(draft: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        return os.open(draft, flags, 0o600)
    except FileExistsError:  # left by a mover that died doing the same order
        os.unlink(draft)
        return os.open(draft, flags, 0o600)
