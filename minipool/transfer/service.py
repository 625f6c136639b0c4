"""The head's side of every transfer: who may do what, and the transfers under way.

The file server runs it behind its socket. The mover of a node on the head runs it directly.
Every request about a run is checked against the queue on disk, and again before any rename.
"""

import asyncio
import errno
import functools
import json
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from minipool.errors import MinipoolError
from minipool.protocol.grant import FileGrant
from minipool.protocol.identity import Principal
from minipool.protocol.ids import RunId
from minipool.protocol.job_ad import plan
from minipool.system.home import Home
from minipool.system.rights import acting_as
from minipool.transfer import appends, areas, parts, wire
from minipool.transfer.conflicts import Placer, label_of
from minipool.transfer.destinations import Destinations, written_meanwhile
from minipool.transfer.drafts import Drafts, remove_orphans
from minipool.transfer.files import owners_rights, read_at
from minipool.transfer.folder import FolderRules
from minipool.transfer.gang_outputs import GangPlacer
from minipool.transfer.packer import Packer, Pieces, pieces_of
from minipool.transfer.unpacker import Unpacker
from minipool.transfer.wire import Reply, TransferError

MAX_OPEN_TRANSFERS = 256  # for each key; more wait their turn
ABANDONED_SECONDS = 120.0
REVIEW_SECONDS = 1.0

Subject = wire.Readable | wire.Writable


@dataclass(slots=True)
class _Transfer:
    id: int
    end: Packer | Unpacker
    next_index: int = 0
    heard: float = 0.0


