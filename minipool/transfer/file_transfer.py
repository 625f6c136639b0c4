"""Does the orders of one run. It keeps nothing that another mover could not find out again."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
from collections.abc import Iterator

from minipool.protocol import transfer
from minipool.protocol.codes import NULL_FILE, Hold, Transferred
from minipool.protocol.execution import Fault, PeekOutput
from minipool.protocol.job_ad import plan, urls
from minipool.protocol.message import Answer
from minipool.system.rights import acting_as
from minipool.transfer import wire
from minipool.transfer.area_names import in_users_names
from minipool.transfer.catalog import FileCatalog
from minipool.transfer.files import read_at
from minipool.transfer.installed import link_programs
from minipool.transfer.link import Link, retry, transfer_id
from minipool.transfer.packer import Packer, Pieces, pieces_of
from minipool.transfer.receipts import Receipts
from minipool.transfer.sandbox import absent_entries, checkpoint_pieces, output_pieces, unless_gone
from minipool.transfer.unpacker import Place, Target, Unpacker
from minipool.transfer.urls.downloads import download
from minipool.transfer.urls.uploads import Uploads
from minipool.transfer.wire import TransferError

STREAM_SECONDS = 0.2
STREAM_RETRY_SECONDS = 5.0
MAX_PEEK_BYTES = 1024 * 1024


class FileTransfer:
    def __init__(self, link: Link, site: transfer.Site) -> None:
        self._link, self._site, self._run = link, site, site.run
        self._rights = functools.partial(acting_as, site.user)
        self._appended: dict[str, int] = {}  # by stream, as far as this mover has been told
        self._receipts = Receipts(site)

    async def stage_in(self, order: transfer.StageIn) -> transfer.StagedIn:
        doing = "Transfer of input files"
        try:
            if order.refresh:
                doing = "Fetching the other nodes' checkpoint files"
                size = await retry(lambda: self._refresh(order.refresh))
                return transfer.StagedIn(self._run, size)
            catalog = FileCatalog(self._site)
            size = await retry(lambda: self._fetch_inputs(catalog))
            has_side = False
            if order.checkpoint is not None:
                doing = f"Restoring checkpoint {order.checkpoint}"
                restored = await retry(lambda: self._restore(order.side))
                size += restored.size
                has_side = any(entry.name == wire.SIDE for entry in restored.entries)
                rewound = await retry(lambda: self._link.call(wire.Rewind(self._run)))
                with self._rights():
                    catalog.add_restored(restored.entries)
                catalog.earlier = rewound.lengths
            if self._site.sandbox and (catalog.inputs or catalog.earlier is not None):
                catalog.save()
        except Exception as error:
            if (problem := _problem(error)).number == wire.CORRUPT:
                return transfer.StagedIn(self._run, corrupt_checkpoint=str(problem))
            return transfer.StagedIn(self._run, fault=_fault(Hold.INPUT_TRANSFER, doing, problem))
        return transfer.StagedIn(self._run, size, has_side=has_side)

    async def stage_out(self, order: transfer.StageOut) -> transfer.StagedOut:
        absent = None
        try:
            if order.files and plan.is_gang(self._site.ad):
                absent = self._absent("TransferOutput")
            size, problems = await retry(lambda: self._send_outputs(order.files))
        except Exception as error:
            size, problems = 0, [_problem(error)]
        if not problems:
            return transfer.StagedOut(self._run, size, absent=absent)
        problem = wire.summary(problems)
        text = str(problem).replace(f"{self._site.directory}/", "")
        if plan.is_spooled(self._site.ad):
            text = in_users_names(self._site.ad, text)
        plain = TransferError(problem.number, text)
        fault = _fault(Hold.OUTPUT_TRANSFER, "Transfer of output files", plain)
        return transfer.StagedOut(self._run, size, fault, absent)

    async def store(self, order: transfer.StoreCheckpoint) -> transfer.PartStored:
        try:
            return await retry(lambda: self._store(order))
        except Exception as error:
            return transfer.PartStored(self._run, order.sequence, error=str(_problem(error)))

    async def answer(self, question: PeekOutput) -> Answer:
        try:
            return question.answer(await self._peek(question))
        except Exception as error:
            return Answer(question.question, error=str(_problem(error)))

    async def stream(self) -> None:
        """Sends output as it is written, until cancelled. Stage-out reports lasting problems."""
        names = plan.streamed(self._site.ad)
        whole_lines = plan.is_gang(self._site.ad)
        while True:
            pause = STREAM_SECONDS
            for name in names:
                try:
                    await retry(functools.partial(self._append, name, whole_lines))
                except Exception:
                    pause = STREAM_RETRY_SECONDS
            await asyncio.sleep(pause)

    async def _fetch_inputs(self, catalog: FileCatalog) -> int:
        site = self._site
        if not site.sandbox or site.guest or not (inputs := plan.inputs(site.ad)):
            return 0
        remote = [item for item in inputs if urls.is_url(item.path)]
        inputs = plan.sent_inputs(site.ad)
        unpacker = self._unpacker(lambda name: Target(f"{site.directory}/{name}", "/" in name))
        await self._link.download(wire.Inputs(self._run), unpacker)
        with self._rights():
            link_programs(site, inputs)
            catalog.add_inputs(inputs, unpacker.entries)
        return unpacker.size + (await download(catalog, remote) if remote else 0)

    def _absent(self, attribute: str) -> list[str]:
        catalog = FileCatalog.load(self._site)
        with self._rights():
            return absent_entries(catalog, attribute)

    async def _refresh(self, sequence: int) -> int:
        catalog = FileCatalog.load(self._site)
        own = json.loads((await self._link.call(wire.ListOwn(self._run, sequence))).data)
        fetched = await self._restore(None, sequence)
        with self._rights():
            catalog.refresh(own, fetched.entries)
        catalog.save()
        return fetched.size

    async def _restore(self, side: str | None, sequence: int = 0) -> Unpacker:
        roots = {wire.FILES: self._site.directory, wire.SIDE: side}

        def place(name: str) -> Target | None:
            top, _, rest = name.partition("/")
            return Target(f"{root}/{rest}".rstrip("/")) if (root := roots[top]) else None

        unpacker = self._unpacker(place)
        await self._link.download(wire.StoredPart(self._run, sequence), unpacker)
        return unpacker

    def _unpacker(self, place: Place) -> Unpacker:
        """Unpacks into the sandbox. Draft names recur, so a repeat replaces a dead mover's."""
        serials = itertools.count()
        return Unpacker(
            place,
            self._rights,
            lambda directory: f"{directory}/.minipool-{self._run}-{next(serials)}",
            durable=False,
            links=plan.copies_folder(self._site.ad),
        )

    async def _send_outputs(self, files: bool) -> tuple[int, list[TransferError]]:
        site, catalog = self._site, FileCatalog.load(self._site)
        problems: list[TransferError] = []
        appended = plan.appended(site.ad, restored=catalog.earlier is not None)
        self._appended.clear()  # a restored head may have less than was acknowledged
        for name in appended:
            with _noting(problems):
                await self._append(name)

        uploads = Uploads(site, problems.append) if files and site.urls else None

        def pieces() -> Pieces:
            whole = (name for name in plan.streams(site.ad) if name not in appended)
            items = (plan.Item(self._path(name), name) for name in whole)
            yield from pieces_of(items, unless_gone(problems.append))
            if files:
                yield from output_pieces(catalog, problems.append, uploads)
            if uploads:
                uploads.take_streams(restored=catalog.earlier is not None)

        packer = Packer(pieces(), self._rights)
        with _noting(problems):
            await self._link.upload(wire.Outputs(self._run), packer)
        size = packer.size + sum(self._appended.values())
        if uploads:
            # The head refuses this if it has given the attempt up: another may have uploaded since.
            nothing = wire.Batch([], last=True)
            await self._link.call(wire.Push(wire.Outputs(self._run), transfer_id(), 0, nothing))
            size += await uploads.send()
        return size, problems

    async def _store(self, order: transfer.StoreCheckpoint) -> transfer.PartStored:
        for name in plan.streams(self._site.ad) if self._site.sandbox else ():
            await self._append(name)
        packer = Packer(checkpoint_pieces(order, FileCatalog.load(self._site)), self._rights)
        await self._link.upload(wire.NewPart(self._run, order.sequence, order.platform), packer)
        part = transfer.PartStored(self._run, order.sequence, packer.size)
        if plan.is_gang(self._site.ad):
            part.absent = self._absent("TransferCheckpoint") if order.files != "none" else []
            compared = await self._link.call(wire.Compare(self._run, order.sequence))
            part.conflicts = compared.data.decode()
        return part

    async def _append(self, name: str, whole_lines: bool = False) -> None:
        """Sends what has been written so far. The first call also creates the user's file."""
        with self._rights():
            end = os.stat(self._path(name)).st_size if os.path.exists(self._path(name)) else 0
        while name not in self._appended or self._appended[name] < end:
            receipt = self._receipts.get(name)
            offset = self._appended.get(name, receipt.end if receipt else 0)
            with self._rights():
                data = read_at(self._path(name), offset, wire.BATCH_BYTES)
            # Break between lines, so that those of a gang's nodes do not run into one another.
            if len(data) == wire.BATCH_BYTES:
                data = data[: data.rfind(b"\n") + 1] or data
            elif whole_lines:
                data = data[: data.rfind(b"\n") + 1]
            if not data and name in self._appended:
                return
            request = wire.Append(self._run, name, offset, memoryview(data), receipt)
            reply = await self._link.call(request)
            self._appended[name] = reply.count
            if reply.receipt:
                self._receipts.keep(name, reply.receipt)

    async def _peek(self, order: PeekOutput) -> bytes:
        name = getattr(plan.layout(self._site.ad), order.stream)
        earlier = (FileCatalog.load(self._site).earlier or {}).get(name, 0)
        offset, limit, data = order.offset, min(order.limit, MAX_PEEK_BYTES), b""
        if offset < earlier:
            request = wire.ReadEarlier(self._run, name, offset, min(limit, earlier - offset))
            data = (await self._link.call(request)).data
            offset += len(data)
        if offset < earlier or name == NULL_FILE:
            return data
        with self._rights():  # readers take a short answer for the end, so do not stop at the seam
            return data + read_at(self._path(name), offset - earlier, limit - len(data))

    def _path(self, name: str) -> str:
        return os.path.join(self._site.directory, name)


def _problem(error: Exception) -> TransferError:
    """Makes any failure reportable, since every order must get a result."""
    return TransferError.caught(error, "the mover", "the sandbox")


@contextlib.contextmanager
def _noting(problems: list[TransferError]) -> Iterator[None]:
    try:
        yield
    except TransferError as error:
        if error.number == wire.INTERRUPTED:
            raise
        problems.append(error)


def _fault(code: int, doing: str, error: TransferError) -> Fault:
    if error.number in (Transferred.CONFLICT, Transferred.NOTE):
        return Fault(code, error.number, str(error))
    return Fault(code, error.number, f"{doing} failed: {error}")
