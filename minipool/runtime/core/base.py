"""The shape of a core: a state machine that does no I/O and reads no clock."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from minipool.runtime.core.context import Action, Caller, Context

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from minipool.languages.config import Config

Event = TypeVar("Event")
Incoming = TypeVar("Incoming")
Served = TypeVar("Served")


class Reconfigured(NamedTuple):
    """An event: these settings are now in force."""

    config: "Config"


class Shutdown(NamedTuple):
    """An event: wind down, then set `Context.finished`."""


class Core(ABC, Generic[Action, Event, Incoming, Served]):
    """A daemon's decisions.

    Its parameters are unions, or `Never`: the actions that it asks of its shell, the events that
    the shell reports, the messages that peers send, and the requests that clients make.
    """

    accepts: "ClassVar[Mapping[str, TypeForm[Incoming]]]" = {}  # by the kind of peer
    requests: "ClassVar[TypeForm[Served] | None]" = None

    def __init__(self, ctx: Context[Action]) -> None:
        self.ctx = ctx

    @abstractmethod
    def on_connect(self, peer: str) -> None:
        """A link has come up. Nothing sent on an earlier one can still arrive."""

    def on_disconnect(self, peer: str) -> None:
        """A link has gone down. The last messages sent on it may have been lost."""

    def on_refused(self, peer: str, link_version: int) -> None:
        """A peer whose key is good has tried to link in another protocol. It will try again."""

    def on_message(self, peer: str, message: Incoming) -> None:
        """Handles a peer's message, in cores that set `accepts`."""
        raise NotImplementedError

    @abstractmethod
    def on_event(self, event: Event | Reconfigured | Shutdown) -> None:
        """Handles what the daemon's own shell has to report."""

    def on_request(self, caller: Caller[Any], request: Served) -> None:
        """Serves a client, in cores that set `requests`. Raising MinipoolError refuses it."""
        raise NotImplementedError

    def on_client_gone(self, route: bytes) -> None:
        """Something could not be sent to this client, since its connection has closed."""

    def on_clock_jump(self, stepped: float, slept: float) -> None:
        """The wall clock has moved by this much more than `now`: it was set, or the host slept."""

    def settle(self) -> None:
        """The end of a turn: the place for work that many events share."""

    def validate(self) -> None:
        """Asserts the core's invariants. Tests and the simulator call it after every turn."""
