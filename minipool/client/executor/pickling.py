"""Pickles functions and arguments as they are at `submit`, and avoids doing so twice."""

import functools
import mmap
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import xxhash

from minipool.executor import parts, shared_memory

MAX_KNOWN_FUNCTIONS = 64
MAX_HELPERS = 16  # that a function may refer to, and still be known to be unchanged
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, types.CodeType)


class Snapshot:
    """A copy of a large buffer, in shared memory if there is a `descriptor`."""

    def __init__(self, buffer: parts.Buffer) -> None:
        self.size = len(buffer)
        file = shared_memory.store(buffer, self)
        self.descriptor = file.descriptor if file else None
        self._copy = bytes(buffer) if self.descriptor is None else b""

    def view(self) -> memoryview:
        if self.descriptor is None:
            return memoryview(self._copy)
        return memoryview(mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ))

    @functools.cached_property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.view())


Pickled = tuple[bytes | Snapshot, ...]


class Function(NamedTuple):
    pickled: Pickled
    is_reusable: bool  # a worker need not load it afresh for each call


class _Known(NamedTuple):
    """A function, which pickles alike as long as it and its helpers refer to the same objects."""

    function: Function
    helpers: list[types.FunctionType]
    references: list[object]
    modules: int  # how many were loaded: the submodules that it uses go with it


class Pickler:
    def __init__(self, lasting: dict[str, Any] | None) -> None:
        """`lasting` are the globals of the initializer's module."""
        self._lasting = lasting
        self._known: dict[types.FunctionType, _Known] = {}
        self._snapshots = weakref.WeakValueDictionary[tuple[int, int], Snapshot]()

    def value(self, value: object) -> Pickled:
        pickled = parts.dumps(value, self._lasting)
        if len(pickled) == 1 and len(pickled[0]) < parts.LARGE_BYTES:
            return (pickled[0],)
        return tuple(self._part(index, part) for index, part in enumerate(pickled))

    def function(self, function: Callable[..., object]) -> Function:
        if type(function) is not types.FunctionType:
            return Function(self.value(function), _is_constant(function))
        if (known := self._known.get(function)) and known.modules == len(sys.modules):
            now = [each for helper in known.helpers for each in _references(helper)]
            if len(now) == len(known.references) and all(map(operator.is_, now, known.references)):
                return known.function
        helpers, references = _constant_references(function)
        pickled = Function(self.value(function), bool(helpers) or not function.__closure__)
        if helpers:
            if len(self._known) >= MAX_KNOWN_FUNCTIONS:
                self._known.clear()
            self._known[function] = _Known(pickled, helpers, references, len(sys.modules))
        return pickled

    def _part(self, index: int, buffer: parts.Buffer) -> bytes | Snapshot:
        """Calls that are given the same large value share one copy of it."""
        if len(buffer) < parts.LARGE_BYTES:
            return bytes(buffer)
        last = self._snapshots.get((index, len(buffer)))
        if last is not None and last.digest == xxhash.xxh3_128_digest(buffer):
            return last
        snapshot = self._snapshots[index, len(buffer)] = Snapshot(buffer)
        return snapshot


def _constant_references(
    function: types.FunctionType,
) -> tuple[list[types.FunctionType], list[object]]:
    """It and the functions that it uses, and all that they refer to. None if some can change."""
    helpers, references = [function], []
    for helper in helpers:
        for each in _references(helper):
            references.append(each)
            if type(each) is types.FunctionType and len(helpers) < MAX_HELPERS:
                helpers += [] if each in helpers else [each]
            elif not _is_constant(each):
                return [], []
    return helpers, references


def _references(function: types.FunctionType) -> list[object]:
    found: list[object] = [function.__code__, *(function.__defaults__ or ())]
    found += map(function.__globals__.get, _names(function.__code__))
    found += (*vars(function).values(), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # its variable has no value yet
            found.append(cell)
    return found


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(each) for each in code.co_consts if type(each) is types.CodeType)
    return frozenset(code.co_names).union(*inner)


def _is_constant(value: object) -> bool:
    """Whether its pickle cannot change."""
    if type(value) is types.BuiltinFunctionType:
        value = value.__self__
    if type(value) is types.ModuleType:
        name, by_value = value.__name__, cloudpickle.list_registry_pickle_by_value()
        return name in sys.modules and not f"{name}.".startswith(tuple(f"{n}." for n in by_value))
    return type(value) in _CONSTANTS
