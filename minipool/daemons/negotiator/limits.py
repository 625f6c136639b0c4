"""Concurrency limits: named, pool-wide amounts such as licences. Every node of a gang counts."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from minipool.daemons.negotiator.settings import Settings
from minipool.scheduling.matching.spec import MatchSpec

_ITEM = re.compile(r"([^\s,:]+)(?:\s*:\s*([^\s,]*))?")
_ROUNDING = 1e-9

LimitAmounts = dict[str, float]  # by lower-case name


class Shortage(NamedTuple):
    closed: int  # the slots on which the request would pass a limit
    wanted: LimitAmounts  # how much it asks of each such limit


NO_SHORTAGE = Shortage(0, {})


@lru_cache(1024)
def parse_limits(text: str) -> LimitAmounts:
    """Reads `matlab, db:2`. An amount that is not a positive number counts as 1, as in HTCondor."""
    usage: LimitAmounts = {}
    for name, written in _ITEM.findall(text.lower()):
        try:
            amount = float(written)
        except ValueError:
            amount = 1.0
        usage[name] = usage.get(name, 0.0) + (amount if 0 < amount < math.inf else 1.0)
    return usage


def total(usages: Iterable[LimitAmounts]) -> LimitAmounts:
    summed: LimitAmounts = defaultdict(float)
    for usage in usages:
        for name, amount in usage.items():
            summed[name] += amount
    return summed


class ConcurrencyLimits:
    def __init__(self, settings: Settings) -> None:
        self.used: LimitAmounts = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.size = lru_cache(1024)(lambda name: settings.config.real(settings.limit_setting(name)))

    def charge(self, usage: LimitAmounts, sign: int) -> None:
        for name, amount in usage.items():
            self.used[name] = self.used.get(name, 0.0) + sign * amount
            if self.used[name] < _ROUNDING:
                del self.used[name]

    def exceeded(self, usage: LimitAmounts, reserved: Collection[str] = ()) -> LimitAmounts:
        """The part of `usage` that does not fit. Nothing of a `reserved` limit is on offer."""
        return {
            name: amount
            for name, amount in usage.items()
            if name in reserved or self.used.get(name, 0.0) + amount > self.size(name) + _ROUNDING
        }

    def too_small(self, usage: LimitAmounts) -> list[str]:
        return [name for name, amount in usage.items() if amount > self.size(name) + _ROUNDING]

    def shortage(self, spec: MatchSpec, reserved: Collection[str] = ()) -> Shortage:
        if not spec.has_limits:
            return NO_SHORTAGE
        table = spec.table
        closed = 0
        wanted: LimitAmounts = {}
        everywhere: list[LimitAmounts] = []
        for job, count in spec.kinds.items():
            by_text = job.limits.descending(table.present, table.whole) if job.limits else ()
            for text, mask in by_text:
                if mask == table.present:
                    everywhere += [parse_limits(text)] * count
                elif exceeded := self.exceeded(parse_limits(text), reserved):
                    closed, wanted = closed | mask, wanted | exceeded
        if exceeded := self.exceeded(total(everywhere), reserved):
            return Shortage(table.present, exceeded)
        return Shortage(closed, wanted)
