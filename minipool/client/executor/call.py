"""One call, and its future."""

import _thread
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any

from minipool.client.executor.pickling import Function, Pickled
from minipool.client.executor.surroundings import Surroundings


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised: where it happened there."""


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a future needs of `threading.Condition`, which would be most of its time and size."""

    _waiters: tuple[_thread.LockType, ...] = ()

    def wait(self, timeout: float | None) -> None:
        waiter = _thread.allocate_lock()
        waiter.acquire()
        self._waiters += (waiter,)
        self.release()
        try:
            waiter.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._waiters = tuple(each for each in self._waiters if each is not waiter)

    def notify_all(self) -> None:
        for waiter in self._waiters:
            if waiter.locked():
                waiter.release()


class Call(Future[Any]):
    """A call's future. It can be cancelled even while it runs, which ends its worker."""

    job_id: str | None = None  # of the worker that it was last given to
    has_begun = False
    deaths = 0  # of workers under it, for which it may not be to blame
    serial = 0  # on that worker
    _done_callbacks: Sequence[object] = ()  # a million empty lists would slow the collector
    on_cancel: Callable[["Call"], None] | None = None

    def __init__(self, function: Function, arguments: Pickled, surroundings: Surroundings) -> None:
        self._condition, self._state = _Condition(), "PENDING"  # type: ignore[assignment]
        self._result = self._exception = None
        self._waiters = []
        self.function, self.arguments, self.surroundings = function, arguments, surroundings

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        with self._condition:
            self._done_callbacks = self._done_callbacks or []
        super().add_done_callback(fn)

    def _Future__get_result(self) -> Any:
        """Before Python 3.13.4, an exception that is false, as an empty one is, gave None."""
        try:
            if self._exception is not None:
                raise self._exception
            return self._result
        finally:
            del self  # or the traceback would make a cycle

    def running(self) -> bool:
        return self.has_begun and not self.done()

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._condition:
            on_cancel, self.on_cancel = self.on_cancel, None
        if on_cancel is not None:
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
            on_cancel(self)
        return True

    def settle(self, result: object, error: BaseException | None = None) -> None:
        """Gives it its outcome, unless it has been cancelled, and lets go of its arguments."""
        self.function = self.arguments = None  # type: ignore[assignment]
        try:
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
        except InvalidStateError:
            pass
