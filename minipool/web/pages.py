"""What each list shows. No page asks the pool for more than a bounded number of jobs."""

import time
from functools import partial
from typing import Any

from minipool.client.jobs import Ad
from minipool.client.listing import SHOWN
from minipool.client.pool import Pool
from minipool.protocol.codes import GANG_UNIVERSES
from minipool.protocol.ids import JobId
from minipool.protocol.requests import Stage
from minipool.web import slots, timeline
from minipool.web.link import Part, or_refusal
from minipool.web.parameters import Page, Parameters, choice, number, position, words

PAGE_ROWS = 50
OVERVIEW_ROWS = 8
TIMELINE_HISTORY_JOBS = 500
COUNTED_HISTORY_JOBS = 5000
SEARCH_SECONDS = 3.0
STAGES: tuple[Stage, ...] = ("running", "idle", "suspended", "held")
ENDINGS: tuple[Stage, ...] = ("failed", "succeeded", "removed")
SPANS = {"auto": None, "1m": 60, "10m": 600, "1h": 3600, "1d": 86400}
_LISTED = [*SHOWN, "EnteredCurrentStatus"]
_DRAWN = ["ClusterId", "ProcId", "JobStatus", "JobUniverse", "JobBatchName", "Cmd"]
_START_OF_HISTORY = [0]


def overview(pool: Pool, asked: Parameters) -> Page:
    span = choice(asked, "span", tuple(SPANS)) or "auto"
    slot_part, account_part = slots_of(pool), accounts_of(pool)
    census = pool.census(COUNTED_HISTORY_JOBS)
    summary, slots_problem = slot_part.result()
    names = summary.pool.machines if summary else []
    return {
        "census": census,
        "slots": summary,
        "slots_problem": slots_problem,
        "clusters": pool.clusters(OVERVIEW_ROWS, newest_first=True)[0],
        "accounts_part": account_part,
        "span": span,
        **_pool_timeline(pool, census["active"], names, SPANS[span]),
    }


def queue(pool: Pool, asked: Parameters) -> Page:
    stage, first = choice(asked, "stage", (*STAGES, *ENDINGS)), number(asked, "after")
    rows, following = pool.clusters(PAGE_ROWS, first, stage, search=words(asked), newest_first=True)
    return {"census": pool.census(), "stage": stage, "clusters": rows, "next": following}


def history(pool: Pool, asked: Parameters) -> Page:
    stage = choice(asked, "stage", ENDINGS)
    return {"stage": stage, **_jobs(pool, None, asked, stage, history=True)}


def search(pool: Pool, asked: Parameters) -> Page:
    """Clusters in the queue and jobs in history; or for an id, where its page is."""
    text = words(asked)
    if or_refusal(partial(pool.progress, text))[0]:
        return {"location": f"/jobs/{JobId.parse(text)}"}
    rows, following = pool.clusters(OVERVIEW_ROWS, search=text, newest_first=True)
    return {"clusters": rows, "has_more": following is not None, **history(pool, asked)}


def machines(pool: Pool, asked: Parameters) -> Page:
    summary, first = slots_of(pool).required(), number(asked, "after")
    last = first + PAGE_ROWS
    following = last if last < len(summary.machines) else None
    return {"slots": summary, "machines": summary.machines[first:last], "next": following}


def users(pool: Pool, asked: Parameters) -> Page:
    accounts, first = accounts_of(pool).required(), number(asked, "after")
    last = first + PAGE_ROWS
    following = last if last < len(accounts) else None
    return {"accounts": accounts, "first": first, "next": following}


def cluster(pool: Pool, asked: Parameters) -> Page:
    job = JobId(JobId.parse(asked["id"]).cluster)
    page = {"id": job, "counts": pool.progress(job)._asdict()}
    if choice(asked, "stage", (*STAGES, *ENDINGS, "ended")) != "ended":
        stage = choice(asked, "stage", (*STAGES, *ENDINGS))
        listed = _jobs(pool, job, asked, stage, queue=True, history=stage in ENDINGS)
        if stage or "after" in asked or listed["jobs"] or listed["next"]:
            return {**page, "stage": stage, **listed}
    return {**page, "stage": "ended", **_jobs(pool, job, asked, None, history=True)}


def slots_of(pool: Pool) -> Part[slots.SlotSummary]:
    return Part("The collector", partial(slots.summarize, pool))


def accounts_of(pool: Pool) -> Part[list[Ad]]:
    def by_use() -> list[Ad]:
        return sorted(
            pool.priorities(), key=lambda ad: (-ad["WeightedResourcesUsed"], -ad["Waiting"])
        )

    return Part("The negotiator", by_use)


def _jobs(
    pool: Pool,
    job: JobId | None,
    asked: Parameters,
    stage: Stage | None,
    queue: bool = False,
    history: bool = False,
) -> Page:
    """A page of the queue's jobs, of history's, or of one and then the other.

    It has a next page if a further job has been found, or if the time to look for one ran out.
    """
    fetch = partial(
        pool.page, job, None, _LISTED, stage=stage, search=words(asked), gangs_once=True
    )
    after = position(asked) or ([0, 0] if queue else _START_OF_HISTORY)
    ads: list[Ad] = []
    page: dict[str, Any] = {"jobs": ads, "next": None, "is_unfinished": False}
    deadline = time.monotonic() + SEARCH_SECONDS
    while True:
        room, in_queue = PAGE_ROWS - len(ads), queue and (len(after) > 1 or not history)
        start = None if after == _START_OF_HISTORY else after
        found, following = fetch(size=room or 1, after=start, history=not in_queue)
        if found and not room:
            break
        ads += found
        if following is None and not (in_queue and history):
            return page
        after = following or _START_OF_HISTORY
        if not found and time.monotonic() > deadline:
            page["is_unfinished"] = True
            break
    return page | {"next": ".".join(map(str, after))}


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
