"""Submitting from a host that shares no files with the head: inputs go up, outputs come back.

Both calls block, and need a user's key. `on_progress` gets the number of bytes moved so far.
"""

import asyncio
import contextlib
import fnmatch
import functools
import glob
import os
import re
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from minipool.checkpoint.manifest import Entry
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.codes import NODE_PLACEHOLDER, Status, Transferred
from minipool.protocol.ids import RunId
from minipool.protocol.job_ad import plan
from minipool.protocol.job_ad.plan import Item
from minipool.protocol.message import Ad
from minipool.runtime.net.keys import KeyPair
from minipool.system.files import sync, using_umask
from minipool.system.home import Contact
from minipool.transfer import wire
from minipool.transfer.area_names import named_destination
from minipool.transfer.conflicts import Placer, label_of
from minipool.transfer.destinations import remapped_target, replacing
from minipool.transfer.drafts import DraftNames
from minipool.transfer.folder import FolderRules
from minipool.transfer.link import Link, Progress, Result, retry
from minipool.transfer.network_link import NetworkLink
from minipool.transfer.packer import Packer, Pieces, fail, pieces_of
from minipool.transfer.spooling import SpooledCluster, area_name_of
from minipool.transfer.unpacker import Target, Unpacker

Sent = dict[str, wire.Version]  # the inputs, by their names in the area

TRIES = 8
_UNKNOWN_PART = re.compile(rf"{NODE_PLACEHOLDER}|\$\$\(\[.*?\]\)|\$\$\([^)]*\)")


def spool_inputs(
    contact: Contact,
    key: KeyPair,
    cluster: Cluster,
    on_progress: Progress | None = None,
    sent: Sent | None = None,
) -> Cluster:
    """Uploads the cluster's inputs, and returns the cluster to submit in its place.

    It fills in `sent`, for `fetch_outputs`.
    """
    area = wire.Area(cluster.ad["ClusterId"], os.urandom(8).hex())

    async def upload(link: Link) -> Cluster:
        path = os.fsdecode((await link.call(wire.Locate(area))).data)
        spooled = SpooledCluster(cluster, path, area.token)
        pieces = _area_pieces(spooled, cluster.job(0), {} if sent is None else sent)
        packer = Packer(pieces, contextlib.nullcontext)
        await link.upload(area, packer, on_progress)
        return spooled.cluster

    return _with_link(contact, key, upload, "Sending the input files")


def fetch_outputs(
    contact: Contact,
    key: KeyPair,
    job_ad: Ad,
    on_progress: Progress | None = None,
    sent: Sent | None = None,
    on_report: Callable[[wire.TransferError], None] = fail,
) -> list[str]:
    """Puts a job's outputs where its submit file said, and returns their paths.

    The head then drops its copy of a job that has ended, whose events are added to the user log,
    as its output is to its files under `output_mode = append`.
    Of any other job, such as a held one, this brings a copy of what has come back so far.
    `on_report` then hears of the files that were kept beside others.
    """
    name = f"{job_ad['ClusterId']}.{job_ad['ProcId']}"
    if not plan.is_spooled(job_ad):
        raise MinipoolError(f"Job {name} was submitted on the head, and its files are there.")
    area = wire.Area(job_ad["ClusterId"], job_ad["SUBMIT_Area"])
    job = wire.AreaJob(area, 0 if plan.is_gang(job_ad) else job_ad["ProcId"])
    ended = job_ad["JobStatus"] in (Status.COMPLETED, Status.REMOVED)

    async def download(link: Link) -> list[str]:
        arrivals = _Arrivals(job_ad, sent or {}, ended)
        placer = Placer(label_of(RunId(job_ad["ClusterId"], job_ad["ProcId"], 0, 0), 1))
        if "SUBMIT_UserLog" in job_ad:
            placer.protect(job_ad["SUBMIT_UserLog"])
        unpacker = Unpacker(
            arrivals.place,
            arrivals.umask,
            arrivals.drafts.new,
            durable=True,
            placer=placer,
            links=plan.copies_folder(job_ad),
        )
        try:
            try:
                await link.download(job, unpacker, on_progress)
            except wire.TransferError as error:
                if error.number not in (Transferred.CONFLICT, Transferred.NOTE):
                    raise
            arrivals.settle(unpacker.entries)
        finally:
            arrivals.close()
        if ended:
            await retry(lambda: link.call(wire.Release(job)))
        for report in placer.reports():
            on_report(report)
        return arrivals.paths

    return _with_link(contact, key, download, f"Fetching the output of job {name}")


