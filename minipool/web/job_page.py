"""What one job's page shows."""

import time
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from minipool.client.jobs import Ad
from minipool.client.output import Stream
from minipool.client.pool import Pool
from minipool.languages.classad import format_ad
from minipool.protocol.attributes import MAX_NODES
from minipool.protocol.codes import GANG_UNIVERSES, Status, Universe
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.web import timeline
from minipool.web.link import Part, or_refusal
from minipool.web.parameters import Page, Parameters, number

TAIL_BYTES = 32 * 1024
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


class Node(NamedTuple):
    machine: str  # of the latest attempt, if there has been one
    ranks: range


class File(NamedTuple):
    """One of a stream's files, and the nodes that write it."""

    path: str
    nodes: list[int]


def job(pool: Pool, asked: Parameters) -> Page:
    wanted = JobId.parse(asked["id"])
    pool.progress(wanted)  # refuses an id that never was
    ad = pool.ads(wanted, story=True)[0]
    is_gang = ad["JobUniverse"] in GANG_UNIVERSES
    procs = pool.ads(wanted.cluster) if is_gang else [ad]
    nodes = _nodes(procs) if is_gang else []
    node = number(asked, "node") if "node" in asked else ad.get("FailedNode") or 0
    why, streams = _why(pool, wanted, ad), {}
    for stream in STREAMS:
        files = _files(pool, wanted, stream) if is_gang else []
        index = next((i for i, file in enumerate(files) if node in file.nodes), 0)
        tail = Part(
            f"The machine of job {wanted}", partial(pool.tail, wanted, stream, TAIL_BYTES, index)
        )
        streams[stream] = files, index, tail
    runs = list(timeline.runs_of(ad, time.time()))
    return {
        "id": wanted,
        "ad": ad,
        "procs": procs,
        "nodes": nodes,
        "ad_text": format_ad({name: ad[name] for name in sorted(ad) if name != "Story"}),
        "events": _folded(ad["Story"]),
        "usage": or_refusal(partial(pool.usage, wanted))[0],
        "timeline": timeline.lay_out(runs, (), runs[0].began, runs[-1].ended) if runs else None,
        "why": why,
        "streams": streams,
    }


def _why(pool: Pool, job: JobId, ad: Ad) -> Part[Any]:
    if ad["JobStatus"] == Status.IDLE:
        return Part("The negotiator", partial(pool.why, job))
    # `Pool.why` would also question every node of a running gang, at each refresh.
    return Part("The schedd", partial(pool.session.call, requests.Why(job=job)))


def _nodes(procs: list[Ad]) -> list[Node]:
    """A gang's nodes. They and their ranks are numbered on across its procs."""
    slots = iter(str(procs[0].get("AllRemoteHosts") or "").split(","))
    nodes, rank = [], 0
    for ad in procs:
        each = ad.get("MpiRanksPerSlot") if ad["JobUniverse"] == Universe.MPI else 1
        each = each if isinstance(each, int) and each > 0 else 1
        for _ in range(ad["MinHosts"]):
            nodes.append(Node(next(slots, "").partition("@")[2], range(rank, rank + each)))
            rank += each
    return nodes


def _files(pool: Pool, job: JobId, stream: Stream) -> list[File]:
    """In the order in which `Pool.tail` numbers them."""
    past_the_last = requests.ReadOutput(job=job, stream=stream, node=MAX_NODES)
    answer, _ = or_refusal(partial(pool.session.call, past_the_last))
    files: dict[str, File] = {}
    for node, path in enumerate(answer["paths"] if answer else ()):
        if path:
            files.setdefault(path, File(path, [])).nodes.append(node)
    return list(files.values())


def _folded(story: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A job's story with each series of checkpoints as one line, so as not to bury an eviction."""
    events = []
    for routine, group in groupby(story, lambda event: event["kind"] == "checkpointed"):
        series = list(group)
        if routine and len(series) > 1:
            series = [series[-1] | {"message": f"The last of {len(series)} in a row."}]
        events += series
    return events
