"""Which of the files in a run's directory are its outputs, and which its checkpoint.

Pieces are made with the job's rights, for the job can change whatever is looked at. Notes are the
mover's own.
"""

import contextlib
import errno
import functools
import json
import math
import os
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from minipool.checkpoint.manifest import Entry, Origin
from minipool.protocol.codes import Transferred
from minipool.protocol.transfer import Site, StoreCheckpoint
from minipool.transfer import plan
from minipool.transfer.files import digest_of
from minipool.transfer.folder import CACHE, Folder
from minipool.transfer.names import RESERVED
from minipool.transfer.packer import Pieces, fail, pieces_of
from minipool.transfer.plan import Item
from minipool.transfer.wire import FILES, SIDE, TransferError, Version, listing

NOTES_FORMAT = 1
REREAD_BYTES = 16 * 1024 * 1024  # a file this small can be rewritten within one tick of the clock


class Notes(NamedTuple):
    """What stage-in leaves for later orders, which another mover may get."""

    inputs: dict[str, list[int]]  # each file's `fingerprint` as it arrived
    earlier: dict[str, int] | None  # after a restore, how much of each stream was already home
    sent: dict[str, list[int]] = {}  # the `Version` of each that would come home to its source
    restored: dict[str, list[int]] = {}  # in a gang: each one's `Origin`, size and time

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
            case [version, *fields] if version == NOTES_FORMAT and 2 <= len(fields) <= 4:
                return cls(*fields)
        raise ValueError(f"{site.notes} is damaged, or was written by a newer minipool")

    def is_changed(self, name: str, status: os.stat_result) -> bool:
        """As HTCondor tells: by size and time of last write."""
        return self.inputs.get(name, [])[:2] != fingerprint(status)[:2]

    def origin(self, name: str, status: os.stat_result) -> int:
        origin, *arrived = self.restored.get(name) or [Origin.UNCHANGED, *self.inputs.get(name, [])]
        if stat.S_ISDIR(status.st_mode):
            return origin if name in self.restored else Origin.WRITTEN
        return origin if arrived[:2] == fingerprint(status)[:2] else Origin.WRITTEN

    def differs(self, name: str, path: str, status: os.stat_result) -> bool:
        """In any way, a chmod or a rename included."""
        if self.inputs.get(name) != fingerprint(status):
            return True
        sent = self.sent.get(name)
        return bool(sent and status.st_size <= REREAD_BYTES and digest_of(path) != sent[0])


def fingerprint(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode, status.st_ino]


def notes_on(site: Site, entries: list[Entry]) -> Notes:
    """On the inputs that have just arrived. Refuses two that differ and have one name."""
    digests: dict[str, int] = {}
    for entry in entries:
        if digests.setdefault(entry.name, entry.digest) != entry.digest:
            raise TransferError(errno.EEXIST, f"two inputs arrive as {entry.name}; rename one")
    inputs = {name: fingerprint(os.lstat(_path(site, name))) for name in digests}
    homely = plan.inputs_from_own_place(site.ad)
    sent = {
        name: [digest, inputs[name][3]]
        for name, digest in digests.items()
        if not stat.S_ISDIR(inputs[name][3]) and not homely.isdisjoint([*plan.lineage(name), ""])
    }
    return Notes(inputs, None, sent)


def after_restore(site: Site, notes: Notes, restored: list[Entry]) -> Notes:
    """A restored file stems from the input as it first was, not from one edited since."""
    began = (site.ad.get("JobStartDate", math.inf) + 1) * 10**9
    names = {
        e.name.removeprefix(f"{FILES}/"): e for e in restored if e.name.startswith(f"{FILES}/")
    }
    if site.sandbox and plan.is_gang(site.ad):
        found = {
            n: [e.origin, *fingerprint(os.lstat(_path(site, n)))[:2]] for n, e in names.items()
        }
        notes = notes._replace(restored=found)
    edited = [name for name in names if name in notes.sent and notes.inputs[name][1] > began]
    return notes._replace(sent=notes.sent | {name: [0, notes.sent[name][1]] for name in edited})


def absent_entries(site: Site, notes: Notes, attribute: str) -> list[str]:
    """Those of a list that this node of a gang has not got, though another node may."""

    def is_absent(entry: str) -> bool:
        try:
            status = os.stat(_path(site, entry))
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:  # sending it will say what is wrong
            return False
        origin = notes.origin(os.path.relpath(_path(site, entry), site.directory), status)
        return origin == Origin.BORROWED and not stat.S_ISDIR(status.st_mode)

    entries = plan.listed(site.ad, attribute) if plan.is_gang(site.ad) else None
    return list(filter(is_absent, entries or ()))


def _present_entries(site: Site, notes: Notes, attribute: str) -> list[str] | None:
    entries, absent = plan.listed(site.ad, attribute), set(absent_entries(site, notes, attribute))
    return entries and [entry for entry in entries if entry not in absent]


def _pieces(
    site: Site,
    notes: Notes,
    items: Iterable[Item],
    on_problem: Callable[[TransferError], None] = fail,
    wanted: Callable[[str, os.stat_result], bool] = lambda name, status: True,
    folder: Folder | None = None,
) -> Pieces:
    """`pieces_of`. In a gang each has its `Origin`, and what is borrowed is left out."""
    if not plan.is_gang(site.ad):
        yield from pieces_of(items, on_problem, wanted, folder)
        return
    origin: int = Origin.WRITTEN

    def note_origin(item: Item, name: str, status: os.stat_result) -> bool:
        nonlocal origin
        path = f"{item.path}/{name.removeprefix(item.name)}"
        origin = notes.origin(os.path.relpath(path, site.directory), status)
        return (origin != Origin.BORROWED or stat.S_ISDIR(status.st_mode)) and wanted(name, status)

    for item in items:
        for piece in pieces_of([item], on_problem, functools.partial(note_origin, item), folder):
            if origin != Origin.BORROWED:
                piece.origin = origin
                yield piece


