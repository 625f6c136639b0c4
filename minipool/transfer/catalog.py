"""What a sandbox held before its job began, by which the job's own changes are told."""

import contextlib
import errno
import json
import math
import os
import stat

from minipool.checkpoint.manifest import Entry, FileOrigin
from minipool.protocol.job_ad import plan
from minipool.protocol.message import Ad
from minipool.protocol.transfer import Site
from minipool.system.files import write_all
from minipool.transfer.files import digest_of
from minipool.transfer.wire import FILES, TransferError

CATALOG_FORMAT = 1
REREAD_BYTES = 16 * 1024 * 1024  # a file this small can be rewritten within one tick of the clock


class FileCatalog:
    """What stage-in records for later orders, which another mover may get."""

    def __init__(self, site: Site) -> None:
        self.site, self.ad, self.directory = site, site.ad, site.directory
        self.inputs: dict[str, list[int]] = {}  # each file's `fingerprint` as it arrived
        self.earlier: dict[str, int] | None = None  # after a restore, each stream's length so far
        self.sent: dict[str, list[int]] = {}  # the `Version` of each that would replace its source
        self.restored: dict[str, list[int]] = {}  # in a gang: each one's origin, size and time

    def save(self) -> None:
        fields = [CATALOG_FORMAT, self.inputs, self.earlier, self.sent, self.restored]
        descriptor = os.open(self.site.notes, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            write_all(descriptor, json.dumps(fields).encode())
        finally:
            os.close(descriptor)

    @classmethod
    def load(cls, site: Site) -> "FileCatalog":
        catalog = cls(site)
        with contextlib.suppress(FileNotFoundError), open(site.notes, "rb", buffering=0) as file:
            match json.loads(file.read()):
                case [version, *fields] if version == CATALOG_FORMAT and 2 <= len(fields) <= 4:
                    catalog.inputs, catalog.earlier, *later = fields
                    catalog.sent, catalog.restored, *_ = (*later, {}, {})
                case _:
                    raise ValueError(f"{site.notes} is damaged, or was written by a newer minipool")
        return catalog

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def name_of(self, path: str) -> str:
        return os.path.relpath(self.path(path), self.directory)

    def is_changed(self, name: str, status: os.stat_result) -> bool:
        """Whether the job has written a file, going by size and time as HTCondor does."""
        return self.inputs.get(name, [])[:2] != fingerprint(status)[:2]

    def origin(self, name: str, status: os.stat_result) -> int:
        as_input = [FileOrigin.UNCHANGED, *self.inputs.get(name, [])]
        origin, *arrived = self.restored.get(name) or as_input
        if stat.S_ISDIR(status.st_mode):
            return origin if name in self.restored else FileOrigin.WRITTEN
        return origin if arrived[:2] == fingerprint(status)[:2] else FileOrigin.WRITTEN

    def differs(self, name: str, status: os.stat_result) -> bool:
        """Whether a file differs in any way from how it arrived, a chmod or rename included."""
        if self.inputs.get(name) != fingerprint(status):
            return True
        sent, path = self.sent.get(name), self.path(name)
        return bool(sent and status.st_size <= REREAD_BYTES and digest_of(path) != sent[0])

    def add_inputs(self, items: list[plan.Item], entries: list[Entry]) -> None:
        """Records the inputs that have just arrived. Refuses two that differ and have one name."""
        digests: dict[str, int] = {}
        returning = _returning(self.ad, items)
        for name, digest in ((entry.name, entry.digest) for entry in entries):
            if digests.setdefault(name, digest) != digest:
                raise TransferError(errno.EEXIST, f"two inputs arrive as {name}; rename one")
            self.inputs[name] = fingerprint(status := os.lstat(self.path(name)))
            if not stat.S_ISDIR(status.st_mode) and returning & {*plan.with_parents(name), ""}:
                self.sent[name] = [digest, status.st_mode]

    def add_restored(self, entries: list[Entry]) -> None:
        """Records a restore. A restored file stems from the first input, not one edited since."""
        began = (self.ad.get("JobStartDate", math.inf) + 1) * 10**9
        for name in (entry.name.removeprefix(f"{FILES}/") for entry in entries):
            if name in self.sent and self.inputs[name][1] > began:
                self.sent[name][0] = 0
        if self.site.sandbox and plan.is_gang(self.ad):
            self.restored = self._as_restored({entry.name: entry.origin for entry in entries})

    def refresh(self, own: list[str], fetched: list[Entry]) -> None:
        """Records other nodes' new files, and removes those no longer in the checkpoint."""
        origins = dict.fromkeys(own, FileOrigin.UNCHANGED) | {e.name: e.origin for e in fetched}
        restored = self._as_restored(origins)
        for name in sorted(self.restored.keys() - restored.keys(), reverse=True):
            with contextlib.suppress(OSError):  # it is gone, or a folder that holds more
                status = os.stat(path := self.path(name))
                if self.origin(name, status) == FileOrigin.BORROWED:
                    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
        self.restored = restored

    def _as_restored(self, origins: dict[str, int]) -> dict[str, list[int]]:
        """`restored`, from the names in a checkpoint."""
        found = {}
        for stored, origin in origins.items():
            top, _, name = stored.partition("/")
            if top == FILES and name:
                found[name] = [origin, *fingerprint(os.stat(self.path(name)))[:2]]
        return found


def fingerprint(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode, status.st_ino]


def _returning(ad: Ad, items: list[plan.Item]) -> set[str]:
    """The inputs that, as outputs, would go back to where they came from. "" stands for all."""
    if plan.copies_folder(ad):
        return {""}
    same = os.path.normpath
    return {each.name for each in items if same(each.path) == same(plan.in_iwd(ad, each.name))}
