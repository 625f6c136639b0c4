"""Keeps the collector's copy of a node's ads current, sending only those that changed."""

import math
from collections.abc import Callable, Iterable

from minipool.daemons.startd.host import Action
from minipool.protocol.ads import Advertise, Invalidate
from minipool.protocol.ids import COLLECTOR
from minipool.protocol.message import Ad
from minipool.runtime.core.context import Context, Timer

PROMPT_SECONDS = 0.05
LAZY_SECONDS = 1.0


class Advertiser:
    def __init__(self, ctx: Context[Action], ads: Callable[[], Iterable[Ad]]) -> None:
        self._ctx = ctx
        self._ads = ads
        self._sent: dict[tuple[str, str], Ad] | None = None  # None while the link is down
        self._due = math.inf
        self._timer = Timer(self.publish)  # not scheduled yet

    def connected(self) -> None:
        self._sent = {}
        self.publish()

    def disconnected(self) -> None:
        self._sent = None

    def changed(self, within: float = PROMPT_SECONDS) -> None:
        """Publishes within that time. What is undone again meanwhile is never sent."""
        if self._ctx.now + within < self._due:
            self._timer.cancel()
            self._due = self._ctx.now + within
            self._timer = self._ctx.after(within, self.publish)

    def publish(self) -> None:
        self._timer.cancel()
        self._due = math.inf
        if self._sent is None:
            return
        current = {(ad["MyType"], ad["Name"]): ad for ad in self._ads()}
        for key in self._sent:
            if key not in current:
                self._ctx.send(COLLECTOR, Invalidate(*key))
        for key, ad in current.items():
            if self._sent.get(key) != ad:
                self._ctx.send(COLLECTOR, Advertise(ad))
        self._sent = current
