"""Turns files and folders into batches.

As in HTCondor, a link to a file is sent as that file. A link to a folder is followed only where
it is named itself, so no walk can go round in circles. A `FolderRules` has rules of its own.
"""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterable

from xxhash import xxh3_64

from minipool.protocol.job_ad.plan import Item
from minipool.system.files import NEVER_BLOCK
from minipool.transfer.files import Rights, add_to_digest, link_digest, not_regular, read_sparsely
from minipool.transfer.folder import MAX_FOLDER_DEPTH, FolderRules
from minipool.transfer.wire import BATCH_BYTES, MAX_HOLE_BYTES, Batch, Piece, TransferError

BATCH_PIECES = 256

Pieces = Generator[Piece, None, None]


def fail(problem: TransferError) -> None:
    raise problem


class Packer:
    def __init__(self, pieces: Pieces, rights: Rights) -> None:
        """`pieces` is advanced only with `rights`."""
        self._pieces = pieces
        self._rights = rights
        self.size = 0

    def next_batch(self) -> Batch:
        pieces, size, holes, last = [], 0, 0, True
        with self._rights():
            for piece in self._pieces:
                pieces.append(piece)
                size, holes = size + len(piece.data), holes + piece.hole
                if size >= BATCH_BYTES or holes >= MAX_HOLE_BYTES or len(pieces) == BATCH_PIECES:
                    last = False
                    break
        self.size += size
        return Batch(pieces, last)

    def close(self) -> None:
        self._pieces.close()


def pieces_of(
    items: Iterable[Item],
    on_problem: Callable[[TransferError], None] = fail,
    wanted: Callable[[str, os.stat_result], bool] = lambda name, status: True,
    folder: FolderRules | None = None,
) -> Pieces:
    """Walks files and folders. It goes on after a problem, unless `on_problem` raises it."""

    def visit(item: Item, depth: int) -> Pieces:
        try:
            status = folder.status(item.path, item.name) if folder else os.stat(item.path)
            if status is None or not wanted(item.name, status):
                return
            if folder and stat.S_ISLNK(status.st_mode):
                yield from [_link_piece(item)] if folder.keeps_link(item.path, item.name) else ()
                return
            if not stat.S_ISDIR(status.st_mode) or item.executable:
                yield from file_pieces(item, status)
                return
            if depth and not folder and os.path.islink(item.path):
                raise OSError(errno.ENOTSUP, "it is a link to a folder; name it in the list itself")
            if depth == MAX_FOLDER_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"folders nest more than {MAX_FOLDER_DEPTH} deep")
            names = sorted(os.listdir(item.path))
        except OSError as error:
            if not (folder and depth and error.errno == errno.ENOENT):  # it has just been removed
                on_problem(TransferError.of(error, f"read {item.path}"))
            return
        if item.name:
            yield Piece(os.fsencode(item.name), status.st_mode, status.st_mtime_ns)
        for name in names:
            child = Item(os.path.join(item.path, name), os.path.join(item.name, name))
            yield from visit(child, depth + 1)

    for item in items:
        yield from visit(item, 0)


def file_pieces(item: Item, status: os.stat_result) -> Pieces:
    """Reads a file up to the size in `status`, so that one that keeps growing still ends."""
    if not stat.S_ISREG(status.st_mode):
        raise not_regular(item.path)
    name, mode = os.fsencode(item.name), status.st_mode | (0o755 if item.executable else 0)
    descriptor = os.open(item.path, os.O_RDONLY | NEVER_BLOCK)
    try:
        digest, offset, modified = xxh3_64(), 0, status.st_mtime_ns
        for hole, data in read_sparsely(descriptor, status):
            add_to_digest(digest, hole, data)
            end, view = offset + hole + len(data), memoryview(data)
            last = end == status.st_size
            yield Piece(name, mode, modified, offset, view, digest.intdigest(), last, hole)
            offset = end
        if not offset or offset < status.st_size:  # it is empty, or has shrunk
            yield Piece(name, mode, modified, offset, digest=digest.intdigest())
    finally:
        os.close(descriptor)


def _link_piece(item: Item) -> Piece:
    target, mode = os.readlink(os.fsencode(item.path)), stat.S_IFLNK | 0o777
    return Piece(os.fsencode(item.name), mode, 0, 0, memoryview(target), link_digest(target))
