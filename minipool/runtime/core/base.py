"""The shape of a core: a state machine that does no I/O and reads no clock."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from minipool.runtime.core.context import Caller, Context

if TYPE_CHECKING:
    from minipool.languages.config import Config


class Reconfigured(NamedTuple):
    """An event: these settings are now in force."""

    config: "Config"


class Shutdown(NamedTuple):
    """An event: wind down, then set `Context.finished`."""


class Core(ABC):
    # The union of messages that each kind of peer may send, and of clients' requests.
    accepts: ClassVar[Mapping[str, Any]]
    requests: ClassVar[Any] = None

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    @abstractmethod
    def on_connect(self, peer: str) -> None:
        """A link has come up. Nothing sent on an earlier one can still arrive."""

    @abstractmethod
    def on_disconnect(self, peer: str) -> None:
        """A link has gone down. The last messages sent on it may have been lost."""

    @abstractmethod
    def on_message(self, peer: str, message: Any) -> None: ...

    @abstractmethod
    def on_event(self, event: Any) -> None:
        """Something that the daemon's own shell has to report."""

    def on_request(self, caller: Caller, request: Any) -> None:
        """For cores that set `requests`. Raising MinipoolError refuses the request."""
        raise NotImplementedError

    def on_clock_jump(self, stepped: float, slept: float) -> None:  # noqa: B027
        """The wall clock has moved by this much more than `now`: it was set, or the host slept."""

    @abstractmethod
    def settle(self) -> None:
        """The end of a turn: the place for work that many events share."""

    @abstractmethod
    def validate(self) -> None:
        """Asserts the core's invariants. Tests and the simulator call it after every turn."""
