"""User logs as files: opened with their owners' rights, and flushed off the control loop."""

import contextlib
import os
import stat
import threading

from minipool.daemons.schedd.storage.output_files import opened_as
from minipool.system.files import NEVER_BLOCK, sync
from minipool.system.rights import acting_as

# With more logs than this to flush, one sync() is cheaper than a descriptor for each.
MAX_OPEN_LOGS = 64


class LogFiles:
    """`read` and `append` raise OSError, or ValueError for a bad path."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], int] = {}
        self._overflowed = False
        self._flusher: threading.Thread | None = None

    @property
    def flushing(self) -> bool:
        return self._flusher is not None and self._flusher.is_alive()

    def size(self, owner: str, path: str) -> int:
        with contextlib.suppress(OSError, ValueError), acting_as(owner):
            return os.stat(path).st_size
        return 0

    def read(self, owner: str, path: str, start: int, length: int) -> bytes:
        try:
            with opened_as(owner, path) as descriptor:
                plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
                return os.pread(descriptor, length, start) if plain else b""
        except FileNotFoundError:
            return b""

    def append(self, owner: str, path: str, text: bytes) -> None:
        with acting_as(owner):
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | NEVER_BLOCK, 0o666)
        try:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                while text:
                    text = text[os.write(descriptor, text) :]
        finally:
            self._keep_for_flush((owner, path), descriptor)

    def start_flush(self) -> None:
        """Begins to flush every log appended to since the last flush began, even with no text."""
        self._flusher = threading.Thread(target=_flush, args=(self._open, self._overflowed))
        self._open, self._overflowed = {}, False
        self._flusher.start()

    def await_flush(self) -> None:
        if self._flusher is not None:
            self._flusher.join()

    def _keep_for_flush(self, key: tuple[str, str], descriptor: int) -> None:
        if key in self._open:
            os.close(self._open.pop(key))
        if len(self._open) < MAX_OPEN_LOGS:
            self._open[key] = descriptor
        else:
            self._overflowed = True
            os.close(descriptor)


def _flush(logs: dict[tuple[str, str], int], everything: bool) -> None:
    for descriptor in logs.values():
        with contextlib.suppress(OSError):
            sync(descriptor)
        os.close(descriptor)
    if everything:
        os.sync()
