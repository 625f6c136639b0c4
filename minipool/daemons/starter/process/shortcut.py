"""A short way to the scratch directories, for when their own paths are too long for $TMPDIR.

Programs make Unix sockets there, as Python's multiprocessing does, and a socket's whole path must
fit in about 104 bytes. The way is a link inside a folder in /tmp that only the starter can change.
"""

import os
from contextlib import suppress

LONGEST_TMPDIR = 64


class Shortcut:
    def __init__(self, execute: str, record: str) -> None:
        """`record` links to the folder, so that one that a killed starter left is used again."""
        self._execute = execute
        self._record = record

    def to(self, scratch: str) -> str:
        if len(os.fsencode(scratch)) <= LONGEST_TMPDIR:
            return scratch
        try:
            return f"{self._folder() or self._make()}/x{scratch.removeprefix(self._execute)}"
        except OSError:  # with no /tmp to write in, the long path still serves most programs
            return scratch

    def remove(self) -> None:
        with suppress(OSError):
            if folder := self._folder():
                os.unlink(f"{folder}/x")
                os.rmdir(folder)
            os.unlink(self._record)

    def _folder(self) -> str | None:
        """The folder in /tmp. None if it was cleaned away, as anyone may then take its name."""
        with suppress(OSError):
            folder = os.readlink(self._record)
            if os.lstat(folder).st_uid == os.geteuid() and os.path.islink(f"{folder}/x"):
                return folder
        return None

    def _make(self) -> str:
        self.remove()
        folder = f"/tmp/minipool-{os.urandom(5).hex()}"
        os.mkdir(folder, 0o700)
        os.symlink(self._execute, f"{folder}/x")
        os.chmod(folder, 0o711)
        os.symlink(folder, self._record)
        return folder
