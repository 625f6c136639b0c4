"""Jobs submitted from another host than the head: their files go up, and their outputs come back.

A file for each such cluster lists the jobs that have been fetched, and goes with the last of them.
So `wait` fetches each job once, and only on the host that it was submitted from.
"""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from minipool.client.jobs import Ad
from minipool.client.session import Session
from minipool.errors import MinipoolError
from minipool.protocol.codes import NODE_PLACEHOLDER, Status
from minipool.protocol.ids import JobId
from minipool.submit.cluster import Cluster
from minipool.transfer import plan, remote

if TYPE_CHECKING:
    from minipool.client.pool import Pool


def send_inputs(session: Session, cluster: Cluster) -> Cluster:
    with session.watch_transfer("sent") as on_progress:
        spooled = remote.spool_inputs(session.contact, session.key, cluster, on_progress)
    record = _record(session, spooled.ad)
    record.parent.mkdir(0o700, exist_ok=True)
    record.touch()
    return spooled


def fetch(pool: "Pool", ids: list[JobId], only_due: bool) -> list[str]:
    """With `only_due`, just the jobs of this host that have ended and are not yet fetched."""
    clusters: dict[Path, list[Ad]] = {}
    pool.progress(ids)  # refuses an id that never was
    for ad in pool.ads(ids):
        if remote.is_spooled(ad):
            clusters.setdefault(_record(pool.session, ad), []).append(ad)
        elif not only_due:
            raise MinipoolError(
                f"Job {ad['ClusterId']}.{ad['ProcId']} has nothing to fetch: it was submitted on "
                "the head, where its files are, or is another user's."
            )
    paths = []
    for record, ads in clusters.items():
        jobs = ads[:1] if plan.is_gang(ads[0]) else ads
        try:
            descriptor = os.open(record, os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            paths += [] if only_due else _fetch_each(pool.session, jobs)
        else:
            paths += _fetch_once(pool.session, record, descriptor, jobs, only_due)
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


def _fetch_once(
    session: Session, record: Path, descriptor: int, jobs: list[Ad], only_ended: bool
) -> list[str]:
    paths = []
    with open(descriptor, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        done = set(map(int, file.read().split()))
        for ad in jobs:
            ended = ad["JobStatus"] in (Status.COMPLETED, Status.REMOVED)
            number = 0 if plan.is_gang(ad) else ad["ProcId"]
            if number not in done and (ended or not only_ended):
                paths += _fetch_each(session, [ad])
                if ended:
                    print(number, file=file, flush=True)
                    done.add(number)
        if len(done) >= (1 if plan.is_gang(jobs[0]) else jobs[0]["TotalSubmitProcs"]):
            record.unlink(missing_ok=True)
    return paths


def _fetch_each(session: Session, jobs: Iterable[Ad]) -> list[str]:
    paths = []
    for ad in jobs:
        with session.watch_transfer("fetched") as on_progress:
            paths += remote.fetch_outputs(session.contact, session.key, ad, on_progress)
    return paths


def _record(session: Session, ad: Ad) -> Path:
    return session.home.root / "unfetched" / f"{ad['ClusterId']}.{ad['SUBMIT_Area'].encode().hex()}"
