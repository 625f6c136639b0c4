"""Queues ended jobs again, as a new cluster made from their ads."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from minipool.client.commands import keep_output
from minipool.client.jobs import FAILED, Ad, Jobs
from minipool.errors import MinipoolError
from minipool.languages.submit import collisions
from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.languages.submit.columns import Column
from minipool.languages.submit.file_sizes import add_sizes
from minipool.protocol import attributes
from minipool.protocol.codes import GANG_UNIVERSES, NULL_FILE, Status
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.protocol.wire import MAX_PAGE_JOBS
from minipool.wording import plural

if TYPE_CHECKING:
    from minipool.client.pool import Pool

_SPOOLED = "SUBMIT_"
_KEPT = {"requestmemorydefaulted", "poolcommand", "poolcommandfolder"}
# What belongs to the first run: its results, its DAG, and the client that waited for it.
_DROPPED = attributes.keys("pool", "both", "dag") - _KEPT | {"jobstatus", "filesystemdomain"}
_ENDED = f"JobStatus == {Status.COMPLETED}"


class NothingFailedError(MinipoolError):
    """Every job has ended, and none needs to run again."""


def rerun(pool: "Pool", job: JobId, failed: bool, changes: Mapping[str, object]) -> Jobs:
    shared, own, warnings = _ended_jobs(pool, job, failed)
    first = shared | own[0]
    if "DAGFile" in first:
        raise MinipoolError(f"Job {job} is a DAG. `minipool dag {first['DAGFile']}` resumes it.")
    if "ClientToken" in first and "-m minipool.executor." in first.get("Arguments", ""):
        raise MinipoolError(f"Job {job} served a program's executor. Run that program again.")
    if "stdin" in first.get("ClientStreams", "") and "In" not in changes:
        warnings.append("its piped input was not kept; give it one with input=FILE")

    def build(number: int) -> Cluster:
        cluster = _as_submitted(shared, own)
        if "SUBMIT_Area" in shared and pool.session.on_head:
            raise MinipoolError(f"Job {job} was submitted from another host. Rerun it there.")
        cluster.warnings = warnings
        for name, value in {**changes, "ClusterId": number}.items():
            cluster.set(attributes.spelling(name), value)
        add_sizes(cluster)
        if "RequestMemory" in changes:
            cluster.set("RequestMemoryDefaulted", None)
        if not changes.keys().isdisjoint(collisions.ATTRIBUTES):
            _check_names(cluster)
        if cluster.ad.get("IsCommand") or "ClientStreams" in first:
            keep_output(cluster, cluster.job(0)["Iwd"])
        return cluster

    return pool.submit_cluster(build, check_fit=True)


def _ended_jobs(pool: "Pool", job: JobId, failed: bool) -> tuple[Ad, list[Ad], list[str]]:
    """The ad that the chosen jobs share, the rest of each one's in order, and any warnings."""
    progress = pool.progress(job)
    unfinished = progress.total - progress.succeeded - progress.failed - progress.removed
    left_out = f"{plural(unfinished, 'job')} of {job} had not ended"
    left_out += f" ({progress.held} held: see `minipool why {job}`)" if progress.held else ""
    if unfinished and not failed:
        raise MinipoolError(f"Nothing was queued: {left_out}.")
    shared, own = _read_ended(pool, job, failed)
    if shared.get("JobUniverse") in GANG_UNIVERSES and job.proc is not None:
        shared, own = _read_ended(pool, JobId(job.cluster), failed)  # its procs are all one job
    owner = (shared or _read_ended(pool, JobId(job.cluster, 0), False)[0]).get("Owner")
    if owner not in (None, pool.session.call(requests.Ping())["user"]):
        raise MinipoolError(f"Job {job} is {owner}'s, and only its owner can run it again.")
    if not own:
        cause = f"No job of {job} has failed{f', but {left_out}' if unfinished else ''}."
        raise NothingFailedError(cause) if not unfinished else MinipoolError(cause)
    return shared, [own[proc] for proc in sorted(own)], [left_out] * bool(unfinished)


def _read_ended(pool: "Pool", job: JobId, failed: bool) -> tuple[Ad, dict[int, Ad]]:
    """It keeps the shared ad apart, where `Pool.iterate` would copy it for each job."""
    shared: Ad = {}
    own: dict[int, Ad] = {}
    # The queue comes first, so that a job which leaves it meanwhile is not missed.
    for history, ended in ((False, _ENDED), (True, None)):
        constraint, after = FAILED if failed else ended, None
        while True:
            query = requests.Query(
                history=history, ids=[job], constraint=constraint, limit=MAX_PAGE_JOBS, after=after
            )
            page = pool.session.call(query)
            shared = page["shared"][0] if page["shared"] else shared
            own.update((ad["ProcId"], ad) for _, ad in page["jobs"])
            if (after := page["next"]) is None:
                break
    return shared, own


def _as_submitted(shared: Ad, own: list[Ad]) -> Cluster:
    """The jobs as they were queued, with any later edits."""
    cluster = Cluster(len(own), {name: shared[name] for name in shared if _is_kept(name)})
    for name in filter(_is_kept, {name: None for ad in own for name in ad}):
        cluster.set(name, Column([ad.get(name, shared.get(name)) for ad in own]))
    for name in [*cluster.ad, *cluster.columns]:
        if name.startswith("Request"):
            cluster.set(f"{name.removeprefix('Request')}Provisioned", None)
    if "SUBMIT_Area" in shared:
        _restore_paths(cluster, shared, own)
    if folder := cluster.ad.pop("OutputFolder", None):  # the first run keeps its output
        for name in ("Out", "Err"):
            if os.path.dirname(cluster.job(0).get(name, "")) == folder:
                cluster.set(name, NULL_FILE)
    return cluster


def _restore_paths(cluster: Cluster, shared: Ad, own: list[Ad]) -> None:
    """Undoes a remote submit's rewriting of paths, so that the files are sent anew."""
    for saved in {name for ad in (shared, *own) for name in ad if name.startswith(_SPOOLED)}:
        if _is_kept(name := saved.removeprefix(_SPOOLED)) and name not in ("Area", "Destinations"):
            cluster.set(name, Column([ad.get(saved, shared.get(saved)) for ad in own]))


def _is_kept(name: str) -> bool:
    key = name.lower()
    if key in attributes.ATTRIBUTES and key.startswith("client"):
        return False
    return key not in _DROPPED and not name.startswith((_SPOOLED, "MATCH_", "MachineAttr"))


def _check_names(cluster: Cluster) -> None:
    """Refuses changed file names under which a job would overwrite its own or another's files."""
    ads: list[PlainAd] = [cluster.job(proc) for proc in range(min(cluster.count, 2))]
    if found := collisions.find_collision(ads[0]):
        raise MinipoolError(f"Nothing was queued: {found.command}: {found.cause}.")
    for name in ("Out", "Err") if ads[1:] and ads[0]["JobUniverse"] not in GANG_UNIVERSES else ():
        if ads[0].get(name, NULL_FILE) != NULL_FILE and ads[0][name] == ads[1].get(name):
            cluster.warnings.append(f"all the jobs write {ads[0][name]}, and overwrite each other")
