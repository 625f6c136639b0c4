"""Clients that wait for the pool to be ready: a negotiator, and the machines that they name."""

from minipool.daemons.schedd.model.long_polls import LongPolls
from minipool.daemons.schedd.model.state import State
from minipool.protocol.replies import PoolState
from minipool.protocol.requests import Ping
from minipool.runtime.core.context import Caller


class Pings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._polls = LongPolls(state.ctx, self._reply_to)

    def on_ping(self, caller: Caller[Ping], ping: Ping) -> None:
        self._polls.add(caller, ping.machines, ping.timeout)

    def wake(self) -> None:
        if self._polls.wanted:
            self._polls.answer_where(self._is_ready)

    def _is_ready(self, wanted: list[str]) -> bool:
        linked = self._state.claims.machines
        return self._state.negotiator_linked and all(machine in linked for machine in wanted)

    def _reply_to(self, caller: Caller[object], wanted: list[str]) -> PoolState:
        state = self._state
        role, user = caller.principal
        ready, linked = self._is_ready(wanted), sorted(state.claims.machines)
        return PoolState(
            name=state.settings.name, user=user, role=role, ready=ready, machines=linked
        )
