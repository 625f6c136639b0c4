"""Which of the files in a run's directory are its outputs, and which its checkpoint.

Pieces are made with the job's rights, for the job can change whatever is looked at. The catalog is
the mover's own.
"""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Callable, Iterable

from minipool.checkpoint.manifest import FileOrigin
from minipool.protocol.codes import Transferred
from minipool.protocol.job_ad import plan
from minipool.protocol.job_ad.plan import Item
from minipool.protocol.job_ad.urls import last_name
from minipool.protocol.transfer import StoreCheckpoint
from minipool.transfer.catalog import FileCatalog
from minipool.transfer.folder import CACHE, FolderRules
from minipool.transfer.names import RESERVED
from minipool.transfer.packer import Pieces, fail, pieces_of
from minipool.transfer.urls.uploads import Uploads
from minipool.transfer.wire import FILES, SIDE, TransferError, Version, listing


def absent_entries(catalog: FileCatalog, attribute: str) -> list[str]:
    """The entries of a list that this node of a gang has not got, though another may."""

    def is_absent(entry: str) -> bool:
        try:
            status = os.stat(catalog.path(entry))
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:  # sending it will say what is wrong
            return False
        origin = catalog.origin(catalog.name_of(entry), status)
        return origin == FileOrigin.BORROWED and not stat.S_ISDIR(status.st_mode)

    entries = plan.listed(catalog.ad, attribute) if plan.is_gang(catalog.ad) else None
    return list(filter(is_absent, entries or ()))


def _present_entries(catalog: FileCatalog, attribute: str) -> list[str] | None:
    entries, absent = plan.listed(catalog.ad, attribute), set(absent_entries(catalog, attribute))
    return entries and [entry for entry in entries if entry not in absent]


def _pieces(
    catalog: FileCatalog,
    items: Iterable[Item],
    on_problem: Callable[[TransferError], None] = fail,
    wanted: Callable[[str, os.stat_result], bool] = lambda name, status: True,
    folder: FolderRules | None = None,
    uploads: Uploads | None = None,
) -> Pieces:
    """Walks `items`. In a gang pieces have a `FileOrigin`; other nodes' files are left out."""
    is_gang = plan.is_gang(catalog.ad)
    if not (is_gang or uploads):
        yield from pieces_of(items, on_problem, wanted, folder)
        return
    origin: int = FileOrigin.WRITTEN

    def note_origin(item: Item, name: str, status: os.stat_result) -> bool:
        nonlocal origin
        path = f"{item.path}/{name.removeprefix(item.name)}".removesuffix("/")
        if is_gang:
            origin = catalog.origin(catalog.name_of(path), status)
        is_ours = origin != FileOrigin.BORROWED or stat.S_ISDIR(status.st_mode)
        if not (is_ours and wanted(name, status)):
            return False
        return not (uploads and stat.S_ISREG(status.st_mode) and uploads.take(path, name))

    for item in items:
        for piece in pieces_of([item], on_problem, functools.partial(note_origin, item), folder):
            is_remote = uploads and stat.S_ISDIR(piece.mode) and uploads.url_of(piece.text_name)
            if origin != FileOrigin.BORROWED and not is_remote:
                piece.origin = origin
                yield piece


def output_pieces(
    catalog: FileCatalog, on_problem: Callable[[TransferError], None], uploads: Uploads | None
) -> Pieces:
    """The outputs that come home. `uploads` takes those that go to URLs."""
    entries = _present_entries(catalog, "TransferOutput")
    if entries is None:
        pieces = _unlisted_outputs(catalog, on_problem, uploads)
    else:
        items = [Item(catalog.path(e), plan.arrival_name(catalog.ad, e)) for e in entries]
        pieces = _pieces(catalog, items, on_problem, uploads=uploads)
    versions = {} if plan.is_spooled(catalog.ad) else catalog.sent  # then `fetch` compares
    for piece in pieces:
        if piece.last and (sent := versions.get(piece.text_name)):
            piece.sent = Version(*sent)
        yield piece


