"""Appending a sandbox's stdout or stderr to the file on the submit side, each byte exactly once.

A ledger in the spool counts the bytes of one run's stream that have been appended, so the file
itself may be shared with the other nodes of a gang. Before each write the ledger says where the
bytes are about to go; after a crash, looking there shows whether they did.

A ledger that comes from a backup is behind the node, and the file may or may not be. The node's
receipt for its last bytes shows which, in the same way.
"""

import errno
import os
import struct

from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from minipool.protocol.grant import FileGrant
from minipool.protocol.job_ad import plan
from minipool.system.home import Home
from minipool.transfer import spool
from minipool.transfer.durability import Unflushed
from minipool.transfer.files import owners_rights, regular_file
from minipool.transfer.wire import Append, Receipt, Reply, TransferError

LEDGER_FORMAT = 1
_RECORD = struct.Struct("!B4Q")


def _save(ledger: int, write: Receipt) -> None:
    os.pwrite(ledger, _RECORD.pack(LEDGER_FORMAT, *astuple(write)), 0)


def _holds(file: int, write: Receipt) -> bool:
    return xxh3_64_intdigest(os.pread(file, write.length, write.position)) == write.digest


def stream_path(grant: FileGrant, name: str) -> str:
    if not grant.sandbox or (path := plan.streams(grant.ad).get(name)) is None:
        raise TransferError(errno.EACCES, f"{name} is not among the job's outputs")
    return path


async def append(home: Home, grant: FileGrant, request: Append) -> Reply:
    """Adds bytes to a stream's file. The reply counts those that are now durably there."""
    path, run = stream_path(grant, request.name), request.run
    unflushed = Unflushed()
    try:
        directory = spool.make_ledger_directory(home, run.cluster, run.proc)
        name = f"{directory}/{run.attempt}-{run.node}{request.name}"
        with regular_file(name, os.O_RDWR | os.O_CREAT, 0o600) as ledger:
            with owners_rights(grant):
                reply = _append(grant, request, path, ledger, unflushed)
            unflushed.add(os.dup(ledger))
        await unflushed.flush()
    except OSError as error:
        raise TransferError.of(error, f"write {path}") from None
    finally:
        unflushed.close()
    return reply


def _append(
    grant: FileGrant, request: Append, path: str, ledger: int, unflushed: Unflushed
) -> Reply:
    record = os.pread(ledger, _RECORD.size, 0)
    if record and record[0] > LEDGER_FORMAT:
        raise OSError(errno.ENOTSUP, "its ledger was written by a newer minipool")
    keeps = grant.nodes > 1 or grant.checkpoint or plan.appends(grant.ad)
    if not record and not os.path.lexists(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | (0 if record or keeps else os.O_TRUNC)
    with regular_file(path, flags) as file:
        unflushed.add(os.dup(file))
        last = Receipt(*_RECORD.unpack(record)[1:]) if record else Receipt(0)
        done, receipt = last.offset, None
        for write in (last, request.receipt):
            if write and write.end > done and _holds(file, write):
                done = write.end
        data = request.data[done - request.offset :] if request.offset <= done else b""
        try:
            while data:
                end = os.fstat(file).st_size
                _save(ledger, receipt := Receipt(done, end, len(data), xxh3_64_intdigest(data)))
                written = os.write(file, data)
                done, data = done + written, data[written:]
        finally:
            _save(ledger, Receipt(done))
    return Reply(count=done, receipt=receipt)
