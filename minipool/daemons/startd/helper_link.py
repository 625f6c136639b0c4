"""The shell's end of a link to a helper process, which is replaced when it dies."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar, get_args

from minipool.daemons.startd.host import Action, Event
from minipool.runtime.net.shell import Shell
from minipool.system.channel import Channel, ChannelClosed, flush_later

if TYPE_CHECKING:
    from typing_extensions import TypeForm

RESTART_SECONDS = 0.5  # the least time between two starts

Order = TypeVar("Order")

log = logging.getLogger(__name__)


class HelperLink(Generic[Order]):
    """The link to the starter or the mover, which is made when there is something to send."""

    def __init__(
        self,
        shell: Shell[Action, Event],
        name: str,
        start: Callable[[], Channel],
        takes: "TypeForm[Order]",
        lost: Event,
    ) -> None:
        """`takes` is the union of its messages, and `lost` the event for when it has died."""
        self.outbox: list[Order] = []
        self._kinds = frozenset(get_args(takes))
        self._shell = shell
        self._name = name
        self._start = start
        self._lost = lost
        self._link: Channel | None = None
        self._is_restarting = False
        self._started_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._link is not None

    def send(self) -> None:
        """Sends the outbox as one batch, unless a restart is awaited."""
        if self.outbox and not self._is_restarting:
            link = self._link or self.open()
            link.send(self.outbox)
            self.outbox.clear()
            flush_later(self._shell, link)

    def open(self) -> Channel:
        self._link = link = self._start()
        self._started_at = self._shell.ctx.now
        self._shell.watch(link.fileno(), self._receive)
        return link

    def close(self) -> None:
        if self._link:
            self._shell.unwatch(self._link.fileno())
            self._link.close()
            self._link = None

    def await_exit(self, seconds: float) -> None:
        """Waits for the helper to end, after it was told to quit."""
        if self._link:
            self._link.await_close(seconds)
        self.close()

    def _receive(self) -> None:
        assert self._link
        shell = self._shell
        try:
            messages = self._link.receive()
        except ChannelClosed as error:
            log.info("Lost the %s: %s", self._name, error)
            self.close()
            self._is_restarting = True
            # What this turn meant for the dead one must not reach the next.
            shell.ctx.actions[:] = [a for a in shell.ctx.actions if type(a) not in self._kinds]
            shell.ctx.after(self._started_at + RESTART_SECONDS - shell.ctx.now, self._restart)
            messages = [self._lost]
        for message in messages:
            shell.driver.event(message)

    def _restart(self) -> None:
        self._is_restarting = False
        self.open()
        self.send()
