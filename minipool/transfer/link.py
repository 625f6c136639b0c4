"""The asking side of transfers, the same whether the service is in this process or across a net."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from minipool.transfer import wire
from minipool.transfer.packer import Packer
from minipool.transfer.unpacker import Unpacker
from minipool.transfer.wire import Reply, TransferError

FIRST_RETRY_SECONDS = 0.05
LAST_RETRY_SECONDS = 2.0

Result = TypeVar("Result")
Progress = Callable[[int], None]  # gets the bytes moved so far


class Link(ABC):
    window: int  # how many batches of one transfer may be on their way

    @abstractmethod
    async def send(self, request: wire.FileRequest) -> asyncio.Future[Reply]:
        """Sends a request, once there is room. A lost connection gives an INTERRUPTED reply."""

    @abstractmethod
    def drop(self, request: wire.Drop) -> None:
        """Gives a transfer up, without waiting. The head may not hear of it."""

    @abstractmethod
    def close(self) -> None: ...

    async def call(self, request: wire.FileRequest) -> Reply:
        reply = await self.send(request)
        return (await reply).checked()

    async def download(
        self, subject: wire.Readable, unpacker: Unpacker, progress: Progress | None = None
    ) -> None:
        """Fetches the subject's files into `unpacker`, which it commits and closes."""
        transfer, index = transfer_id(), 0
        waiting: deque[asyncio.Future[Reply]] = deque()
        try:
            while True:
                while len(waiting) < (self.window if index else 1):  # most fit in one batch
                    waiting.append(await self.send(wire.Pull(subject, transfer, index)))
                    index += 1
                batch = (await waiting.popleft()).checked().batch
                assert batch is not None
                unpacker.add(batch)
                if progress:
                    progress(unpacker.size)
                if batch.last:
                    return await unpacker.commit()
        except BaseException:
            self.drop(wire.Drop(subject, transfer))
            raise
        finally:
            unpacker.close()

    async def upload(
        self, subject: wire.Writable, packer: Packer, progress: Progress | None = None
    ) -> None:
        """Sends the files of `packer`, which it closes. Returns once they are durably in place."""
        transfer, index, last = transfer_id(), 0, False
        waiting: deque[asyncio.Future[Reply]] = deque()
        try:
            while not last:
                batch = packer.next_batch()
                if not (index or batch.pieces) and isinstance(subject, wire.Outputs):
                    return  # with nothing to bring back, the head need not be asked
                waiting.append(await self.send(wire.Push(subject, transfer, index, batch)))
                index, last = index + 1, batch.last
                while len(waiting) >= (1 if last else self.window):
                    (await waiting.popleft()).checked()
                if progress:
                    progress(packer.size)
        except BaseException:
            self.drop(wire.Drop(subject, transfer))
            raise
        finally:
            packer.close()


async def retry(attempt: Callable[[], Awaitable[Result]], tries: float = float("inf")) -> Result:
    """Begins `attempt` again each time that it is interrupted."""
    pause = FIRST_RETRY_SECONDS
    while True:
        try:
            return await attempt()
        except TransferError as error:
            tries -= 1
            if error.number != wire.INTERRUPTED or not tries:
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, LAST_RETRY_SECONDS)


def transfer_id() -> int:
    return int.from_bytes(os.urandom(7))
