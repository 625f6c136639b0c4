"""Opening and writing files that others control: nothing here can hang on a FIFO or a device."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from xxhash import xxh3_64

from minipool.files import NEVER_BLOCK
from minipool.transfer.wire import BATCH_BYTES, TransferError

# Gives a context in which files are opened with someone's rights. Never await inside one.
Rights = Callable[[], contextlib.AbstractContextManager[None]]

OPEN_FILES = 10_240


def not_regular() -> OSError:
    return OSError(errno.EINVAL, "it is not a regular file")


@contextlib.contextmanager
def regular_file(path: str, flags: int, mode: int = 0o666) -> Iterator[int]:
    descriptor = os.open(path, flags | NEVER_BLOCK, mode)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise not_regular()
        yield descriptor
    finally:
        os.close(descriptor)


def read_at(path: str, offset: int, limit: int) -> bytes:
    """A file that is not there reads as empty."""
    try:
        with regular_file(path, os.O_RDONLY) as descriptor:
            return os.pread(descriptor, limit, offset)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise TransferError.of(error, f"read {path}") from None


def digest_of(path: str) -> int | None:
    """The XXH3 of a file. None if there is no regular file there that can be read."""
    digest = xxh3_64()
    try:
        with regular_file(path, os.O_RDONLY) as descriptor:
            while data := os.read(descriptor, BATCH_BYTES):
                digest.update(data)
    except OSError:
        return None
    return digest.intdigest()


def write_all(descriptor: int, data: memoryview) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
