"""The link of a mover on the head: the file server's own code, with no socket in between."""

import asyncio

from minipool.daemons.schedd.storage.grants import GrantReader
from minipool.protocol.identity import Principal
from minipool.system.home import Home
from minipool.transfer.link import Link
from minipool.transfer.service import Service
from minipool.transfer.wire import FileRequest, Reply


class LocalLink(Link):
    window = 1  # a batch is written while it is still in the processor's cache

    def __init__(self, home: Home, machine: str) -> None:
        self._service = Service(home, GrantReader(home.queue_file).grant)
        self._who = Principal("node", machine)
        self._posted: set[asyncio.Future[Reply]] = set()

    async def send(self, request: FileRequest) -> asyncio.Future[Reply]:
        return self._start(request)

    def post(self, request: FileRequest) -> None:
        task = self._start(request)
        self._posted.add(task)
        task.add_done_callback(self._posted.discard)

    def close(self) -> None:
        self._service.close()

    def _start(self, request: FileRequest) -> asyncio.Future[Reply]:
        return asyncio.create_task(self._service.answer(self._who, request))
