"""An HTCondor-style batch pool. `Pool` is the way in; docs/python.md describes it."""

from minipool.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minipool.client.jobs import Event, Jobs, Outcome, Progress
    from minipool.client.pool import Pool
    from minipool.errors import MinipoolError

__all__ = ["Event", "Jobs", "MinipoolError", "Outcome", "Pool", "Progress", "__version__"]

# Loaded on first use: every daemon and job imports this package, and few need the client.
_HOMES = {
    "Pool": "client.pool",
    "MinipoolError": "errors",
    **dict.fromkeys(("Event", "Jobs", "Outcome", "Progress"), "client.jobs"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "checkpoint":
            return import_module("minipool.checkpoint")
        if name not in _HOMES:
            raise AttributeError(f"module 'minipool' has no attribute {name!r}")
        return getattr(import_module(f"minipool.{_HOMES[name]}"), name)