def output_pieces(site: Site, notes: Notes, on_problem: Callable[[TransferError], None]) -> Pieces:
    entries = _present_entries(site, notes, "TransferOutput")
    if entries is None:
        pieces = _unlisted_outputs(site, notes, on_problem)
    else:
        items = [Item(_path(site, e), plan.arrival_name(site.ad, e)) for e in entries]
        pieces = _pieces(site, notes, items, on_problem)
    versions = {} if plan.is_spooled(site.ad) else notes.sent  # then it is for `fetch` to compare
    for piece in pieces:
        if piece.last and (sent := versions.get(piece.text_name)):
            piece.sent = Version(*sent)
        yield piece


def _unlisted_outputs(
    site: Site, notes: Notes, on_problem: Callable[[TransferError], None]
) -> Pieces:
    """What is new or changed. Whatever of that cannot come home is reported."""
    nested = plan.has_nested_output(site.ad)
    folder = Folder(as_it_is=True) if plan.copies_folder(site.ad) else None
    left: list[str] = []

    def wanted(name: str, status: os.stat_result) -> bool:
        path, mode = _path(site, name), status.st_mode
        if stat.S_ISDIR(mode) and not os.path.islink(path):
            if not nested and _holds_changes(site, notes, name):
                left.append(f"{name}/")
            return nested and os.path.basename(name) != CACHE
        if stat.S_ISREG(mode) or (folder and stat.S_ISLNK(mode) and folder.keeps_link(path, name)):
            return notes.differs(name, path, status) if folder else notes.is_changed(name, status)
        if nested:
            left.append(name)
        return False

    for piece in _pieces(site, notes, _own_items(site), _unless_gone(on_problem), wanted, folder):
        # A folder that was sent may have been removed at home since.
        if not (stat.S_ISDIR(piece.mode) and _was_folder(notes, piece.text_name)):
            yield piece
    if left:
        why = "Special files and some links" if nested else "Without transfer_output_files, folders"
        on_problem(TransferError(Transferred.NOTE, f"{why} do not come home: {listing(left)}"))
    if folder and (gone := [n for n in notes.sent if not os.path.lexists(_path(site, n))]):
        text = f"The job removed files from its copy of the folder only: {listing(gone)}"
        on_problem(TransferError(Transferred.NOTE, text))


def _was_folder(notes: Notes, name: str) -> bool:
    return any(map(stat.S_ISDIR, notes.inputs.get(name, [])[3:4]))


def _holds_changes(site: Site, notes: Notes, name: str) -> bool:
    for folder, _, files in os.walk(_path(site, name)):
        for file in files if os.path.basename(folder) != CACHE else ():
            path = f"{folder}/{file}"
            with contextlib.suppress(OSError):
                if notes.is_changed(path.removeprefix(_path(site, "")), os.stat(path)):
                    return True
    return False


def checkpoint_pieces(order: StoreCheckpoint, notes: Notes) -> Pieces:
    """Files keep their paths, since they are to come back to the same places."""
    if order.files != "none":
        yield from _checkpoint_files(order.site, notes)
    if order.side is not None:
        yield from pieces_of([Item(order.side, SIDE)])


def _checkpoint_files(site: Site, notes: Notes) -> Pieces:
    entries = _present_entries(site, notes, "TransferCheckpoint")
    if entries is None and not site.sandbox:
        return  # its files are on a shared file system, and stay there
    if entries is not None:
        yield from _pieces(site, notes, (_checkpoint_item(site, entry) for entry in entries))
    else:
        yield from _changes(site, notes)


def _changes(site: Site, notes: Notes) -> Pieces:
    """The new and changed files at any depth, under the names that a checkpoint gives them."""

    def wanted(name: str, status: os.stat_result) -> bool:
        name = name.removeprefix(f"{FILES}/")
        if stat.S_ISREG(status.st_mode):
            return notes.is_changed(name, status)
        return stat.S_ISDIR(status.st_mode) and not os.path.islink(_path(site, name))

    return _pieces(site, notes, _own_items(site, f"{FILES}/"), _unless_gone(fail), wanted)


def _unless_gone(on_problem: Callable[[TransferError], None]) -> Callable[[TransferError], None]:
    """Nobody asked for a dangling link, or for a file that the program has just removed."""
    gone = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    return lambda problem: None if problem.number in gone else on_problem(problem)


def _checkpoint_item(site: Site, entry: str) -> Item:
    name = os.path.relpath(_path(site, entry), site.directory)
    if name == ".":
        return Item(site.directory, FILES)
    if not plan.is_inside(name):
        raise TransferError(errno.EINVAL, f"{entry} is outside the job's working directory")
    return Item(_path(site, name), f"{FILES}/{name}")


def _own_items(site: Site, prefix: str = "") -> list[Item]:
    programs = {plan.layout(site.ad).executable}
    programs.update(map(os.path.basename, plan.listed(site.ad, "GuestCmds") or ()))
    names = (name for name in sorted(os.listdir(site.directory)) if not name.startswith(RESERVED))
    return [Item(_path(site, name), prefix + name) for name in names if name not in programs]


def _path(site: Site, name: str) -> str:
    return os.path.join(site.directory, name)