class Service:
    def __init__(self, home: Home, grant_of: Callable[[RunId], FileGrant | None]) -> None:
        self._home, self._grant_of = home, grant_of
        self._drafts = Drafts(home)
        self._transfers: dict[Principal, dict[Subject, _Transfer]] = {}
        self._committing = 0
        self._review_timer: asyncio.TimerHandle | None = None
        remove_orphans(home)

    async def answer(self, who: Principal, request: wire.FileRequest) -> Reply:
        """Serves a request, and never raises. Requests take effect in the order of the calls."""
        try:
            return await self._serve(who, request)
        except sqlite3.OperationalError as error:
            problem = TransferError(wire.INTERRUPTED, f"cannot read the queue: {error}")
        except Exception as error:
            problem = TransferError.caught(error, "the file server", self._home.spool)
        if isinstance(request, wire.Pull | wire.Push):
            self.drop(who, request.subject, request.transfer)
        return Reply(failure=(problem.number, str(problem)))

    def drop(self, who: Principal, subject: Subject, transfer: int) -> None:
        transfers = self._transfers.get(who, {})
        if subject in transfers and transfers[subject].id == transfer:
            transfers.pop(subject).end.close()

    def close(self) -> None:
        for who, subject, transfer in self._all():
            self.drop(who, subject, transfer.id)

    async def _serve(self, who: Principal, request: wire.FileRequest) -> Reply:
        match request:
            case wire.Pull():
                return self._pull(who, request)
            case wire.Push():
                await self._push(who, request)
            case wire.Drop():
                self.drop(who, request.subject, request.transfer)
            case wire.Append():
                grant = self._grant(who, request.run)
                return await appends.append(self._home, grant, request)
            case wire.Rewind(run):
                return Reply(lengths=parts.rewind(self._home, self._grant(who, run), run))
            case wire.Compare(run, sequence):
                names = parts.conflicts(self._home, self._grant(who, run), run, sequence)
                return Reply(data=wire.listing(names).encode(errors="backslashreplace"))
            case wire.ListOwn(run, sequence):
                names = parts.own_names(self._home, self._grant(who, run), run, sequence)
                return Reply(data=json.dumps(names).encode())
            case wire.ReadEarlier(run, name, offset, limit):
                grant = self._grant(who, run)
                with acting_as(grant.owner):
                    path = appends.stream_path(grant, name)
                    return Reply(data=read_at(path, offset, min(limit, wire.BATCH_BYTES)))
            case wire.Locate(area):
                return Reply(data=os.fsencode(areas.area_path(self._home, _user(who), area)))
            case wire.Release(job):
                areas.release(self._home, _user(who), job)
        return Reply()

    def _pull(self, who: Principal, request: wire.Pull) -> Reply:
        reader = self._continue(who, request)
        assert isinstance(reader, Packer)
        batch = reader.next_batch()
        if batch.last:
            self.drop(who, request.subject, request.transfer)
        return Reply(batch=batch)

    async def _push(self, who: Principal, request: wire.Push) -> None:
        writer = self._continue(who, request)
        assert isinstance(writer, Unpacker)
        writer.add(request.batch)
        if request.batch.last:
            del self._transfers[who][request.subject]
            self._committing += 1
            try:
                await writer.commit(lambda: self._authorise(who, request.subject))
            finally:
                self._committing -= 1
                writer.close()

    def _continue(self, who: Principal, request: wire.Pull | wire.Push) -> Packer | Unpacker:
        subject, grant = request.subject, self._authorise(who, request.subject)
        transfers = self._transfers.setdefault(who, {})
        if request.index == 0:
            if subject in transfers:
                transfers.pop(subject).end.close()
            if len(transfers) >= MAX_OPEN_TRANSFERS:
                raise TransferError(wire.INTERRUPTED, "too many transfers are under way")
            transfers[subject] = _Transfer(request.transfer, self._open(who, subject, grant))
            self._plan_review()
        transfer = transfers.get(subject)
        if not transfer or (transfer.id, transfer.next_index) != (request.transfer, request.index):
            raise TransferError(wire.INTERRUPTED, "the transfer was interrupted")
        transfer.next_index += 1
        transfer.heard = time.monotonic()
        return transfer.end

    def _open(self, who: Principal, subject: Subject, grant: FileGrant | None) -> Packer | Unpacker:
        home, drafts = self._home, self._drafts
        drafts.open()
        if isinstance(subject, wire.Area):
            return areas.area_writer(home, drafts, who.name, subject)
        if isinstance(subject, wire.AreaJob):
            return areas.job_reader(home, who.name, subject)
        assert grant is not None
        if isinstance(subject, wire.NewPart):
            return parts.PartWriter(home, drafts, grant, subject)
        if isinstance(subject, wire.StoredPart):
            return Packer(parts.stored_pieces(home, grant, subject), nullcontext)
        whole = plan.copies_folder(grant.ad)
        if isinstance(subject, wire.Inputs):
            return Packer(_input_pieces(grant), functools.partial(acting_as, grant.owner))
        draft_in = functools.partial(drafts.name, grant.owner)
        if len(set(grant.folders)) > 1:
            placer: Placer = GangPlacer(home, subject.run, grant.nodes)
        else:
            placer = Placer(label_of(subject.run, grant.nodes))
        with acting_as(grant.owner):
            for path in written_meanwhile(grant):
                placer.protect(path)
        place, rights = Destinations(grant.ad), functools.partial(owners_rights, grant)
        return Unpacker(place, rights, draft_in, durable=True, placer=placer, links=whole)

    def _authorise(self, who: Principal, subject: Subject) -> FileGrant | None:
        if isinstance(subject, wire.Area | wire.AreaJob):
            _user(who)
            return None
        grant = self._grant(who, subject.run)
        if isinstance(subject, wire.Inputs | wire.Outputs) and not grant.sandbox:
            raise TransferError(errno.EACCES, f"run {subject.run} does not transfer files")
        if isinstance(subject, wire.NewPart) and subject.sequence <= grant.settled:
            raise TransferError(wire.NOT_LIVE, "that checkpoint has already been settled")
        return grant

    def _grant(self, who: Principal, run: RunId) -> FileGrant:
        who.require("daemon", "node", to="move the files of a run")
        grant = self._grant_of(run)
        if grant is None or (who.role == "node" and grant.machine != who.name):
            raise TransferError(wire.NOT_LIVE, f"run {run} is not live on this machine")
        return grant

    def _all(self) -> list[tuple[Principal, Subject, _Transfer]]:
        return [(who, *pair) for who, own in self._transfers.items() for pair in own.items()]

    def _plan_review(self) -> None:
        if self._review_timer is None:
            loop = asyncio.get_running_loop()
            self._review_timer = loop.call_later(REVIEW_SECONDS, self._review)

    def _review(self) -> None:
        """Drops the transfers of peers that have died, as soon as the queue or time shows it."""
        self._review_timer = None
        for who, subject, transfer in self._all():
            try:
                self._authorise(who, subject)
                wanted = time.monotonic() - transfer.heard < ABANDONED_SECONDS
            except (MinipoolError, sqlite3.Error):
                wanted = False
            if not wanted:
                self.drop(who, subject, transfer.id)
        if self._committing or self._all():
            self._plan_review()
        else:
            self._drafts.all_settled()


def _input_pieces(grant: FileGrant) -> Pieces:
    folder = FolderRules(plan.excluded(grant.ad)) if plan.copies_folder(grant.ad) else None
    for item in plan.sent_inputs(grant.ad):
        # A program from outside the folder may be a link to its neighbour, which is not sent.
        is_inside = item.path.startswith(plan.in_iwd(grant.ad, ""))
        yield from pieces_of([item], folder=folder if is_inside else None)


def _user(who: Principal) -> str:
    who.require("user", "admin", to="keep files for a submit")
    return who.name
