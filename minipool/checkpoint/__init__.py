"""Checkpoints. A Python or mpi4py program needs only `Checkpointer`; see docs/checkpoints.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minipool.checkpoint.library import Checkpointer, CheckpointError

__all__ = ["CheckpointError", "Checkpointer"]


def __getattr__(name: str) -> Any:
    """The daemons import this package for its other modules, and need none of the library."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minipool.checkpoint import library

    return getattr(library, name)
