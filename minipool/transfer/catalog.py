"""What a sandbox held before its job began, by which the job's own changes are told."""

import contextlib
import errno
import json
import math
import os
import stat
from typing import NamedTuple

from minipool.checkpoint.manifest import Entry, FileOrigin
from minipool.protocol.job_ad import plan
from minipool.protocol.transfer import Site
from minipool.system.files import write_all
from minipool.transfer.files import digest_of
from minipool.transfer.wire import FILES, TransferError

CATALOG_FORMAT = 1
REREAD_BYTES = 16 * 1024 * 1024  # a file this small can be rewritten within one tick of the clock


class FileCatalog(NamedTuple):
    """What stage-in records for later orders, which another mover may get."""

    inputs: dict[str, list[int]]  # each file's `fingerprint` as it arrived
    earlier: dict[str, int] | None  # after a restore, how much of each stream was already back
    sent: dict[str, list[int]] = {}  # the `Version` of each that would come back to its source
    restored: dict[str, list[int]] = {}  # in a gang: each one's `FileOrigin`, size and time

    def save(self, site: Site) -> None:
        descriptor = os.open(site.notes, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            write_all(descriptor, json.dumps([CATALOG_FORMAT, *self]).encode())
        finally:
            os.close(descriptor)

    @classmethod
    def load(cls, site: Site) -> "FileCatalog":
        try:
            with open(site.notes, "rb", buffering=0) as file:
                text = file.read()
        except FileNotFoundError:
            return cls({}, None)
        match json.loads(text):
            case [version, *fields] if version == CATALOG_FORMAT and 2 <= len(fields) <= 4:
                return cls(*fields)
        raise ValueError(f"{site.notes} is damaged, or was written by a newer minipool")

    def is_changed(self, name: str, status: os.stat_result) -> bool:
        """Whether the job has written a file, going by size and time as HTCondor does."""
        return self.inputs.get(name, [])[:2] != fingerprint(status)[:2]

    def origin(self, name: str, status: os.stat_result) -> int:
        origin, *arrived = self.restored.get(name) or [
            FileOrigin.UNCHANGED,
            *self.inputs.get(name, []),
        ]
        if stat.S_ISDIR(status.st_mode):
            return origin if name in self.restored else FileOrigin.WRITTEN
        return origin if arrived[:2] == fingerprint(status)[:2] else FileOrigin.WRITTEN

    def differs(self, name: str, path: str, status: os.stat_result) -> bool:
        """Whether a file differs in any way from how it arrived, a chmod or rename included."""
        if self.inputs.get(name) != fingerprint(status):
            return True
        sent = self.sent.get(name)
        return bool(sent and status.st_size <= REREAD_BYTES and digest_of(path) != sent[0])


def fingerprint(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode, status.st_ino]


def catalog_inputs(site: Site, items: list[plan.Item], entries: list[Entry]) -> FileCatalog:
    """Records the inputs that have just arrived. Refuses two that differ and have one name."""
    digests: dict[str, int] = {}
    for entry in entries:
        if digests.setdefault(entry.name, entry.digest) != entry.digest:
            raise TransferError(errno.EEXIST, f"two inputs arrive as {entry.name}; rename one")
    inputs = {name: fingerprint(os.lstat(os.path.join(site.directory, name))) for name in digests}
    returning = _returning(site, items)
    sent = {
        name: [digest, inputs[name][3]]
        for name, digest in digests.items()
        if not stat.S_ISDIR(inputs[name][3])
        and not returning.isdisjoint([*plan.with_parents(name), ""])
    }
    return FileCatalog(inputs, None, sent)


def _returning(site: Site, items: list[plan.Item]) -> set[str]:
    """The inputs that, as outputs, would go back to where they came from. "" stands for all."""
    if plan.copies_folder(site.ad):
        return {""}
    same = os.path.normpath
    return {each.name for each in items if same(each.path) == same(plan.in_iwd(site.ad, each.name))}


def after_restore(site: Site, catalog: FileCatalog, restored: list[Entry]) -> FileCatalog:
    """Records a restore. A restored file stems from the first input, not one edited since."""
    began = (site.ad.get("JobStartDate", math.inf) + 1) * 10**9
    names = (entry.name.removeprefix(f"{FILES}/") for entry in restored)
    edited = [name for name in names if name in catalog.sent and catalog.inputs[name][1] > began]
    if site.sandbox and plan.is_gang(site.ad):
        catalog = catalog._replace(
            restored=_as_restored(site, {e.name: e.origin for e in restored})
        )
    return catalog._replace(
        sent=catalog.sent | {name: [0, catalog.sent[name][1]] for name in edited}
    )


def after_refresh(
    site: Site, catalog: FileCatalog, own: list[str], fetched: list[Entry]
) -> FileCatalog:
    """Records other nodes' new files, and removes those no longer in the checkpoint."""
    origins = dict.fromkeys(own, FileOrigin.UNCHANGED) | {e.name: e.origin for e in fetched}
    restored = _as_restored(site, origins)
    for name in sorted(catalog.restored.keys() - restored.keys(), reverse=True):
        with contextlib.suppress(OSError):  # it is gone, or a folder that holds more
            status = os.stat(path := os.path.join(site.directory, name))
            if catalog.origin(name, status) == FileOrigin.BORROWED:
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
    return catalog._replace(restored=restored)


def _as_restored(site: Site, origins: dict[str, int]) -> dict[str, list[int]]:
    """`FileCatalog.restored`, from the names in a checkpoint."""
    found = {}
    for stored, origin in origins.items():
        top, _, name = stored.partition("/")
        if top == FILES and name:
            found[name] = [origin, *fingerprint(os.stat(os.path.join(site.directory, name)))[:2]]
    return found
