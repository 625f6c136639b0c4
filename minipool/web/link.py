"""The dashboard's way to the pool, which may be down, frozen, or up again with new keys."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

import anyio.to_thread

from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.runtime.net.connection import KeyRefusedError, UnreachableError
from minipool.system.home import Home, NoPoolError

TIMEOUT_SECONDS = 8
PART_SECONDS = 5
OUTAGES = (NoPoolError, UnreachableError, KeyRefusedError)

T = TypeVar("T")

_threads = ThreadPoolExecutor(64)
_overdue: set[str] = set()  # who owes an answer to a page that has gone without it


class SilenceError(UnreachableError):
    """One daemon does not answer, though the pool may be up."""

    def __init__(self, who: str) -> None:
        self.heading = f"{who} does not answer"
        super().__init__(f"{self.heading}. See: minipool status --daemons")


class PoolConnection:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._pool: Pool | None = None

    async def ask(self, work: Callable[[Pool], T]) -> T:
        """Does `work` on a thread. Raises one of `OUTAGES` if the pool cannot be had."""
        with anyio.move_on_after(TIMEOUT_SECONDS):
            return await anyio.to_thread.run_sync(
                lambda: work(self._connect()), abandon_on_cancel=True
            )
        raise SilenceError("The schedd")

    def _connect(self) -> Pool:
        try:
            if self._pool is None or self._pool.session.contact != self._home.contact():
                self._pool = Pool(self._home)
        except MinipoolError as error:
            raise NoPoolError(str(error)) from None
        return self._pool


class Part(Generic[T]):
    """A part of a page that depends on another daemon, and is fetched beside the rest.

    A daemon that lets a page wait in vain is not asked again until that question has ended.
    """

    def __init__(self, who: str, work: Callable[[], T]) -> None:
        self._who, self._deadline = who, time.monotonic() + PART_SECONDS
        self._future: Future[T] | None = None if who in _overdue else _threads.submit(work)

    def required(self) -> T:
        if (future := self._future) is not None:
            if wait([future], max(0.0, self._deadline - time.monotonic())).done:
                return future.result()
            _overdue.add(self._who)
            future.add_done_callback(lambda _: _overdue.discard(self._who))
        raise SilenceError(self._who)

    def result(self) -> tuple[T | None, str]:
        """As `or_refusal`, for a part that the page can do without."""
        try:
            return or_refusal(self.required)
        except SilenceError as error:
            return None, str(error)


def or_refusal(work: Callable[[], T]) -> tuple[T | None, str]:
    """The result, or why it was refused: one part of a page must not take the rest with it."""
    try:
        return work(), ""
    except OUTAGES:
        raise
    except MinipoolError as error:
        return None, str(error)
