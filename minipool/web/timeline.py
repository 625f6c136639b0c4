"""Lays jobs' stories out as bars on machines. Positions are percentages of the time shown."""

import heapq
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from minipool.client.jobs import Ad, id_text
from minipool.protocol.codes import Status
from minipool.wording import natural_order

MAX_MACHINES = 64
MAX_MARKS = 200  # across the whole width, in one lane: closer checkpoints are drawn as one
SHORTEST_SECONDS = 10.0
LANE_PIXELS = (4, 22)
MACHINE_PIXELS = 132  # lanes get thinner to fit in this
_ENDINGS = ("evicted", "requeued", "held", "removed", "succeeded", "failed")
_TICK_SECONDS = (2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_MOST_TICKS = 6


@dataclass
class AttemptSpan:
    """One attempt of one job."""

    job: str
    ad: Ad
    attempt: int
    machines: list[str]
    began: float
    ended: float
    outcome: str = "running"
    message: str = ""
    checkpoints: list[float] = field(default_factory=list)


class Bar(NamedTuple):
    run: AttemptSpan
    lane: int
    left: float
    right: float
    checkpoints: list[float]


class Row(NamedTuple):
    machine: str
    bars: list[Bar]
    lanes: int
    lane_pixels: int


class Timeline(NamedTuple):
    rows: list[Row]
    ticks: list[tuple[float, str]]
    machines_left_out: int


def runs_of(ad: Ad, now: float) -> Iterator[AttemptSpan]:
    run: AttemptSpan | None = None
    for event in ad["Story"]:
        kind, when = event["kind"], event["time"]
        if kind == "started":
            if run is not None:
                run.outcome = "requeued"
                yield run
            run = AttemptSpan(id_text(ad), ad, event["attempt"], event["machines"], when, when)
        elif run is not None:
            run.ended = when
            if kind == "checkpointed":
                run.checkpoints.append(when)
            elif kind in _ENDINGS:
                run.outcome, run.message = kind, event["message"]
                yield run
                run = None
    if run is not None:
        if ad["JobStatus"] == Status.IDLE:
            run.outcome = "requeued"
        else:
            run.ended = now
            run.outcome = "suspended" if ad["JobStatus"] == Status.SUSPENDED else "running"
        yield run


def lay_out(
    runs: Iterable[AttemptSpan], machines: Iterable[str], start: float, end: float
) -> Timeline:
    start = min(start, end - SHORTEST_SECONDS)
    by_machine: dict[str, list[AttemptSpan]] = {machine: [] for machine in machines}
    for run in sorted(runs, key=lambda run: run.began):
        for machine in run.machines if run.ended >= start else ():
            by_machine.setdefault(machine, []).append(run)
    shown = sorted(by_machine, key=lambda name: not by_machine[name])[:MAX_MACHINES]
    rows = [_row(name, by_machine[name], start, end) for name in sorted(shown, key=natural_order)]
    return Timeline(rows, list(_ticks(start, end)), len(by_machine) - len(shown))


def _row(machine: str, runs: list[AttemptSpan], start: float, end: float) -> Row:
    def place(when: float) -> float:
        return round(min(100, max(0, 100 * (when - start) / (end - start))), 2)

    bars = []
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for run in runs:
        while busy and busy[0][0] <= run.began:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (run.ended, lane))
        places = (place(when) for when in run.checkpoints if when >= start)
        marks = {int(x * MAX_MARKS / 100): x for x in places}
        bars.append(Bar(run, lane, place(run.began), place(run.ended), list(marks.values())))
    lanes = max(1, len(busy) + len(free))
    thinnest, thickest = LANE_PIXELS
    return Row(machine, bars, lanes, max(thinnest, min(thickest, MACHINE_PIXELS // lanes)))


def _ticks(start: float, end: float) -> Iterator[tuple[float, str]]:
    span, day = end - start, _TICK_SECONDS[-1]
    days = day * (int(span / _MOST_TICKS / day) + 1)
    step = next((step for step in _TICK_SECONDS if span / step <= _MOST_TICKS), days)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < day else "%b %d"
    first = int(start) + step - (int(start) + time.localtime(start).tm_gmtoff) % step
    for when in range(first, int(end), step):
        if 4 < (x := round(100 * (when - start) / span, 2)) < 96:  # so that its label fits
            yield x, time.strftime(form, time.localtime(when))
