"""Opening and writing files that others control: nothing here can hang on a FIFO or a device."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from xxhash import xxh3_64

from minipool.protocol.grant import FileGrant
from minipool.system.files import NEVER_BLOCK, using_umask
from minipool.system.rights import acting_as
from minipool.transfer.wire import BATCH_BYTES, MAX_HOLE_BYTES, TransferError

# Gives a context in which files are opened with someone's rights. Never await inside one.
Rights = Callable[[], contextlib.AbstractContextManager[None]]

OPEN_FILES = 10_240
_ZEROS = memoryview(bytes(64 * 1024))


@contextlib.contextmanager
def owners_rights(grant: FileGrant) -> Iterator[None]:
    """Takes the account and umask of a job's owner, for its files on the submit side."""
    with acting_as(grant.owner), using_umask(grant.ad.get("JobUmask")):
        yield


def not_regular(path: str) -> OSError:
    return OSError(errno.EINVAL, "it is not a regular file", path)


@contextlib.contextmanager
def regular_file(path: str, flags: int, mode: int = 0o666) -> Iterator[int]:
    descriptor = os.open(path, flags | NEVER_BLOCK, mode)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise not_regular(path)
        yield descriptor
    finally:
        os.close(descriptor)


def discard(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)


def read_at(path: str, offset: int, limit: int) -> bytes:
    """Reads part of a regular file. One that is not there reads as empty."""
    try:
        with regular_file(path, os.O_RDONLY) as descriptor:
            return os.pread(descriptor, limit, offset)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise TransferError.of(error, f"read {path}") from None


def read_sparsely(descriptor: int, status: os.stat_result) -> Iterator[tuple[int, bytes]]:
    """A file up to the size in `status`, in pieces: the length of a hole, and the next bytes."""
    size, offset = status.st_size, 0
    sparse = status.st_blocks * 512 < size
    while offset < size:
        start, end = _next_data(descriptor, offset, size) if sparse else (offset, size)
        if (hole := start - offset) > MAX_HOLE_BYTES:
            hole, data = MAX_HOLE_BYTES, b""
        else:
            data = os.pread(descriptor, min(BATCH_BYTES, end - start), start)
        if not (hole or data):
            return
        yield hole, data
        offset += hole + len(data)


def _next_data(descriptor: int, offset: int, size: int) -> tuple[int, int]:
    try:
        start = os.lseek(descriptor, offset, os.SEEK_DATA)
        return min(start, size), min(os.lseek(descriptor, start, os.SEEK_HOLE), size)
    except OSError as error:  # there is no more data, or this file system cannot tell
        return size if error.errno == errno.ENXIO else offset, size


def add_to_digest(digest: xxh3_64, hole: int, data: bytes | memoryview) -> None:
    """Checksums a piece. A hole counts as its zeros, so sparse and full copies agree."""
    for done in range(0, hole, len(_ZEROS)):
        digest.update(_ZEROS[: hole - done])
    digest.update(data)


def link_digest(target: bytes) -> int:
    return xxh3_64(target, seed=stat.S_IFLNK).intdigest()


def digest_of(path: str) -> int | None:
    """The checksum of a file or a link. None if there is neither, or it cannot be read."""
    digest = xxh3_64()
    try:
        if os.path.islink(path):
            return link_digest(os.readlink(os.fsencode(path)))
        with regular_file(path, os.O_RDONLY) as descriptor:
            for hole, data in read_sparsely(descriptor, os.fstat(descriptor)):
                add_to_digest(digest, hole, data)
    except OSError:
        return None
    return digest.intdigest()


async def digest_in_turns(descriptor: int) -> int:
    """The digest of an open file, with a turn for the event loop after each piece."""
    digest = xxh3_64()
    for hole, data in read_sparsely(descriptor, os.fstat(descriptor)):
        add_to_digest(digest, hole, data)
        await asyncio.sleep(0)
    return digest.intdigest()
