"""Submitting from a host that shares no files with the head: inputs go up, outputs come back.

Both calls block, and need a user's key. `on_progress` gets the number of bytes moved so far.
"""

import asyncio
import contextlib
import glob
import os
import re
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from minipool.errors import MinipoolError
from minipool.files import sync
from minipool.home import Contact
from minipool.net.keys import KeyPair
from minipool.protocol.codes import NODE_PLACEHOLDER, Status
from minipool.protocol.message import Ad
from minipool.submit.cluster import Cluster
from minipool.transfer import plan, wire
from minipool.transfer.destinations import remapped_target
from minipool.transfer.drafts import DraftNames
from minipool.transfer.link import Link, Progress, Result, persist
from minipool.transfer.network_link import NetworkLink
from minipool.transfer.packer import Packer, Pieces, pieces_of
from minipool.transfer.plan import Item
from minipool.transfer.rehoming import Rehoming, area_name_of, named_destination
from minipool.transfer.unpacker import Target, Unpacker, below

TRIES = 8
_UNKNOWN_PART = re.compile(rf"{NODE_PLACEHOLDER}|\$\$\(\[.*?\]\)|\$\$\([^)]*\)")


def spool_inputs(
    contact: Contact, key: KeyPair, cluster: Cluster, on_progress: Progress | None = None
) -> Cluster:
    """Uploads the cluster's inputs, and returns the cluster to submit in its place."""
    area = wire.Area(cluster.ad["ClusterId"], os.urandom(8).hex())

    async def upload(link: Link) -> Cluster:
        path = os.fsdecode((await link.call(wire.Locate(area))).data)
        rehoming = Rehoming(cluster, path, area.token)
        packer = Packer(_area_pieces(rehoming), contextlib.nullcontext)
        await link.upload(area, packer, on_progress)
        return rehoming.cluster

    return _converse(contact, key, upload, "Sending the input files")


def is_spooled(job_ad: Ad) -> bool:
    return "SUBMIT_Area" in job_ad


def fetch_outputs(
    contact: Contact, key: KeyPair, job_ad: Ad, on_progress: Progress | None = None
) -> list[str]:
    """Puts a job's outputs where its submit file said, and returns their paths.

    The head then drops its copy of a job that has ended, whose events are added to the user log.
    Of any other job, such as a held one, this brings a copy of what has come home so far.
    """
    name = f"{job_ad['ClusterId']}.{job_ad['ProcId']}"
    if not is_spooled(job_ad):
        raise MinipoolError(f"Job {name} was submitted on the head, and its files are there.")
    area = wire.Area(job_ad["ClusterId"], job_ad["SUBMIT_Area"])
    job = wire.AreaJob(area, 0 if plan.is_gang(job_ad) else job_ad["ProcId"])
    ended = job_ad["JobStatus"] in (Status.COMPLETED, Status.REMOVED)

    async def download(link: Link) -> list[str]:
        arrivals = _Arrivals(job_ad, with_log=ended)
        unpacker = Unpacker(
            arrivals.place, contextlib.nullcontext, arrivals.drafts.new, durable=True, partial=True
        )
        try:
            await link.download(job, unpacker, on_progress)
            arrivals.extend_log()
        finally:
            arrivals.close()
        if ended:
            await persist(lambda: link.call(wire.Release(job)))
        return arrivals.paths

    return _converse(contact, key, download, f"Fetching the output of job {name}")


class _Arrivals:
    """Other jobs share the user log, so this job's events arrive beside it and are then added."""

    def __init__(self, job: Ad, with_log: bool) -> None:
        self._job, self._with_log = job, with_log
        self.drafts = DraftNames()
        self._log: tuple[str, str] | None = None  # the arriving events, and the log
        self.paths: list[str] = []

    def place(self, name: str) -> Target | None:
        if (named := named_destination(self._job, name)) is None:
            target = below(self._job["SUBMIT_Iwd"])(name)
        elif name != os.path.basename(self._job.get("UserLog", "")):
            target = remapped_target(*named)
        elif self._with_log:
            self._log = self.drafts.new(os.path.dirname(named[0])), named[0]
            return Target(self._log[0])
        else:
            return None
        if target is not None:
            self.paths.append(target.path)
        return target

    def extend_log(self) -> None:
        if self._log is not None:
            with open(self._log[0], "rb") as events, open(self._log[1], "ab") as log:
                shutil.copyfileobj(events, log)
                log.flush()
                sync(log.fileno())
            self.paths.append(self._log[1])

    def close(self) -> None:
        if self._log is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._log[0])


def _area_pieces(rehoming: Rehoming) -> Pieces:
    for folder in rehoming.folders:
        yield wire.Piece(b"%d" % folder, stat.S_IFDIR | 0o700, 0)
    for item in rehoming.inputs:
        yield from pieces_of(
            Item(path, area_name_of(path), item.executable) for path in _candidates(item.path)
        )


def _candidates(path: str) -> Iterator[str]:
    """A name that depends on the node or the machine stands for every file that it could be."""
    known = _UNKNOWN_PART.split(path)
    matches = glob.glob("*".join(map(glob.escape, known))) if len(known) > 1 else []
    yield from sorted(matches) or [path]


def _converse(
    contact: Contact, key: KeyPair, work: Callable[[Link], Awaitable[Result]], doing: str
) -> Result:
    async def connected() -> Result:
        link = NetworkLink(contact, key, patient=False)
        try:
            return await persist(lambda: work(link), TRIES)
        except (wire.TransferError, OSError) as error:
            raise MinipoolError(f"{doing} failed: {error}") from None
        finally:
            link.close()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook, whose own loop cannot be entered again
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, connected()).result()
    return asyncio.run(connected())
