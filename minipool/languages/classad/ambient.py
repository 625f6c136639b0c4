"""The language's only reads of the clock and of randomness, so that a simulator can supply both."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random

_clock: Callable[[], float] = time.time
_rng = Random()


def now() -> int:
    """Whole seconds since 1970."""
    return int(_clock())


def generator() -> Random:
    return _rng


def processor_seconds() -> float:
    """CPU time, for the limit on regular expressions, which is real even in a simulation."""
    return time.thread_time()


@contextmanager
def replaced(clock: Callable[[], float], rng: Random) -> Iterator[None]:
    """Gives expressions this clock and this generator, within the block and in every thread."""
    global _clock, _rng
    saved = _clock, _rng
    _clock, _rng = clock, rng
    try:
        yield
    finally:
        _clock, _rng = saved
