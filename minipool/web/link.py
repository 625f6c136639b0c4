"""The dashboard's way to the pool, which may be down, frozen, or up again with new keys."""

from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread

from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.runtime.net.connection import KeyRefusedError, UnreachableError
from minipool.system.home import Home, NoPoolError

TIMEOUT_SECONDS = 8
OUTAGES = (NoPoolError, UnreachableError, KeyRefusedError)

T = TypeVar("T")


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
        raise UnreachableError(f"The pool did not answer in {TIMEOUT_SECONDS} s.")

    def _connect(self) -> Pool:
        try:
            if self._pool is None or self._pool.session.contact != self._home.contact():
                self._pool = Pool(self._home)
        except MinipoolError as error:
            raise NoPoolError(str(error)) from None
        return self._pool


def or_refusal(work: Callable[[], T]) -> tuple[T | None, str]:
    """The result, or why it was refused: one part of a page must not take the rest with it."""
    try:
        return work(), ""
    except OUTAGES:
        raise
    except MinipoolError as error:
        return None, str(error)
