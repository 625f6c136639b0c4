"""Finds the jobs of a long backlog that could start although those at its front cannot.

The schedd shows the negotiator a batch of probes, and asks about them. Those that fit are matched
like any request. One that suits slots which none before it does stays, so that its submitter keeps
a claim to a share of them. The rest are withdrawn, and after a pause the next batch is tried.
"""

import math
from itertools import islice
from operator import le

from minipool.daemons.schedd.handlers import reporting
from minipool.daemons.schedd.model.autoclusters import AutoCluster
from minipool.daemons.schedd.model.request_lists import RequestList
from minipool.daemons.schedd.model.state import State
from minipool.protocol.ids import NEGOTIATOR
from minipool.protocol.survey import Survey, Surveyed

IDLE_PAUSE_SECONDS = 1.0
PAUSE_PER_SECOND_OF_WORK = 4  # so that probes take at most a fifth of the negotiator
ROUND_AT_LEAST_EVERY_SECONDS = 60.0  # since requirements and reservations change with time
QUICK_STARTS_PER_SECOND = 30
PROBES_AT_ONCE = 32
EXAMINED_AT_ONCE = 20_000


class Surveyor:
    """Has one survey under way at a time, of each backlog in turn."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._asked: RequestList | None = None
        self._asked_at = 0.0
        self._due: dict[RequestList, float] = {}
        self._answers: dict[RequestList, Surveyed] = {}  # the latest about each
        self._timer = state.ctx.after(0, lambda: None)

    def on_linked(self) -> None:
        self._asked = None
        self._answers.clear()

    def proceed(self) -> None:
        """Begins the next survey, if it is due."""
        state, now = self._state, self._state.ctx.now
        if self._asked or not state.negotiator_linked:
            return
        backlogs = state.autoclusters.backlogs
        for line in [line for line in backlogs if not line.backlog]:
            del backlogs[line]
            self._due.pop(line, None)
            self._answers.pop(line, None)
        if not backlogs:
            return
        line = min(backlogs, key=lambda line: self._due.get(line, -math.inf))
        if (wait := self._due.get(line, -math.inf) - now) > 0:
            if not self._timer.pending:
                self._timer = state.ctx.after(wait, lambda: None)
            return
        reporting.advance(state, line)
        if line in self._answers:
            self._begin_probes(line, self._answers[line])
        self._asked, self._asked_at = line, now
        self._timer.cancel()
        front, probes = ([each.id for each in some] for some in (line.front, line.probes))
        state.ctx.send(NEGOTIATOR, Survey(front, probes))

    def on_surveyed(self, answer: Surveyed) -> None:
        state, line, self._asked = self._state, self._asked, None
        if line is None:
            return
        for number, verdict in answer.verdicts.items():
            autocluster = state.autoclusters.by_id.get(number)
            if autocluster is None or autocluster not in line or not autocluster.count:
                continue
            autocluster.unfit_as_of = answer.as_of if verdict == "unfit" else None
            line.put(autocluster)
            is_in_use = verdict == "needed" or autocluster.claims
            if autocluster in line.probes and not is_in_use:
                reporting.end_probe(state, autocluster)
        reporting.advance(state, line)
        self._due[line] = state.ctx.now + self._pause(line, answer)
        self._answers[line] = answer
        if line.probes_served:
            line.round_began_with = None
        line.served = line.probes_served = 0
        line.surveyed_at = state.ctx.now

    def _pause(self, line: RequestList, answer: Surveyed) -> float:
        since = self._state.ctx.now - line.surveyed_at
        if line.served > max(line.probes_served, QUICK_STARTS_PER_SECOND * since):
            return IDLE_PAUSE_SECONDS  # the front moves quickly, and probes would only slow it
        if line.probes_served:
            return 0.0
        if line.untried is None and line.round_began_with == self._circumstances(answer):
            return IDLE_PAUSE_SECONDS
        return PAUSE_PER_SECOND_OF_WORK * (self._state.ctx.now - self._asked_at) + 0.01

    def _circumstances(self, answer: Surveyed) -> object:
        """What a round of probes depends on. While it stays the same, another finds nothing."""
        period = self._state.ctx.now // ROUND_AT_LEAST_EVERY_SECONDS
        return answer.as_of, answer.room, answer.covered, period

    def _begin_probes(self, line: RequestList, answer: Surveyed) -> None:
        if line.untried is None:
            if line.round_began_with == (now := self._circumstances(answer)):
                return
            line.untried, line.round_began_with = iter(list(line.backlog)), now
        examined = tried = 0
        for autocluster in islice(line.untried, EXAMINED_AT_ONCE):
            examined += 1
            if _is_worth_trying(autocluster, answer) and autocluster in line.backlog:
                reporting.begin_probe(self._state, autocluster)
                if (tried := tried + 1) == PROBES_AT_ONCE:
                    return
        if examined < EXAMINED_AT_ONCE:
            line.untried = None


def _is_worth_trying(autocluster: AutoCluster, answer: Surveyed) -> bool:
    if autocluster.unfit_as_of is not None:
        return autocluster.unfit_as_of != answer.as_of
    return not answer.covered or all(map(le, autocluster.needs, answer.room))