def _unlisted_outputs(
    catalog: FileCatalog, on_problem: Callable[[TransferError], None], uploads: Uploads | None
) -> Pieces:
    """The new and changed files. Those that cannot be sent back are reported."""
    nested = plan.has_nested_output(catalog.ad)
    folder = FolderRules(as_it_is=True) if plan.copies_folder(catalog.ad) else None
    left: list[str] = []

    def wanted(name: str, status: os.stat_result) -> bool:
        path, mode = catalog.path(name), status.st_mode
        if stat.S_ISDIR(mode) and not os.path.islink(path):
            if not nested and _holds_changes(catalog, name):
                left.append(f"{name}/")
            return nested and os.path.basename(name) != CACHE
        if stat.S_ISREG(mode) or (folder and stat.S_ISLNK(mode) and folder.keeps_link(path, name)):
            return catalog.differs(name, status) if folder else catalog.is_changed(name, status)
        if nested:
            left.append(name)
        return False

    own = _own_items(catalog)
    for piece in _pieces(catalog, own, unless_gone(on_problem), wanted, folder, uploads):
        # A folder that was sent may have been removed on the submit side since.
        if not (stat.S_ISDIR(piece.mode) and _was_folder(catalog, piece.text_name)):
            yield piece
    if left:
        why = "Special files and some links" if nested else "Without transfer_output_files, folders"
        kind = Transferred.CONFLICT if folder else Transferred.NOTE
        on_problem(TransferError(kind, f"{why} do not come home: {listing(left)}"))
    if folder and (gone := _removed(catalog)):
        text = f"The job removed or renamed these in its copy of the folder only: {listing(gone)}"
        on_problem(TransferError(Transferred.CONFLICT, text))


def _removed(catalog: FileCatalog) -> list[str]:
    """The inputs that are gone. A folder stands for all that was in it."""
    gone = {name for name in catalog.inputs if not os.path.lexists(catalog.path(name))}
    return sorted(name for name in gone if os.path.dirname(name) not in gone)


def _was_folder(catalog: FileCatalog, name: str) -> bool:
    return any(map(stat.S_ISDIR, catalog.inputs.get(name, [])[3:4]))


def _holds_changes(catalog: FileCatalog, name: str) -> bool:
    for folder, _, files in os.walk(catalog.path(name)):
        for file in files if os.path.basename(folder) != CACHE else ():
            path = f"{folder}/{file}"
            with contextlib.suppress(OSError):
                if catalog.is_changed(path.removeprefix(catalog.path("")), os.stat(path)):
                    return True
    return False


def checkpoint_pieces(order: StoreCheckpoint, catalog: FileCatalog) -> Pieces:
    """The files of a checkpoint, with the paths that they are to be restored to."""
    entries = [] if order.files == "none" else _present_entries(catalog, "TransferCheckpoint")
    if entries is not None:
        yield from _pieces(catalog, (_checkpoint_item(catalog, entry) for entry in entries))
    elif catalog.site.sandbox:  # else its files are on a shared file system, and stay there
        yield from _changes(catalog)
    if order.side is not None:
        yield from pieces_of([Item(order.side, SIDE)])


def _changes(catalog: FileCatalog) -> Pieces:
    """The new and changed files at any depth, under the names that a checkpoint gives them."""

    def wanted(name: str, status: os.stat_result) -> bool:
        name = name.removeprefix(f"{FILES}/")
        if stat.S_ISREG(status.st_mode):
            return catalog.is_changed(name, status)
        return stat.S_ISDIR(status.st_mode) and not os.path.islink(catalog.path(name))

    return _pieces(catalog, _own_items(catalog, f"{FILES}/"), unless_gone(fail), wanted)


def unless_gone(on_problem: Callable[[TransferError], None]) -> Callable[[TransferError], None]:
    """Wraps `on_problem`, to ignore dangling links and files that have just been removed."""
    gone = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    return lambda problem: None if problem.number in gone else on_problem(problem)


def _checkpoint_item(catalog: FileCatalog, entry: str) -> Item:
    name = catalog.name_of(entry)
    if name == ".":
        return Item(catalog.directory, FILES)
    if not plan.is_inside(name):
        raise TransferError(errno.EINVAL, f"{entry} is outside the job's working directory")
    return Item(catalog.path(name), f"{FILES}/{name}")


def _own_items(catalog: FileCatalog, prefix: str = "") -> list[Item]:
    programs = {plan.executable_name(catalog.ad)}
    programs.update(map(last_name, plan.listed(catalog.ad, "GuestCmds") or ()))
    names = sorted(n for n in os.listdir(catalog.directory) if not n.startswith(RESERVED))
    return [Item(catalog.path(name), prefix + name) for name in names if name not in programs]
