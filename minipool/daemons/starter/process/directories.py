"""Runs' private directories: made, measured and removed without holding up the loop.

A forgotten run's directory is emptied and renamed for the next run when that is quick and both
are the starter's own account's. Any other goes to the trash, which `rm` empties in the background.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

from minipool.daemons.starter.process.shortcut import Shortcut
from minipool.daemons.starter.process.tracker import ProcessTracker
from minipool.protocol.ids import RunId
from minipool.protocol.starter import RunPaths, Setup, run_paths
from minipool.system.files import write_all
from minipool.system.processes import start_process

PRIVATE = 0o700
SPARE_SECONDS = 0.25
MAX_QUICK_FILES = 32
MAX_QUICK_BYTES = 1024 * 1024
ENTRIES_PER_STEP = 500
STANDARD_ENTRIES = frozenset(("scratch", "job.ad", "machine.ad"))
# A job may have taken away its own right to enter a folder.
REMOVE = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx "$0"; rm -rf -- "$0"; }'


def _write(path: str, text: str) -> None:
    """Replaces a file's text. O_TRUNC would make ext4 write it out at once."""
    data = text.encode()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
    try:
        write_all(descriptor, data)
        if os.lseek(descriptor, 0, os.SEEK_END) > len(data):
            os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)


def _unlink_quickly(directory: str, names: list[str]) -> bool:
    if len(names) > MAX_QUICK_FILES:
        return False
    for name in names:
        path = f"{directory}/{name}"
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) or status.st_size > MAX_QUICK_BYTES:
            return False
        os.unlink(path)
    return True


def _make_reusable(paths: RunPaths) -> bool:
    try:
        return (
            os.lstat(paths.scratch).st_mode == stat.S_IFDIR | PRIVATE
            and _unlink_quickly(paths.scratch, os.listdir(paths.scratch))
            and _unlink_quickly(
                paths.directory, list(set(os.listdir(paths.directory)) - STANDARD_ENTRIES)
            )
        )
    except OSError:
        return False


def disk_usage(directory: str) -> Iterator[int]:
    """Yields the kilobytes found so far, after each few entries and at the end."""
    pending = [directory]
    blocks = entries = 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    blocks += entry.stat(follow_symlinks=False).st_blocks
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                entries += 1
                if entries % ENTRIES_PER_STEP == 0:
                    yield blocks // 2
    yield blocks // 2


class Directories:
    """Makes and removes runs' directories. It first throws away any of an earlier starter."""

    def __init__(self, node_directory: str, tracker: ProcessTracker) -> None:
        self._node = node_directory
        self._execute = f"{node_directory}/execute"
        self._trash = f"{self._execute}/.trash"
        self.shortcut = Shortcut(self._execute, f"{node_directory}/shortcut")
        self._tracker = tracker
        self._spares: list[str] = []
        self._unwanted: list[str] = []  # that could not be moved to the trash
        self._remover = 0
        self._tidy_due = False
        os.makedirs(self._trash, PRIVATE, exist_ok=True)
        os.chmod(self._execute, os.stat(self._execute).st_mode | 0o111)
        for name in os.listdir(self._execute):
            if name.count(".") == 3 and name.replace(".", "").isdecimal():
                self.throw_away(f"{self._execute}/{name}")
        self._tidy()

    def make(self, run: RunId, setup: Setup) -> RunPaths:
        paths = run_paths(self._node, run)
        if setup.isolation.account is None and self._spares:
            spare = self._spares.pop()
            try:
                os.rename(spare, paths.directory)
                _write(paths.job_ad, setup.job_ad)
                _write(paths.machine_ad, setup.machine_ad)
            except OSError:  # its last job may have changed the ad files
                self.throw_away(spare)
                self.throw_away(paths.directory)
            else:
                return paths
        try:
            self._make_afresh(paths, setup)
        except OSError:
            self.throw_away(paths.directory)
            raise
        return paths

    def discard(self, paths: RunPaths, reusable: bool) -> None:
        if reusable and _make_reusable(paths):
            self._spares.append(paths.directory)
            self._tidy_soon()
        else:
            self.throw_away(paths.directory)

    def remove_all(self) -> None:
        """Removes every directory, and blocks until they are gone."""
        self.shortcut.remove()
        if self._remover:
            os.waitpid(self._remover, 0)
        self._throw_away_spares()
        for directory in (*self._unwanted, self._trash):
            try:
                os.rmdir(directory)
            except FileNotFoundError:
                continue
            except OSError:
                os.waitpid(self._start_removing(directory), 0)

    def _make_afresh(self, paths: RunPaths, setup: Setup) -> None:
        if paths.directory in self._spares:
            self._spares.remove(paths.directory)
            self.throw_away(paths.directory)
        os.mkdir(paths.directory, PRIVATE)
        os.mkdir(paths.scratch, PRIVATE)
        _write(paths.job_ad, setup.job_ad)
        _write(paths.machine_ad, setup.machine_ad)
        if (account := setup.isolation.account) is not None:
            for path in reversed(paths):  # the top last: until then the account can swap nothing
                os.chown(path, account.uid, account.gid)

    def throw_away(self, directory: str) -> None:
        try:
            os.rename(directory, f"{self._trash}/{os.urandom(8).hex()}")
        except FileNotFoundError:
            return
        except OSError:  # a full disk, or a directory that its job made read-only
            self._unwanted.append(directory)
        self._tidy_soon()

    def _tidy_soon(self) -> None:
        if not self._tidy_due:
            self._tidy_due = True
            self._tracker.loop.after(SPARE_SECONDS, self._tidy)

    def _throw_away_spares(self) -> None:
        while self._spares:
            self.throw_away(self._spares.pop())

    def _tidy(self) -> None:
        self._throw_away_spares()
        self._tidy_due = False
        if self._remover:
            self._tidy_soon()
            return
        if self._unwanted:
            self._remover = self._start_removing(self._unwanted.pop())
            self._tidy_soon()
        elif names := os.listdir(self._trash):
            # One `rm` takes a whole batch, while the next gathers beside it.
            batch = f"{self._trash}/{names[0]}"
            for name in names[1:]:
                try:
                    os.rename(f"{self._trash}/{name}", f"{batch}/{name}")
                except OSError:
                    self._unwanted.append(f"{self._trash}/{name}")
                    self._tidy_soon()
            self._remover = self._start_removing(batch)
        else:
            return
        self._tracker.children[self._remover] = (None, self._on_removed)

    def _start_removing(self, directory: str) -> int:
        argv = ["sh", "-c", REMOVE, directory]
        return start_process("/bin/sh", argv, {"PATH": os.defpath}, (0, 1, 2))

    def _on_removed(self, _code: int) -> None:
        self._remover = 0
