"""Fair share: each submitter's recent usage, and whose turn it is.

Real priority is a moving average of the weight of the slots claimed, with a floor. Effective
priority is that times a factor, and a submitter's share is inversely proportional to it.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from minipool.daemons.negotiator.settings import Settings
from minipool.languages.config.groups import NICE_PREFIX, groups_of
from minipool.protocol.message import Ad

BEST_PRIORITY = 0.5
FORGET_AFTER_SECONDS = 365 * 86400


class SavedAccount(msgspec.Struct):
    real_priority: float
    accumulated: float
    as_of: float
    last_used: float
    chosen_factor: float | None
    ceiling: float | None = None


class SaveAccounts(NamedTuple):
    """An action: store these, in place of all that were stored."""

    accounts: dict[str, SavedAccount]


@dataclass(slots=True)
class ShareAccount:
    default_factor: float
    as_of: float
    real_priority: float = BEST_PRIORITY
    accumulated: float = 0.0  # weight times seconds
    last_used: float = 0.0
    chosen_factor: float | None = None
    ceiling: float | None = None
    usage: float = 0.0  # the weight claimed now
    claims: int = 0

    @property
    def factor(self) -> float:
        return self.chosen_factor or self.default_factor

    @property
    def priority(self) -> float:
        return self.real_priority * self.factor

    def share_key(self, change: float = 0.0) -> float:
        """The sort key: the lowest gets the next slot. The half rounds to the nearest share."""
        return (self.usage + change + 0.5) * self.real_priority * self.factor


class Accounts:
    def __init__(self, settings: Settings, saved: dict[str, SavedAccount]) -> None:
        self._settings = settings
        self.is_unsaved = False
        self._accounts = {
            name: ShareAccount(settings.factor(name), **msgspec.structs.asdict(account))
            for name, account in saved.items()
        }
        self.ceilings = {n: a.ceiling for n, a in saved.items() if a.ceiling is not None}
        self.held: dict[str, float] = defaultdict(float)  # usage, by each name of `counted_in`
        self._counted_in: dict[str, list[str]] = {}

    def configure(self, settings: Settings, wall: float) -> None:
        for name in self._accounts:
            self.at(name, wall).default_factor = settings.factor(name)
        self._settings = settings
        self._counted_in.clear()
        self.held.clear()
        for submitter, account in self._accounts.items():
            for name in self.counted_in(submitter):
                self.held[name] += account.usage

    def counted_in(self, submitter: str) -> list[str]:
        """What an account's usage is part of: itself, its user's, its groups', and "" for all."""
        if submitter not in self._counted_in:
            plain = submitter.removeprefix(NICE_PREFIX)
            groups = groups_of(plain, self._settings.groups)
            user = plain[len(groups[-1]) + 1 :] if groups else plain
            self._counted_in[submitter] = [*dict.fromkeys((submitter, plain, user)), *groups, ""]
        return self._counted_in[submitter]

    def at(self, submitter: str, wall: float) -> ShareAccount:
        """The account, brought up to this time."""
        account = self._accounts.get(submitter)
        if account is None:
            factor = self._settings.factor(submitter)
            account = self._accounts[submitter] = ShareAccount(factor, wall)
        elif account.as_of != wall:
            elapsed = max(wall - account.as_of, 0.0)  # the clock may be set back
            decay = 0.5 ** (elapsed / self._settings.halflife)
            average = decay * account.real_priority + (1 - decay) * account.usage
            account.real_priority = max(average, BEST_PRIORITY)
            account.accumulated += account.usage * elapsed
            account.as_of = wall
            if account.claims:
                account.last_used = wall
        return account

    def skip(self, seconds: float) -> None:
        """Passes over a jump of the wall clock, in which nobody used anything."""
        for account in self._accounts.values():
            account.as_of += seconds

    def charge(self, submitter: str, weight: float, claims: int, wall: float) -> None:
        account = self.at(submitter, wall)
        account.claims += claims
        account.usage = account.usage + weight if account.claims else 0.0
        account.last_used = wall
        for name in self.counted_in(submitter):
            self.held[name] += weight
        self.is_unsaved = True

    def adjust(self, submitter: str, factor: float | None, reset: bool, wall: float) -> None:
        account = self.at(submitter, wall)
        if factor is not None:
            account.chosen_factor = factor
        if reset:
            account.real_priority, account.accumulated = BEST_PRIORITY, 0.0

    def set_ceiling(self, submitter: str, ceiling: float, wall: float) -> None:
        """A negative one removes it."""
        account = self.at(submitter, wall)
        account.ceiling = self.ceilings[submitter] = ceiling
        if ceiling < 0:
            account.ceiling = None
            del self.ceilings[submitter]

    def names(self) -> list[str]:
        return list(self._accounts)

    def snapshot(self, wall: float) -> SaveAccounts:
        self.is_unsaved = False
        saved = {}
        for name in self._accounts:
            account = self.at(name, wall)
            is_set = account.chosen_factor or name in self.ceilings
            if is_set or wall - account.last_used < FORGET_AFTER_SECONDS:
                fields = [getattr(account, field) for field in SavedAccount.__struct_fields__]
                saved[name] = SavedAccount(*fields)
        return SaveAccounts(saved)

    def ad(self, submitter: str, wall: float) -> Ad:
        account = self.at(submitter, wall)
        return {
            "MyType": "Accounting",
            "Name": submitter,
            "Priority": account.priority,
            "RealPriority": account.real_priority,
            "PriorityFactor": account.factor,
            "Ceiling": self.ceilings.get(submitter, -1),
            "ResourcesUsed": account.claims,
            "WeightedResourcesUsed": account.usage,
            "WeightedAccumulatedUsage": account.accumulated,
            "LastUsageTime": int(account.last_used),
        }
