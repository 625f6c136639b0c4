"""Checkpoints in the spool: storing a node's part, reading it back verified, and rewinding output.

A part arrives in a draft folder, which takes the node's number as its name once everything in it
is durable. So a part that exists is whole, and no failure touches another checkpoint.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from xxhash import xxh3_64_intdigest

from minipool.checkpoint import manifest
from minipool.checkpoint.manifest import Entry, FileOrigin, Manifest
from minipool.errors import MinipoolError
from minipool.protocol.execution import checkpoint_name
from minipool.protocol.grant import FileGrant
from minipool.protocol.ids import RunId
from minipool.protocol.job_ad import plan
from minipool.system.home import Home
from minipool.system.rights import acting_as
from minipool.transfer import merging, spool, wire
from minipool.transfer.drafts import Drafts
from minipool.transfer.files import regular_file
from minipool.transfer.folder_writer import FolderWriter
from minipool.transfer.packer import Pieces, file_pieces
from minipool.transfer.wire import TransferError

MANIFEST = "manifest"
_SIGNS_OF_DAMAGE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EINVAL, errno.EIO)


class PartWriter(FolderWriter):
    def __init__(self, home: Home, drafts: Drafts, grant: FileGrant, part: wire.NewPart) -> None:
        run, directory = part.run, _new_checkpoint(home, part.run, part.sequence)
        name, lengths, folder = directory.name, _unseen_lengths(grant), grant.folders[run.node]
        self._manifest = Manifest(name, run.node, grant.nodes, part.platform, lengths, [], folder)
        spool.make_job_directory(home, run.cluster, run.proc)
        super().__init__(drafts, directory / str(run.node), home.spool, nullcontext, 0o600)

    def add(self, batch: wire.Batch) -> None:
        for piece in batch.pieces:
            if (name := piece.text_name).partition("/")[0] not in (wire.FILES, wire.SIDE):
                raise TransferError(errno.EACCES, f"{name} is no part of a checkpoint")
        super().add(batch)

    async def commit(self, authorise: Callable[[], object] = lambda: None) -> None:
        text = self._manifest._replace(entries=self.entries).encode()
        piece = wire.Piece(MANIFEST.encode(), 0, 0, 0, memoryview(text), xxh3_64_intdigest(text))
        super().add(wire.Batch([piece], last=True))
        await super().commit(authorise)


def stored_pieces(home: Home, grant: FileGrant, part: wire.StoredPart) -> Pieces:
    """Reads a checkpoint. Raises CORRUPT before the last piece of a damaged file."""
    run, sequence = part.run, part.sequence
    checkpoint = (
        _new_checkpoint(home, run, sequence) if sequence else _restored_checkpoint(home, grant, run)
    )
    name = MANIFEST
    try:
        for node, entry in _stored_entries(checkpoint, grant, run.node):
            name = entry.name
            if not (sequence and node == run.node):
                yield from _verified(f"{checkpoint}/{node}/{name}", entry)
    except manifest.DamagedManifestError as error:
        raise TransferError(wire.CORRUPT, str(error)) from None
    except manifest.NewerManifestError as error:
        raise TransferError(errno.ENOTSUP, str(error)) from None
    except OSError as error:
        problem = TransferError.of(error, f"read its {name}")
        if error.errno in _SIGNS_OF_DAMAGE:
            problem.number = wire.CORRUPT
        raise problem from None


def _stored_entries(checkpoint: Path, grant: FileGrant, node: int) -> list[merging.StoredFile]:
    """The node's own side folder, and unless it is a guest, the files for its folder."""
    entries = _manifest(checkpoint, node, grant.nodes).entries
    found = [(node, entry) for entry in entries if entry.name.partition("/")[0] == wire.SIDE]
    if sharers := {other for other, folder in enumerate(grant.folders) if folder == node}:
        parts = [_manifest(checkpoint, other, grant.nodes) for other in range(grant.nodes)]
        # A user's real folder gets back only what was taken from it.
        found += merging.restored(parts, sharers, grant.private if grant.sandbox else [""])
    return found


def _manifest(checkpoint: Path, node: int, nodes: int) -> Manifest:
    part = Manifest.decode((checkpoint / f"{node}/{MANIFEST}").read_bytes())
    if (part.name, part.node) != (checkpoint.name, node):
        raise TransferError(wire.CORRUPT, "its manifest belongs to another checkpoint or node")
    if part.nodes != nodes:
        message = f"it was made by {part.nodes} nodes, and the job now has {nodes}"
        raise TransferError(errno.EINVAL, message)
    return part


