"""Tells a daemon when its home is no longer its own, and shows other hosts that the daemon lives.

Both go by the daemon's lock file. It goes with a deleted home, and a host that takes a home over
deletes it. Its time is a heartbeat, for file systems whose locks do not reach other hosts.
"""

import contextlib
import errno
import math
import os
import time

from minipool.system.home import Home

# Less than a new pool at the same path takes to start, so that no turn of the old one can touch it.
CHECK_SECONDS = 0.1
BEAT_SECONDS = 1.5
# How long a home may be out of sight without having been deleted, as when it has been moved.
MISSING_SECONDS = 30.0


class HomeWatch:
    def __init__(self, home: Home, daemon: str, lock: int) -> None:
        """`lock` is what `Home.lock` gave."""
        self._root, self._path, self._lock = home.path, str(home.lock_file(daemon)), lock
        self._root_status, self._lock_status = os.stat(home.path), os.fstat(lock)
        self._seen_at = self._beaten_at = time.monotonic()
        self._checked_at = -math.inf

    def is_gone(self) -> bool:
        """Whether the home has been deleted or taken over.

        Call it before each turn. Once it is, touch nothing by its path: it may be another's.
        """
        now = time.monotonic()
        if now - self._checked_at < CHECK_SECONDS:
            return False
        self._checked_at = now
        try:
            if not os.path.samestat(os.stat(self._path), self._lock_status):
                return True
            if now - self._beaten_at >= BEAT_SECONDS:
                self._beaten_at = now
                os.utime(self._lock)
        except (FileNotFoundError, NotADirectoryError):
            return self._is_deleted() or now - self._seen_at > MISSING_SECONDS
        except OSError:
            pass  # a file server that is away, or an expired ticket
        self._seen_at = now
        return False

    def stop_beating(self) -> None:
        """Marks a clean exit, so that another host need not wait for the heartbeat to age."""
        with contextlib.suppress(OSError):
            os.utime(self._lock, (0, 0))

    def _is_deleted(self) -> bool:
        """Whether the lock was deleted, which on NFS only renames it while it is open."""
        try:
            unlinked = os.fstat(self._lock).st_nlink == 0
            return unlinked or os.path.samestat(os.stat(self._root), self._root_status)
        except OSError as error:
            return error.errno == errno.ESTALE
