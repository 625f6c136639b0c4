"""Names for half-written files on the head, and their removal after a crash.

A process holds a lock on its own journal in the spool, and lists there each directory in which
it makes drafts. A journal that nobody holds is a dead process's, and so are the drafts it names.
"""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
from pathlib import Path

from minipool.system.home import Home
from minipool.system.rights import acting_as
from minipool.transfer.names import DRAFT_PREFIX

JOURNAL_DIRECTORIES = 256  # past this, the journal is emptied when nothing is arriving


class DraftNames:
    """Names that no other process uses, and that show which one left a draft behind."""

    def __init__(self) -> None:
        self.token = os.urandom(6).hex()
        self._serials = itertools.count()

    def new(self, directory: str) -> str:
        return f"{directory}/{DRAFT_PREFIX}{self.token}-{next(self._serials)}"


class Drafts(DraftNames):
    """Such names, with the journal. `new` alone is for a directory that is itself a draft."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._directory = _journals(home)
        self._listed: set[tuple[str, str]] = set()
        self._journal: int | None = None

    def open(self) -> None:
        """Starts the journal, with the daemon's own rights. A full spool stops no transfer."""
        if self._journal is not None:
            return
        with contextlib.suppress(OSError):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._journal = os.open(self._directory / self.token, flags, 0o600)
            fcntl.flock(self._journal, fcntl.LOCK_EX)

    def name(self, login: str, directory: str) -> str:
        """A new path in `directory`, for a file or folder that is made with `login`'s rights."""
        if self._journal is not None and (login, directory) not in self._listed:
            with contextlib.suppress(OSError):
                os.write(self._journal, b"\n" + json.dumps([login, directory]).encode())
                self._listed.add((login, directory))
        return self.new(directory)

    def all_settled(self) -> None:
        if self._journal is not None and len(self._listed) > JOURNAL_DIRECTORIES:
            os.ftruncate(self._journal, 0)
            self._listed.clear()


def remove_orphans(home: Home) -> None:
    for path in _journals(home).glob("*"):
        with contextlib.suppress(OSError), open(path, "rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lines = journal.read().splitlines()
            for line in lines:
                with contextlib.suppress(ValueError, OSError):  # a line may be torn
                    login, directory = json.loads(line)
                    _remove_drafts(login, directory, f"{DRAFT_PREFIX}{path.name}-")
            if lines:  # an empty one may be a new process's, in the instant before its lock
                path.unlink()


def _remove_drafts(login: str, directory: str, prefix: str) -> None:
    with acting_as(login), os.scandir(directory) as entries:
        for entry in entries:
            if not entry.name.startswith(prefix):
                continue
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.path)
            else:
                os.unlink(entry.path)


def _journals(home: Home) -> Path:
    return home.spool / "drafts"
