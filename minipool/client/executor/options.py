"""What an executor was asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real


@dataclass(frozen=True)
class Options:
    """See `Pool.executor`."""

    ranks: int | None
    cpus: int | None
    memory: int | None
    gpus: int | None
    attributes: Mapping[str, object]
    max_workers: int | None
    max_tasks_per_child: int | None
    initializer: Callable[..., object] | None
    initargs: tuple[object, ...]

    def __post_init__(self) -> None:
        for name in ("max_workers", "max_tasks_per_child"):
            if not isinstance(value := getattr(self, name), int | None):
                raise TypeError(f"{name} must be an integer")
            if value is not None and value < 1:
                raise ValueError(f"{name} must be greater than 0")
        for name in ("ranks", "cpus", "memory", "gpus"):
            if not isinstance(value := getattr(self, name), Real | None):
                raise TypeError(f"{name} must be a number{' of MB' * (name == 'memory')}")
        if self.gpus is not None and self.gpus < 0:
            raise ValueError("gpus must not be negative")
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError("initializer must be a callable")
