"""Two ways with files that several parts need. Commands load this, so it stays light."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

NEVER_BLOCK = os.O_NONBLOCK | os.O_NOCTTY  # a user's path may name a FIFO or a terminal


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on disk, or never."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")  # several may write at once
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