class _Arrivals:
    """Places a fetched job's files. Text to append, as to a log, waits in a draft at first."""

    def __init__(self, job: Ad, sent: Sent, ended: bool) -> None:
        self._job, self._sent, self._ended = job, sent, ended
        self.drafts = DraftNames()
        self.umask = functools.partial(using_umask, job.get("JobUmask"))
        self._additions: dict[str, str] = {}  # each draft, and the file to add it to
        self._streams: dict[str, str] = {}  # where stdout and stderr go whole, by name
        self.paths: list[str] = []

    def place(self, name: str) -> Target | None:
        job = self._job
        if (named := named_destination(job, name)) is None:
            path = f"{job['SUBMIT_Iwd']}/{name}"
            sent = self._sent.get(area_name_of(job["SUBMIT_Iwd"] + "/") + f"/{name}")
            target: Target | None = Target(path, "/" in name, None, replacing(job), sent)
        elif self._is(name, "UserLog") or (plan.appends(job) and self._is(name, "Out", "Err")):
            if not self._ended:
                return None
            draft = self.drafts.new(os.path.dirname(named[0]))
            self._additions[draft] = named[0]
            return Target(draft)
        elif (target := remapped_target(*named)) and self._is(name, "Out", "Err"):
            self._streams[name] = target.path
        if target is not None:
            self.paths.append(target.path)
        return target

    def settle(self, entries: list[Entry]) -> None:
        """Appends the drafts, and gives streams the times by which `logs` knows them."""
        for entry in entries:
            if path := self._streams.get(entry.name):
                os.utime(path, ns=(entry.modified, entry.modified))
        for draft, path in self._additions.items():
            with self.umask():
                descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            with open(descriptor, "ab") as file, open(draft, "rb") as addition:
                shutil.copyfileobj(addition, file)
                file.flush()
                sync(descriptor)
            self.paths.append(path)

    def close(self) -> None:
        for draft in self._additions:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)

    def _is(self, name: str, *attributes: str) -> bool:
        """Whether `name` is one of these attributes' files. $(Node) stands for any node."""
        own = (os.path.basename(self._job.get(attribute, "")) for attribute in attributes)
        return any(fnmatch.fnmatchcase(name, each.replace(NODE_PLACEHOLDER, "*")) for each in own)


def _area_pieces(spooled: SpooledCluster, first_job: Ad, sent: Sent) -> Pieces:
    for number in spooled.folders:
        yield wire.Piece(b"%d" % number, stat.S_IFDIR | 0o700, 0)
    folder = None
    if plan.copies_folder(first_job):
        folder = FolderRules(plan.excluded(first_job), area_name_of(first_job["Iwd"] + "/"))
    items = (
        Item(path, area_name_of(path), item.executable)
        for item in spooled.inputs
        for path in _candidates(item.path)
    )
    for piece in pieces_of(items, folder=folder):
        if piece.last and not stat.S_ISDIR(piece.mode):
            sent[piece.text_name] = wire.Version(piece.digest, piece.mode & ~0o7000)
        yield piece


def _candidates(path: str) -> Iterator[str]:
    """The files that an input could be, if its name depends on the node or the machine."""
    known = _UNKNOWN_PART.split(path)
    matches = glob.glob("*".join(map(glob.escape, known))) if len(known) > 1 else []
    yield from sorted(matches) or [path]


def _with_link(
    contact: Contact, key: KeyPair, work: Callable[[Link], Awaitable[Result]], doing: str
) -> Result:
    async def connected() -> Result:
        link = NetworkLink(contact, key, patient=False)
        try:
            return await retry(lambda: work(link), TRIES)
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
