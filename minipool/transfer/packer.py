"""Turns files and folders into batches.

As in HTCondor, a link to a file is sent as that file. A link to a folder is followed only where
it is named itself, so no link is ever made at the other end and no walk can go round in circles.
"""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterable

from xxhash import xxh3_64

from minipool.files import NEVER_BLOCK
from minipool.transfer.files import Rights, not_regular
from minipool.transfer.plan import Item
from minipool.transfer.wire import BATCH_BYTES, BATCH_PIECES, Batch, Piece, TransferError

MAX_FOLDER_DEPTH = 128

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
        pieces, size, last = [], 0, True
        with self._rights():
            for piece in self._pieces:
                pieces.append(piece)
                size += len(piece.data)
                if size >= BATCH_BYTES or len(pieces) == BATCH_PIECES:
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
) -> Pieces:
    """Goes on with the other files after a problem, unless `on_problem` raises it."""

    def visit(item: Item, depth: int) -> Pieces:
        try:
            status = os.stat(item.path)
            if not wanted(item.name, status):
                return
            if not stat.S_ISDIR(status.st_mode) or item.executable:
                yield from file_pieces(item, status)
                return
            if depth and os.path.islink(item.path):
                raise OSError(errno.ENOTSUP, "it is a link to a folder; name it in the list itself")
            if depth == MAX_FOLDER_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"folders nest more than {MAX_FOLDER_DEPTH} deep")
            names = sorted(os.listdir(item.path))
        except OSError as error:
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
    """No more than the size in `status` is sent, so a file that keeps growing still ends."""
    if not stat.S_ISREG(status.st_mode):
        raise not_regular()
    name, mode = os.fsencode(item.name), status.st_mode | (0o755 if item.executable else 0)
    descriptor = os.open(item.path, os.O_RDONLY | NEVER_BLOCK)
    try:
        digest, offset, last = xxh3_64(), 0, False
        while not last:
            data = memoryview(os.read(descriptor, min(BATCH_BYTES, status.st_size - offset)))
            digest.update(data)
            last = not data or offset + len(data) == status.st_size
            yield Piece(name, mode, status.st_mtime_ns, offset, data, digest.intdigest(), last)
            offset += len(data)
    finally:
        os.close(descriptor)
