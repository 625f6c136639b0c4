"""A `concurrent.futures.Executor` whose workers are jobs. `minipool.executor` is their side.

`submit` pickles a `Call`. The `Dispatcher` gives calls to each `Worker`, in the thread that serves
their stream channels. The `Manager`, in a thread that may wait for the schedd, looks after jobs.
"""

import atexit
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from minipool.client.executor.call import Call
from minipool.client.executor.manager import Manager
from minipool.client.executor.options import Options
from minipool.client.executor.pickling import Function, Pickler
from minipool.client.executor.surroundings import Surroundings
from minipool.client.pool import Pool
from minipool.executor.initializer import initialize

P = ParamSpec("P")
T = TypeVar("T")

STOP_SECONDS = 15.0  # how long an interrupted program waits for its jobs to go
_MODULE_FACTS = ("__name__", "__package__", "__file__")


class _Mapped:
    """The function of a `map`, pickled once for all its calls."""

    def __init__(self, name: str, function: Function) -> None:
        self.__name__, self.function = name, function


class PoolExecutor(Executor):
    """Runs functions in the caller's folder and environment. See `Pool.executor`."""

    def __init__(self, pool: Pool, options: Options) -> None:
        self._pool, self._options = pool, options
        self._lock = threading.RLock()
        self._manager: Manager | None = None
        self._surroundings: Surroundings | None = None
        self._is_shut_down = False
        self._initializing: Callable[[Surroundings], Call] | None = None
        if (initializer := options.initializer) is None:
            self._pickler = Pickler(None)
            return
        lasting = getattr(initializer, "__globals__", vars(sys.modules["__main__"]))
        facts = {name: lasting[name] for name in _MODULE_FACTS if name in lasting}
        self._pickler = pickler = Pickler(lasting)
        arguments = pickler.value(((facts, initializer, options.initargs), {}))
        self._initializing = partial(Call, Function(pickler.value(initialize), False), arguments)

    @property
    def _max_workers(self) -> int:
        """How many calls Dask gives it at a time. Its default is this host's number of CPUs."""
        options = self._options
        if options.max_workers:
            return options.max_workers
        cpus = sum(slot["Cpus"] for slot in self._pool.status(attributes=["Cpus"]))
        return max(int(cpus // ((options.cpus or 1) * (options.ranks or 1))), os.cpu_count() or 1)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        try:
            function = fn.function if isinstance(fn, _Mapped) else self._pickler.function(fn)
            arguments = self._pickler.value((args, kwargs))
        except Exception as error:
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed
        with self._lock:
            call, manager = Call(function, arguments, self._look_around()), self._manager
            if manager and manager.dispatcher.initializer_error is not None:
                raise manager.dispatcher.broken()
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if manager and not manager.is_over:
                manager.add(call)
                return call
            advice = self._start(call, _name(fn))
        for warning in advice:
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return call

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        """Like `Executor.map`. It batches short calls by itself, whatever the `chunksize`."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        try:
            mapped: Any = _Mapped(_name(fn), self._pickler.function(fn))
        except Exception:  # each call will say so
            mapped = fn
        return super().map(mapped, *iterables, timeout=timeout, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
        if self._manager is not None:
            self._manager.close(drop_waiting=cancel_futures)
            if wait:
                _wait_for(self._manager)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_interrupted = kind is not None and not issubclass(kind, Exception)  # or sys.exit
        self.shutdown(wait=not is_interrupted)
        if is_interrupted and self._manager is not None:
            _abandon(self._manager)

    def _look_around(self) -> Surroundings:
        if self._surroundings is None or not self._surroundings.are_current():
            self._surroundings = Surroundings()
        return self._surroundings

    def _start(self, call: Call, name: str) -> list[str]:
        options, is_first = self._options, self._manager is None
        asks = options.ranks or options.cpus or options.memory or options.gpus or options.attributes
        initializing = self._initializing and partial(self._initializing, call.surroundings)
        manager = Manager(self._pool, options, name, initializing or (lambda: None), self._lock)
        advice = manager.start(call, check_fit=is_first and bool(asks))
        self._manager = manager
        _managers.add(manager)
        # Handlers run last in, first out, and this must precede that of the program's own pool.
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)
        return advice if is_first else []


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _wait_for(manager: Manager) -> None:
    try:
        manager.join()
    except KeyboardInterrupt:
        _abandon(manager)
        raise


def _abandon(manager: Manager) -> None:
    manager.close(drop_waiting=True, drop_running=True)
    manager.join(STOP_SECONDS)


def _at_exit() -> None:
    """Lets the calls finish, unless an exception, such as Ctrl-C's, has ended the program."""
    has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for manager in list(_managers):
        manager.close()
        (_abandon if has_failed or manager.is_hopeless else _wait_for)(manager)


_managers = weakref.WeakSet[Manager]()
os.register_at_fork(after_in_child=_managers.clear)
