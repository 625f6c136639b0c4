"""A run's file transfers, as orders to the mover. One is out at a time, and can be given again."""

from minipool.daemons.startd.host import Action
from minipool.protocol import transfer
from minipool.protocol.ids import RunId
from minipool.protocol.job_ad import plan
from minipool.runtime.core.context import Context

Order = transfer.StageIn | transfer.StageOut | transfer.StoreCheckpoint


class Staging:
    def __init__(self, ctx: Context[Action], run: RunId) -> None:
        self._ctx = ctx
        self._run = run
        self._pending: Order | transfer.Cancel | None = None
        self._stream: transfer.Stream | None = None
        self._bridged = False

    @property
    def busy(self) -> bool:
        return self._pending is not None

    def order(self, order: Order) -> None:
        self._pending = order
        if isinstance(order, transfer.StageOut):
            self._stream = None
        self._ctx.act(order)

    def stream(self, site: transfer.Site) -> None:
        if not self._stream and plan.streamed(site.ad):
            self._stream = transfer.Stream(site)
            self._ctx.act(self._stream)

    def bridge(self) -> None:
        self._bridged = True
        self._ctx.act(transfer.Bridge())

    def cancel(self) -> None:
        if (self._pending or self._stream) and not isinstance(self._pending, transfer.Cancel):
            self._pending, self._stream = transfer.Cancel(self._run), None
            self._ctx.act(self._pending)

    def completes(self, kind: type) -> bool:
        """Takes the result of an order of this kind. False for one that crossed a `Cancel`."""
        if not isinstance(self._pending, kind):
            return False
        self._pending = None
        return True

    def repeat(self) -> None:
        """Gives a new mover the orders that its predecessor had."""
        if self._bridged:
            self.bridge()
        for order in (self._stream, self._pending):
            if order:
                self._ctx.act(order)
