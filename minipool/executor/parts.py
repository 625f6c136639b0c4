"""Values as parts: a pickle, and then the large buffers that it leaves out of band.

In a message a part is its own bytes if it is small. Otherwise it is None if it has come in pieces
beforehand, or for an argument the descriptor and size of the client's copy in shared memory.
"""

import contextlib
import functools
import io
import mmap
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from minipool.executor import initializer

LARGE_BYTES = 256 * 1024

Buffer = bytes | bytearray | memoryview
Part = bytes | Sequence[int] | None


def _reduce_cached(cached: Any) -> object:
    """A function under `functools.cache` pickles by name, which a worker may not find."""
    name = cached.__qualname__
    if cached.__module__ != "__main__" and "<" not in name:
        return name
    # The function comes last, as state, since it may refer to its cache.
    return (
        _empty_cache,
        (cached.cache_parameters(),),
        cached.__wrapped__,
        None,
        None,
        functools.update_wrapper,
    )


def _empty_cache(parameters: dict[str, Any]) -> Callable[..., object]:
    cache = functools.lru_cache(parameters["maxsize"], parameters["typed"])
    cached: Callable[..., object] = cache(lambda *a, **k: vars(cached)["__wrapped__"](*a, **k))
    return cached


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table = cloudpickle.Pickler.dispatch_table.new_child(
        {type(functools.cache(abs)): _reduce_cached}
    )


def dumps(value: object, lasting: dict[str, Any] | None = None) -> list[Any]:
    """The value's parts. Functions whose globals are `lasting` arrive with the initializer's."""
    file, buffers = io.BytesIO(), []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes >= LARGE_BYTES:
            buffers.append(view)
        return view.nbytes < LARGE_BYTES

    pickler = _Pickler(file, 5, is_in_band)
    if lasting is not None:
        pickler.globals_ref[id(lasting)] = initializer.STAND_IN
    pickler.dump(value)
    return [file.getvalue(), *buffers]


def loads(parts: Sequence[Buffer]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def in_pieces(index: int, buffer: Buffer, size: int = LARGE_BYTES) -> Iterator[tuple[Any, Buffer]]:
    """The fields of each PIECE message of a part."""
    view = memoryview(buffer)
    for start in range(0, len(view), size):
        yield (index, len(view), start), view[start : start + size]


def allocate(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):  # it is filled in half the time
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class Pieces:
    """Gathers the parts that come in pieces."""

    def __init__(self) -> None:
        self._buffers: dict[int, memoryview] = {}

    def room(self, where: Sequence[int], length: int) -> memoryview:
        """The place of a piece."""
        index, size, start = where
        if not start:
            self._buffers[index] = allocate(size)
        return self._buffers[index][start : start + length]

    def complete(self, parts: list[Part]) -> list[Any]:
        """The parts of the next message, with those that came in pieces."""
        if not self._buffers:
            return parts
        buffers, self._buffers = self._buffers, {}
        return [buffers.get(index, part) for index, part in enumerate(parts)]
