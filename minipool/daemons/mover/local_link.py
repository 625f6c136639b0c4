"""The link of a mover on the head: the file server's own code, with no socket in between."""

import asyncio

from minipool.daemons.schedd.storage.grants import GrantReader
from minipool.protocol.identity import Principal
from minipool.system.home import Home
from minipool.transfer.link import Link
from minipool.transfer.service import Service
from minipool.transfer.wire import Drop, FileRequest, Pull, Push, Reply


class LocalLink(Link):
    window = 1  # a batch is written while it is still in the processor's cache

    def __init__(self, home: Home, machine: str) -> None:
        self._service = Service(home, GrantReader(home.queue_file).grant)
        self._who = Principal("node", machine)

    async def send(self, request: FileRequest) -> asyncio.Future[Reply]:
        if isinstance(request, Pull | Push) and request.index:
            await asyncio.sleep(0)  # a long transfer takes turns with the other runs
        reply = asyncio.get_running_loop().create_future()
        reply.set_result(await self._service.answer(self._who, request))
        return reply

    def drop(self, request: Drop) -> None:
        self._service.drop(self._who, request.subject, request.transfer)

    def close(self) -> None:
        self._service.close()
