"""Jobs' own files, for the schedd's shell: makes a log, and measures and reads output."""

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator

from minipool.daemons.schedd.model.actions import AppendLog, ReadFile
from minipool.daemons.schedd.model.records import Span
from minipool.system.files import NEVER_BLOCK, open_making_folders, using_umask, was_written_between
from minipool.system.rights import acting_as

DIGEST_BYTES = 4096


def measure(owner: str, path: str) -> Span:
    """A file's length and digest. It is opened, since NFS would answer `stat` from its cache."""
    with contextlib.suppress(OSError, ValueError), opened_as(owner, path) as descriptor:
        size = os.fstat(descriptor).st_size
        return Span(0, size, _digest(descriptor, size))
    return Span(0, 0, 0)


def make_log(action: AppendLog) -> None:
    with acting_as(action.owner), using_umask(action.umask):
        if os.path.isdir(action.iwd) or os.path.isdir(os.path.dirname(action.path)):
            os.close(open_making_folders(action.path, os.O_RDWR | os.O_CREAT | NEVER_BLOCK))


def read_output(action: ReadFile) -> bytes | None:
    """Reads a job's output. None if the file has changed, and empty if it is not a plain file."""
    with opened_as(action.owner, action.path) as descriptor:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return b""
        span, written = action.span, action.written
        if written and not was_written_between(status, *written):
            return None
        if span and _digest(descriptor, span.end) != span.digest:
            return None
        return os.pread(descriptor, action.limit, action.offset)


@contextlib.contextmanager
def opened_as(owner: str, path: str) -> Iterator[int]:
    with acting_as(owner):
        descriptor = os.open(path, os.O_RDONLY | NEVER_BLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _digest(descriptor: int, end: int) -> int:
    length = min(end, DIGEST_BYTES)
    return zlib.crc32(os.pread(descriptor, length, end - length))
