"""Clients that wait for the pool to be ready: a negotiator, and the machines that they name."""

from minipool.daemons.schedd.model.state import State
from minipool.protocol.requests import Ping
from minipool.runtime.core.context import Caller, Timer


class Pings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._waiting: dict[Caller, tuple[list[str], Timer]] = {}

    def on_ping(self, caller: Caller, ping: Ping) -> None:
        if caller not in self._waiting:
            timer = self._state.ctx.after(ping.timeout, lambda: self._answer(caller))
            self._waiting[caller] = (ping.machines, timer)

    def wake(self) -> None:
        for caller, (wanted, _) in list(self._waiting.items()):
            if self._is_ready(wanted):
                self._answer(caller)

    def _is_ready(self, wanted: list[str]) -> bool:
        linked = self._state.claims.machines
        return self._state.negotiator_linked and all(machine in linked for machine in wanted)

    def _answer(self, caller: Caller) -> None:
        state = self._state
        wanted, timer = self._waiting.pop(caller)
        timer.cancel()
        role, user = caller.principal
        answer = {"name": state.settings.name, "user": user, "role": role}
        linked = sorted(state.claims.machines)
        state.ctx.reply(caller, answer | {"ready": self._is_ready(wanted), "machines": linked})
