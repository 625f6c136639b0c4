"""Caps on the slot weight that may be held: users' ceilings, and the quotas of groups.

Groups with quotas form a tree. One that accepts surplus has no cap of its own: its quota only
decides who goes first, so that it gets no more than the others leave.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from minipool.daemons.negotiator.accounts import Accounts
from minipool.daemons.negotiator.settings import Settings
from minipool.languages.config.groups import NICE_PREFIX, groups_of

_ROUNDING = 1e-6


class Cap(NamedTuple):
    name: str  # an account's, or a group's
    size: float
    setting: str = ""  # the one that gives a group its quota

    def is_passed_by(self, weight: float) -> bool:
        return weight > self.size + _ROUNDING


@dataclass(slots=True)
class _Group:
    name: str
    setting: str = ""
    accepts_surplus: bool = True
    quota: float = 0.0  # for itself and its subgroups
    subgroups: list["_Group"] = field(default_factory=list)


class Quotas:
    """`pool_weight` gives the slot weight of the whole pool as it is now."""

    def __init__(
        self, settings: Settings, accounts: Accounts, pool_weight: Callable[[], float]
    ) -> None:
        self._config = config = settings.config
        self._accounts = accounts
        self._pool_weight = pool_weight
        self._root = _Group("", quota=-1.0)
        self._groups: dict[str, _Group] = {}
        self._names: dict[str, str] = {}
        for name in sorted({settings.groups[n.lower()] for n in config.names("GROUP_NAMES")}):
            kinds = f"GROUP_QUOTA_{name}", f"GROUP_QUOTA_DYNAMIC_{name}"
            if setting := next(filter(config.text, kinds), None):
                self._groups[name] = _Group(name, setting, settings.accepts_surplus(name))
                self._names[name.lower()] = name
        for name, group in self._groups.items():
            self._path(name)[-1].subgroups.append(group)

    @property
    def any(self) -> bool:
        return bool(self._groups or self._accounts.ceilings)

    def caps(self, submitter: str) -> list[Cap]:
        """All that bind an account. A user's ceiling covers each of that user's accounts."""
        if not self.any:
            return []
        ceilings, names = self._accounts.ceilings, self._accounts.counted_in(submitter)
        caps = [Cap(name, ceilings[name]) for name in names if name in ceilings]
        groups = reversed(self._sized_path(submitter))
        return caps + [Cap(g.name, g.quota, g.setting) for g in groups if not g.accepts_surplus]

    def order(self, submitter: str, width: int) -> tuple[float, ...]:
        """The sort key of an account's groups: the one that uses least of its quota goes first.

        At each level, jobs in no subgroup have the quota that the subgroups leave, and go last.
        """
        if not self._groups:
            return ()
        held, path = self._accounts.held, self._sized_path(submitter)
        key = [_fullness(held[group.name], width, group.quota) for group in path[1:]]
        last = path[-1]
        used = held[last.name] - sum(held[group.name] for group in last.subgroups)
        left = last.quota - sum(group.quota for group in last.subgroups)
        return (*key, max(1.0, _fullness(used, width, left)) if last.subgroups else 0.0)

    @contextmanager
    def without(self, submitter: str, weight: float) -> Iterator[None]:
        """For a moment, counts the account's groups as holding so much less."""
        held = self._accounts.held
        before = {name: held[name] for name in self._accounts.counted_in(submitter)}
        held.update({name: amount - weight for name, amount in before.items()})
        yield
        held.update(before)

    def passed(self, submitter: str, weight: float, moving: Mapping[str, float]) -> Iterator[Cap]:
        """The caps that more weight would pass, once each account has gained what is `moving`."""
        coming: dict[str, float] = defaultdict(float)
        for account, change in moving.items():
            for name in self._accounts.counted_in(account):
                coming[name] += change
        for cap in self.caps(submitter):
            if cap.is_passed_by(self._accounts.held[cap.name] + coming[cap.name] + weight):
                yield cap

    def quota(self, submitter: str) -> Cap | None:
        """The quota of the account's own group, whether or not it may be passed."""
        group = self._sized_path(submitter)[-1] if self._groups else self._root
        return Cap(group.name, group.quota, group.setting) if group.name else None

    def _path(self, account: str) -> list[_Group]:
        names = groups_of(account.removeprefix(NICE_PREFIX), self._names)
        return [self._root, *map(self._groups.__getitem__, names)]

    def _sized_path(self, account: str) -> list[_Group]:
        if self._groups and (weight := self._pool_weight()) != self._root.quota:
            self._divide(self._root, weight)
        return self._path(account)

    def _divide(self, group: _Group, quota: float) -> None:
        """Static quotas are served first, and dynamic ones shrink to fit in what those leave."""
        config = self._config
        group.quota = quota
        asked = {each.name: config.real(each.setting) for each in group.subgroups}
        static = {
            each.name for each in group.subgroups if each.setting == f"GROUP_QUOTA_{each.name}"
        }
        fixed = sum(asked[name] for name in asked if name in static)
        fractions = sum(asked[name] for name in asked if name not in static)
        shrinks = fixed > quota and not config.boolean("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION")
        for each in group.subgroups:
            if each.name in static:
                scale = quota / fixed if shrinks else 1.0
            else:
                scale = min(quota, max(quota - fixed, 0.0) / (fractions or 1.0))
            size = asked[each.name] * scale
            # In a small pool a group still gets one CPU, or its jobs would never start.
            self._divide(each, max(size, 1.0) if asked[each.name] and scale != 1 else size)


def _fullness(used: float, width: int, quota: float) -> float:
    """How much of a quota is in use. It is over 1 for a job that needs surplus."""
    if width > quota + _ROUNDING:
        return math.inf
    return (used + (0.5 if used + width <= quota + _ROUNDING else width)) / quota
