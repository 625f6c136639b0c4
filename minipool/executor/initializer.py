"""Lets an executor's initializer leave state in the globals of its module, for calls to use.

A module that travels by value, as __main__ does, would otherwise arrive with new globals for each
function, and with the client's values in them.
"""

from collections.abc import Callable, Iterable
from typing import Any

lasting_globals: dict[str, Any] = {}
_own_names: list[str] = []  # those that the initializer has used


class _StandIn:
    def __reduce__(self) -> tuple[object, ...]:
        return _lasting_globals, ()


STAND_IN = _StandIn()


def _lasting_globals() -> dict[str, Any]:
    return lasting_globals


def initialize(
    facts: dict[str, Any], function: Callable[..., object], arguments: Iterable[object]
) -> None:
    """A runner's first call. `facts` are the module's name and file."""
    lasting_globals.update(facts)
    function(*arguments)
    _own_names[:] = lasting_globals


def own_globals() -> dict[str, Any]:
    """What must be put back after a function has been unpickled."""
    return {name: lasting_globals[name] for name in _own_names if name in lasting_globals}
