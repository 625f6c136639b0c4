"""Jobs submitted from another host than the head: their files go up, and their outputs come back.

A file for each such cluster lists the jobs that have been fetched, and goes with the last of them.
So `wait` fetches each job once, and only on the host that it was submitted from. A second file has
the versions of the inputs that were sent.
"""

import contextlib
import fcntl
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from minipool.client.jobs import Ad, id_text
from minipool.client.session import Session
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import AWAITED, Cluster
from minipool.protocol.codes import NODE_PLACEHOLDER, Status, Transferred
from minipool.protocol.ids import JobId, listed_ids
from minipool.protocol.job_ad import plan
from minipool.system.files import was_written_between
from minipool.transfer import remote
from minipool.transfer.wire import TransferError, Version, listing

if TYPE_CHECKING:
    from minipool.client.pool import Pool

log = logging.getLogger(__name__)


def send_inputs(session: Session, cluster: Cluster) -> Cluster:
    if cluster.checks_files:
        _refuse_stale_inputs(session, cluster)
    sent: remote.Sent = {}
    with session.watch_transfer("sent") as on_progress:
        spooled = remote.spool_inputs(session.contact, session.key, cluster, on_progress, sent)
    record = _record(session, spooled.ad)
    record.parent.mkdir(0o700, exist_ok=True)
    _sent_file(record).write_text(json.dumps(sent))
    record.touch()
    return spooled


def fetch(pool: "Pool", ids: list[JobId], only_due: bool) -> list[str]:
    """Brings outputs home: with `only_due`, of this host's ended jobs not yet fetched."""
    clusters: dict[Path, list[Ad]] = {}
    pool.progress(ids)  # refuses an id that never was
    for ad in pool.ads(ids):
        if plan.is_spooled(ad):
            clusters.setdefault(_record(pool.session, ad), []).append(ad)
        elif not only_due:
            raise MinipoolError(
                f"Job {id_text(ad)} has nothing to fetch: it was submitted on "
                "the head, where its files are, or is another user's."
            )
    session, paths = pool.session, []
    conflicts: list[TransferError] = []  # one job's does not keep the others' files from coming

    def on_report(report: TransferError) -> None:
        if report.number == Transferred.CONFLICT:
            conflicts.append(report)
        else:
            log.warning("note: %s", report)

    def fetch_job(ad: Ad, sent: remote.Sent) -> None:
        with session.watch_transfer("fetched") as watch:
            paths.extend(
                remote.fetch_outputs(session.contact, session.key, ad, watch, sent, on_report)
            )

    for record, ads in clusters.items():
        _fetch_cluster(fetch_job, record, ads[:1] if plan.is_gang(ads[0]) else ads, only_due)
    if conflicts:
        raise MinipoolError(f"Not all files are in place: {listing(conflicts, '; ')}")
    return paths


def fetched_files(ads: list[Ad], stream: str) -> list[Path]:
    """Where a fetch has put a stream of the job with these ads: a gang may have several files."""
    attribute = {"stdout": "SUBMIT_Out", "stderr": "SUBMIT_Err", "log": "SUBMIT_UserLog"}[stream]
    nodes = [ad for ad in ads for _ in range(ad["MinHosts"])] if plan.is_gang(ads[0]) else ads[:1]
    paths = (
        Path(ad["SUBMIT_Iwd"], ad[attribute].replace(NODE_PLACEHOLDER, str(node)))
        for node, ad in enumerate(nodes)
        if attribute in ad
    )
    return [path for path in dict.fromkeys(paths) if path.exists()]


def is_as_fetched(job: Ad, path: Path) -> bool:
    """Whether a fetched stream still has the time at which the job wrote it. Takes its Story."""
    if plan.appends(job) or "JobUmask" not in job:  # releases without it did not keep that time
        return True
    return was_written_between(path.stat(), job.get("JobStartDate", 0), job["Story"][-1]["time"])


def _refuse_stale_inputs(session: Session, cluster: Cluster) -> None:
    """Inputs go up now, so they cannot have what an awaited job has yet to bring to this host."""
    texts = {t for name in AWAITED for t in cluster.columns.get(name, [cluster.ad.get(name)]) if t}
    if not texts or all(item.executable for item in plan.sent_inputs(cluster.job(0))):
        return
    fetched: dict[int, set[str]] = {}  # of each cluster that has more to fetch
    for record in (session.home.root / "unfetched").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if record.suffix != ".sent":
                fetched[int(record.stem)] = set(record.read_text().split())
    for job in sorted({job for text in texts for job in listed_ids(str(text))}, key=str):
        if job.cluster in fetched and str(job.proc) not in fetched[job.cluster]:
            raise MinipoolError(
                f"after: from this host a job's files are sent now, so it would not see those that "
                f"{job} makes. Queue it once `minipool wait {job}` has fetched them. If it needs "
                "none of them, set skip_filechecks=true."
            )


def _fetch_cluster(
    fetch_job: Callable[[Ad, remote.Sent], None], record: Path, jobs: list[Ad], only_due: bool
) -> None:
    try:
        descriptor = os.open(record, os.O_RDWR | os.O_APPEND)
    except FileNotFoundError:  # all have been fetched, or were submitted from elsewhere
        for ad in [] if only_due else jobs:
            fetch_job(ad, {})
        return
    with open(descriptor, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        done = set(map(int, file.read().split()))
        sent = _load_sent(record)
        for ad in jobs:
            ended = ad["JobStatus"] in (Status.COMPLETED, Status.REMOVED)
            number = 0 if plan.is_gang(ad) else ad["ProcId"]
            if number not in done and (ended or not only_due):
                fetch_job(ad, sent)
                if ended:
                    print(number, file=file, flush=True)
                    done.add(number)
        if len(done) >= (1 if plan.is_gang(jobs[0]) else jobs[0]["TotalSubmitProcs"]):
            record.unlink(missing_ok=True)
            _sent_file(record).unlink(missing_ok=True)


def _load_sent(record: Path) -> remote.Sent:
    try:
        versions = json.loads(_sent_file(record).read_text())
    except (FileNotFoundError, ValueError):
        return {}
    return {name: Version(*version) for name, version in versions.items()}


def _sent_file(record: Path) -> Path:
    return record.with_name(f"{record.name}.sent")


def _record(session: Session, ad: Ad) -> Path:
    return session.home.root / "unfetched" / f"{ad['ClusterId']}.{ad['SUBMIT_Area'].encode().hex()}"
