"""Tables that find the handler for a message in one look-up, and that mypy checks.

Each `on` adds to the union of messages that the table's type covers. So it is an error both to
give a handler the wrong message, and to look up a message that has no handler.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, get_args

from minipool.runtime.core.context import Caller

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Covered = TypeVar("Covered")
Added = TypeVar("Added")
State = TypeVar("State")
Leading = TypeVarTuple("Leading")  # a handler's arguments before the message

_Table = dict[object, Any]


class Handlers(Generic[Covered, *Leading]):
    """Begin with `Handlers[Never, ...]()`, and call `handlers.of(type(message))(..., message)`."""

    def __init__(self, table: _Table | None = None) -> None:
        self._table = table or {}
        self.of: Callable[[type[Covered]], Callable[[*Leading, Covered], object]]
        self.of = self._table.__getitem__

    def on(
        self, kinds: "TypeForm[Added]", handler: Callable[[*Leading, Added], None]
    ) -> "Handlers[Covered | Added, *Leading]":
        """`kinds` is one class, or a union of them."""
        return Handlers(self._table | dict.fromkeys(get_args(kinds) or [kinds], handler))


class RequestHandlers(Handlers[Covered, State, Caller[Any]]):
    """Handlers of clients' requests. Each `Caller` must name its request, and so its reply."""

    def serve(
        self, kind: type[Added], handler: Callable[[State, Caller[Added], Added], object]
    ) -> "RequestHandlers[Covered | Added, State]":
        return RequestHandlers(self._table | {kind: handler})
