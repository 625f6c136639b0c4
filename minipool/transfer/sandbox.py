"""Which of the files in a run's directory are its outputs, and which its checkpoint.

Pieces are made with the job's rights, for the job can change whatever is looked at. Notes are the
mover's own.
"""

import errno
import functools
import json
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from minipool.protocol.transfer import Site, StoreCheckpoint
from minipool.transfer import plan
from minipool.transfer.packer import Pieces, fail, pieces_of
from minipool.transfer.plan import Item
from minipool.transfer.wire import FILES, SIDE, TransferError

NOTES_FORMAT = 1


class Notes(NamedTuple):
    """What stage-in leaves for later orders, which another mover may get."""

    inputs: dict[str, list[int]]  # each file's `fingerprint` as it arrived
    earlier: dict[str, int] | None  # after a restore, how much of each stream was already home

    def save(self, site: Site) -> None:
        with open(site.notes, "w", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(json.dumps([NOTES_FORMAT, *self]))

    @classmethod
    def load(cls, site: Site) -> "Notes":
        try:
            with open(site.notes, "rb", buffering=0) as file:
                text = file.read()
        except FileNotFoundError:
            return cls({}, None)
        match json.loads(text):
            case [version, inputs, earlier] if version == NOTES_FORMAT:
                return cls(inputs, earlier)
        raise ValueError(f"{site.notes} is damaged, or was written by a newer minipool")

    def is_changed(self, name: str, status: os.stat_result) -> bool:
        return self.inputs.get(name) != fingerprint(status)


def fingerprint(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


def output_pieces(site: Site, notes: Notes, on_problem: Callable[[TransferError], None]) -> Pieces:
    entries = plan.listed(site.ad, "TransferOutput")
    if entries is not None:
        items = [Item(_path(site, e), plan.arrival_name(site.ad, e)) for e in entries]
        yield from pieces_of(items, on_problem)
    else:
        yield from _changes(site, notes, "", plan.has_nested_output(site.ad), on_problem)


def checkpoint_pieces(order: StoreCheckpoint, notes: Notes) -> Pieces:
    """Files keep their paths, since they are to come back to the same places."""
    if order.files != "none":
        yield from _checkpoint_files(order.site, notes)
    if order.side is not None:
        yield from pieces_of([Item(order.side, SIDE)])


def _checkpoint_files(site: Site, notes: Notes) -> Pieces:
    entries = plan.listed(site.ad, "TransferCheckpoint")
    if entries is None and not site.sandbox:
        return  # its files are on a shared file system, and stay there
    if entries is not None:
        yield from pieces_of(_checkpoint_item(site, entry) for entry in entries)
    else:
        yield from _changes(site, notes, f"{FILES}/", True, fail)


def _changes(
    site: Site, notes: Notes, prefix: str, nested: bool, on_problem: Callable[[TransferError], None]
) -> Pieces:
    """The new and changed files, under names that begin with `prefix`."""

    def wanted(name: str, status: os.stat_result) -> bool:
        name = name.removeprefix(prefix)
        if stat.S_ISREG(status.st_mode):
            return notes.is_changed(name, status)
        return nested and stat.S_ISDIR(status.st_mode) and not os.path.islink(_path(site, name))

    def unless_gone(problem: TransferError) -> None:
        """Nobody asked for a dangling link, or for a file that the program has just removed."""
        if problem.number not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            on_problem(problem)

    items = [Item(_path(site, name), prefix + name) for name in _own_names(site)]
    return pieces_of(items, unless_gone, wanted)


def _checkpoint_item(site: Site, entry: str) -> Item:
    name = os.path.relpath(_path(site, entry), site.directory)
    if name == ".":
        return Item(site.directory, FILES)
    if not plan.is_inside(name):
        raise TransferError(errno.EINVAL, f"{entry} is outside the job's working directory")
    return Item(_path(site, name), f"{FILES}/{name}")


def _own_names(site: Site) -> list[str]:
    executable = plan.layout(site.ad).executable
    names = sorted(os.listdir(site.directory))
    return [name for name in names if name != executable and not name.startswith(plan.RESERVED)]


def _path(site: Site, name: str) -> str:
    return os.path.join(site.directory, name)
