"""What each page shows. No page asks the pool for more than a bounded number of jobs."""

import time
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from minipool.client.jobs import Ad
from minipool.client.listing import SHOWN
from minipool.client.output import Stream
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.languages.classad import format_ad
from minipool.protocol.codes import GANG_UNIVERSES
from minipool.protocol.ids import MAX_ID_DIGITS, JobId
from minipool.protocol.requests import Stage
from minipool.web import slots, timeline
from minipool.web.link import or_refusal

PAGE_ROWS = 50
OVERVIEW_ROWS = 8
TIMELINE_HISTORY_JOBS = 500
TAIL_BYTES = 32 * 1024
STAGES: tuple[Stage, ...] = ("running", "idle", "suspended", "held")
SPANS = {"auto": None, "1m": 60, "10m": 600, "1h": 3600, "1d": 86400}
_LISTED = [*SHOWN, "EnteredCurrentStatus", "JobSuccessExitCode"]
_DRAWN = ["ClusterId", "ProcId", "JobStatus", "JobUniverse", "JobBatchName", "Cmd"]

Parameters = Mapping[str, str]  # the address's parameters
Page = dict[str, Any]
Choice = TypeVar("Choice", bound=str)


def overview(pool: Pool, asked: Parameters) -> Page:
    census, summary = pool.census(), slots.summarize(pool)
    accounts, accounts_problem = or_refusal(pool.priorities)
    span = _choice(asked, "span", tuple(SPANS)) or "auto"
    return {
        "census": census,
        "slots": summary,
        "clusters": pool.clusters(OVERVIEW_ROWS)[0],
        "accounts": _by_use(accounts or []),
        "accounts_problem": accounts_problem,
        "span": span,
        **_pool_timeline(pool, census["active"], summary.pool.machines, SPANS[span]),
    }


def queue(pool: Pool, asked: Parameters) -> Page:
    stage = _choice(asked, "stage", STAGES)
    clusters, following = pool.clusters(PAGE_ROWS, _number(asked, "after"), stage)
    return {"census": pool.census(), "stage": stage, "clusters": clusters, "next": following}


def history(pool: Pool, asked: Parameters) -> Page:
    return _jobs(pool, None, asked, history=True)


def machines(pool: Pool, asked: Parameters) -> Page:
    summary, first = slots.summarize(pool), _number(asked, "after")
    last = first + PAGE_ROWS
    following = last if last < len(summary.machines) else None
    return {"slots": summary, "machines": summary.machines[first:last], "next": following}


def users(pool: Pool, asked: Parameters) -> Page:
    accounts, first = _by_use(pool.priorities()), _number(asked, "after")
    last = first + PAGE_ROWS
    following = last if last < len(accounts) else None
    return {"accounts": accounts, "first": first, "next": following}


def cluster(pool: Pool, asked: Parameters) -> Page:
    job = JobId(JobId.parse(asked["id"]).cluster)
    progress = pool.progress(job)
    stage = _choice(asked, "stage", (*STAGES, "ended"))
    if stage is None and "after" not in asked and not pool.query(job, None, [], limit=1):
        stage = "ended"
    ended = stage == "ended"
    listed = _jobs(pool, job, asked, ended, None if ended else _choice(asked, "stage", STAGES))
    return {"id": job, "counts": progress._asdict(), "stage": stage, **listed}


def job(pool: Pool, asked: Parameters) -> Page:
    wanted = JobId.parse(asked["id"])
    pool.progress(wanted)  # refuses an id that never was
    ad, now, node = pool.ads(wanted, story=True)[0], time.time(), _number(asked, "node")
    runs = list(timeline.runs_of(ad, now))
    streams: tuple[Stream, ...] = ("stdout", "stderr")
    return {
        "id": wanted,
        "ad": ad,
        "ad_text": format_ad({name: ad[name] for name in sorted(ad) if name != "Story"}),
        "events": _folded(ad["Story"]),
        "why": or_refusal(lambda: pool.why(wanted)),
        "timeline": timeline.lay_out(runs, (), runs[0].began, runs[-1].ended) if runs else None,
        "node": node,
        "tails": {s: or_refusal(partial(pool.tail, wanted, s, TAIL_BYTES, node)) for s in streams},
    }


def _folded(story: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A job's story with each series of checkpoints as one line, so as not to bury an eviction."""
    events = []
    for routine, group in groupby(story, lambda event: event["kind"] == "checkpointed"):
        series = list(group)
        if routine and len(series) > 1:
            series = [series[-1] | {"message": f"The last of {len(series)} in a row."}]
        events += series
    return events


def _jobs(
    pool: Pool, job: JobId | None, asked: Parameters, history: bool, stage: Stage | None = None
) -> Page:
    after = [_whole(part) for part in asked["after"].split(".")[:2]] if "after" in asked else None
    ads, following = pool.page(
        job, None, _LISTED, size=PAGE_ROWS, after=after, stage=stage, history=history
    )
    return {"jobs": ads, "next": following and ".".join(map(str, following))}


def _pool_timeline(
    pool: Pool, active: list[tuple[int, int]], names: list[str], span: int | None
) -> Page:
    """The overview's timeline. The queue is asked first, so a job that ends meanwhile is found."""
    wanted = {JobId(*job) for job in active}
    ads = _by_id(pool.query(wanted, None, _DRAWN, story=True))
    past = pool.history(None, None, _DRAWN, limit=TIMELINE_HISTORY_JOBS, story=True)
    ads |= _by_id(past)
    ads |= _by_id(pool.history(wanted - ads.keys(), None, _DRAWN, story=True))
    now = time.time()
    runs = [run for ad in ads.values() for run in timeline.runs_of(ad, now)]
    start, end = min((run.began for run in runs), default=now), now
    is_partial = len(past) >= TIMELINE_HISTORY_JOBS
    if span is not None:
        start = now - span
    elif runs:
        end = max(run.ended for run in runs)
        if is_partial and (oldest := [*timeline.runs_of(past[-1], now)]):
            start = oldest[-1].began  # before this, machines would look idle when they were not
    return {"timeline": timeline.lay_out(runs, names, start, end), "partial": is_partial}


def _by_id(ads: list[Ad]) -> dict[JobId, Ad]:
    """Jobs by id, each gang once: it is listed as each of its procs, with one story."""
    return {
        JobId(ad["ClusterId"], ad["ProcId"]): ad
        for ad in ads
        if not (ad["ProcId"] and ad["JobUniverse"] in GANG_UNIVERSES)
    }


def _by_use(accounts: list[Ad]) -> list[Ad]:
    return sorted(accounts, key=lambda ad: (-ad["WeightedResourcesUsed"], -ad["Waiting"]))


def _choice(asked: Parameters, name: str, choices: tuple[Choice, ...]) -> Choice | None:
    if (value := asked.get(name)) is not None and value not in choices:
        raise MinipoolError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return next((choice for choice in choices if choice == asked.get(name)), None)


def _number(asked: Parameters, name: str) -> int:
    return _whole(asked.get(name, "0"))


def _whole(text: str) -> int:
    if not (text.isdecimal() and len(text) <= MAX_ID_DIGITS):
        raise MinipoolError(f"The address has {text!r} where a number belongs.")
    return int(text)
