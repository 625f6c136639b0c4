"""How far each submitter is ahead of those who wait, which decides the turn of wide jobs.

One-CPU jobs can be dealt out so that shares hold at every moment. Wide jobs cannot, so shares hold
over time: a submitter's lead is the slot weight times seconds that it has had beyond the waiting
submitter who has had least, scaled by priority. Like usage, it fades with the half-life.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from minipool.daemons.negotiator.accounts import Accounts
from minipool.languages.config.groups import NICE_PREFIX

# What is held now counts as this much lead, or short jobs would change hands all the time.
LOOKAHEAD_SECONDS = 1.0
# One whose queue has just run dry still counts as waiting, since more is probably on its way.
REFILL_SECONDS = 10.0
_LEAST_PRIORITY = 1e-30  # keeps ratios finite, whatever factor is set


@dataclass(slots=True)
class _Standing:
    accumulated: float  # the account's, when the lead was last brought up to date
    lead: float = 0.0
    waited: float = -math.inf  # when it last did
    wants_wide: bool = False
    had_wide: bool = False  # while others waited


class Leads:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._standings: dict[str, _Standing] = {}
        self._waiting: Mapping[str, bool] = {}
        self._as_of = 0.0

    def of(self, submitter: str) -> float:
        standing = self._standings.get(submitter)
        return standing.lead if standing else 0.0

    def key(self, submitter: str, usage: float) -> float:
        """The sort key: the lowest goes first."""
        if submitter.startswith(NICE_PREFIX):
            return math.inf
        return self.of(submitter) + usage * LOOKAHEAD_SECONDS

    def advance(self, now: float, wall: float, halflife: float) -> None:
        """Adds what has been used since the last call."""
        decay, self._as_of = 0.5 ** ((now - self._as_of) / halflife), now
        if not self._waiting:
            return
        accounts = {name: self._accounts.at(name, wall) for name in self._standings}
        best = max(min(accounts[name].priority for name in self._waiting), _LEAST_PRIORITY)
        for name, standing in self._standings.items():
            account = accounts[name]
            used = max(account.accumulated - standing.accumulated, 0.0)
            # A first wide job must start however poor its submitter's priority is.
            is_first = standing.wants_wide and not standing.had_wide
            scale = 1.0 if is_first else account.priority / best
            standing.lead = standing.lead * decay + used * scale
            standing.accumulated = account.accumulated
            if name in self._waiting:
                standing.waited = now
        recent = {name for name, s in self._standings.items() if now - s.waited < REFILL_SECONDS}
        least = min(self._standings[name].lead for name in recent)
        for name, standing in list(self._standings.items()):
            standing.lead = max(standing.lead - least, 0.0)
            if not (standing.lead or accounts[name].claims or name in recent):
                del self._standings[name]

    def note_waiting(self, waiting: Mapping[str, bool], wall: float) -> None:
        """Takes those who wait from now on, each with whether any of its jobs is wide."""
        self._waiting = waiting
        if not waiting:
            self._standings.clear()
        for name, wants_wide in waiting.items():
            standing = self._standing(name, wall)
            if wants_wide and not (standing.wants_wide or standing.had_wide):
                standing.lead = 0.0
            standing.wants_wide = wants_wide

    def note_start(self, submitter: str, is_wide: bool, wall: float) -> None:
        if any(name != submitter for name in self._waiting):
            self._standing(submitter, wall).had_wide |= is_wide

    def _standing(self, name: str, wall: float) -> _Standing:
        if name not in self._standings:
            self._standings[name] = _Standing(self._accounts.at(name, wall).accumulated)
        return self._standings[name]
