"""Clients whose requests are answered when something happens, or else when their time is up."""

from collections.abc import Callable
from typing import Generic, TypeVar

from minipool.daemons.schedd.model.actions import Action
from minipool.protocol.message import Reply, Request
from minipool.runtime.core.context import Caller, Context, Timer

Wanted = TypeVar("Wanted")


class LongPolls(Generic[Reply, Wanted]):
    def __init__(
        self, ctx: Context[Action], reply_to: Callable[[Caller[Request[Reply]], Wanted], Reply]
    ) -> None:
        self.wanted: dict[Caller[Request[Reply]], Wanted] = {}  # what each waits for
        self._ctx, self._reply_to = ctx, reply_to
        self._timers: dict[Caller[Request[Reply]], Timer] = {}

    def add(self, caller: Caller[Request[Reply]], wanted: Wanted, timeout: float) -> None:
        """Makes a caller wait. A request that is repeated keeps its first deadline."""
        if caller not in self.wanted:
            self.wanted[caller] = wanted
            self._timers[caller] = self._ctx.after(timeout, lambda: self.answer(caller))

    def answer(self, caller: Caller[Request[Reply]]) -> None:
        self._timers.pop(caller).cancel()
        self._ctx.reply(caller, self._reply_to(caller, self.wanted.pop(caller)))

    def refuse(self, caller: Caller[Request[Reply]], error: str) -> None:
        self._timers.pop(caller).cancel()
        del self.wanted[caller]
        self._ctx.refuse(caller, error)

    def answer_where(self, is_ready: Callable[[Wanted], bool]) -> None:
        for caller, wanted in list(self.wanted.items()):
            if is_ready(wanted):
                self.answer(caller)
