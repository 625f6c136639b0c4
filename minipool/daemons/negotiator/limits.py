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

Usage = dict[str, float]  # by lower-case name


class Shortage(NamedTuple):
    closed: int  # the slots on which the need would pass a limit
    wanted: Usage  # how much it asks of each such limit


NO_SHORTAGE = Shortage(0, {})


@lru_cache(1024)
def parse_limits(text: str) -> Usage:
    """As in `matlab, db:2`. An amount that is not a positive number counts as 1, as in HTCondor."""
    usage: Usage = {}
    for name, written in _ITEM.findall(text.lower()):
        try:
            amount = float(written)
        except ValueError:
            amount = 1.0
        usage[name] = usage.get(name, 0.0) + (amount if 0 < amount < math.inf else 1.0)
    return usage


def total(usages: Iterable[Usage]) -> Usage:
    summed: Usage = defaultdict(float)
    for usage in usages:
        for name, amount in usage.items():
            summed[name] += amount
    return summed


class Limits:
    def __init__(self, settings: Settings) -> None:
        self.used: Usage = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.size = lru_cache(1024)(lambda name: settings.config.real(settings.limit_setting(name)))

    def charge(self, usage: Usage, sign: int) -> None:
        for name, amount in usage.items():
            self.used[name] = self.used.get(name, 0.0) + sign * amount
            if self.used[name] < _ROUNDING:
                del self.used[name]

    def passed(self, usage: Usage, kept: Collection[str] = ()) -> Usage:
        """The part of `usage` that there is no room for. Nothing of a `kept` limit is on offer."""
        return {
            name: amount
            for name, amount in usage.items()
            if name in kept or self.used.get(name, 0.0) + amount > self.size(name) + _ROUNDING
        }

    def too_small(self, usage: Usage) -> list[str]:
        return [name for name, amount in usage.items() if amount > self.size(name) + _ROUNDING]

    def shortage(self, spec: MatchSpec, kept: Collection[str] = ()) -> Shortage:
        if not spec.has_limits:
            return NO_SHORTAGE
        table = spec.table
        closed = 0
        wanted: Usage = {}
        everywhere: list[Usage] = []
        for job, count in spec.kinds.items():
            for text, mask in job.limits.falling(table.present, table.whole) if job.limits else ():
                if mask == table.present:
                    everywhere += [parse_limits(text)] * count
                elif passed := self.passed(parse_limits(text), kept):
                    closed, wanted = closed | mask, wanted | passed
        if passed := self.passed(total(everywhere), kept):
            return Shortage(table.present, passed)
        return Shortage(closed, wanted)