def conflicts(home: Home, grant: FileGrant, run: RunId, sequence: int) -> list[str]:
    """The names under which a gang has stored different files. None until every part is in."""
    checkpoint = _new_checkpoint(home, run, sequence)
    if len(os.listdir(checkpoint)) < grant.nodes:
        return []
    parts = [_manifest(checkpoint, node, grant.nodes) for node in range(grant.nodes)]
    return merging.conflicts(parts, grant.private)


def own_names(home: Home, grant: FileGrant, run: RunId, sequence: int) -> list[str]:
    entries = _stored_entries(_new_checkpoint(home, run, sequence), grant, run.node)
    return [entry.name for _, entry in entries if entry.origin == FileOrigin.UNCHANGED]


def _new_checkpoint(home: Home, run: RunId, sequence: int) -> Path:
    name = checkpoint_name(run.attempt, sequence)
    return spool.checkpoint_directory(home, run.cluster, run.proc, name)


def _verified(path: str, entry: Entry) -> Pieces:
    if stat.S_ISDIR(entry.mode):
        yield wire.Piece(os.fsencode(entry.name), entry.mode, entry.modified, origin=entry.origin)
        return
    status = os.stat(path)
    if status.st_size != entry.size:
        raise TransferError(
            wire.CORRUPT, f"{entry.name} has {status.st_size} bytes, not {entry.size}"
        )
    for piece in file_pieces(plan.Item(path, entry.name), status):
        if piece.last and piece.digest != entry.digest:
            raise TransferError(wire.CORRUPT, f"{entry.name} does not match its checksum")
        piece.mode, piece.modified, piece.origin = entry.mode, entry.modified, entry.origin
        yield piece


def rewind(home: Home, grant: FileGrant, run: RunId) -> dict[str, int]:
    """Drops the output of work that will be done again. Only a gang's first node to ask does."""
    if plan.appends(grant.ad):
        return {}  # what follows the checkpoint's part may be another job's
    directory = spool.make_ledger_directory(home, run.cluster, run.proc)
    with regular_file(f"{directory}/{run.attempt}-rewound", os.O_RDWR | os.O_CREAT) as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        if not os.fstat(marker).st_size:
            checkpoint = _restored_checkpoint(home, grant, run)
            for path, length in _stored_lengths(checkpoint, grant.nodes).items():
                with acting_as(grant.owner), suppress(FileNotFoundError):
                    if os.stat(path).st_size > length:
                        os.truncate(path, length)
            os.ftruncate(marker, 1)  # takes no room, so it works on a full disk too
    lengths = _lengths(grant)
    return {name: lengths.get(path, 0) for name, path in plan.streams(grant.ad).items()}


def _restored_checkpoint(home: Home, grant: FileGrant, run: RunId) -> Path:
    if grant.checkpoint is None:
        raise TransferError(errno.EACCES, "this attempt has no checkpoint to restore")
    return spool.checkpoint_directory(home, run.cluster, run.proc, grant.checkpoint)


def _stored_lengths(checkpoint: Path, nodes: int) -> dict[str, int]:
    """The lengths of Out and Err at a checkpoint. For a shared file, the greatest."""
    lengths: dict[str, int] = {}
    for node in range(nodes):
        with suppress(OSError, MinipoolError):  # that node reports it
            for path, length in _manifest(checkpoint, node, nodes).output_lengths.items():
                lengths[path] = max(length, lengths.get(path, 0))
    return lengths


def _unseen_lengths(grant: FileGrant) -> dict[str, int]:
    """The lengths to rewind to. As in HTCondor, streamed output is never taken back."""
    if not grant.sandbox:
        return {}
    paths = plan.streams(grant.ad)
    watched = {paths[name] for name in plan.streamed(grant.ad)}
    return {path: length for path, length in _lengths(grant).items() if path not in watched}


def _lengths(grant: FileGrant) -> dict[str, int]:
    lengths = {}
    with acting_as(grant.owner):
        for path in plan.streams(grant.ad).values():
            with suppress(OSError):
                lengths[path] = os.stat(path).st_size
    return lengths
