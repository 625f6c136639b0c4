"""The file server's shell. The master passes the listening socket's descriptor."""

import asyncio
import errno
import logging
import os
import signal
import sys

import msgspec

from minipool.daemons.schedd.storage.grants import GrantReader
from minipool.languages import classad  # noqa: F401  (a setting may be an expression)
from minipool.languages.config.snapshot import config_in_force
from minipool.protocol.identity import Principal
from minipool.protocol.packets import Call
from minipool.protocol.wire import PROTOCOL_VERSION
from minipool.runtime.net.daemon_log import start_logging
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.runtime.net.listener import Listener
from minipool.system.home import Home
from minipool.system.home_watch import BEAT_SECONDS, HomeWatch
from minipool.system.memory import freeze_gc
from minipool.system.processes import allow_open_files
from minipool.transfer.files import OPEN_FILES
from minipool.transfer.polling import SocketWatch
from minipool.transfer.service import Service
from minipool.transfer.streams.packets import is_packet
from minipool.transfer.streams.relay import Relay
from minipool.transfer.wire import FileRequest, Reply

_decode_call = msgspec.msgpack.Decoder(Call).decode
_decode_request = msgspec.msgpack.Decoder(FileRequest).decode
_encode = msgspec.msgpack.Encoder().encode
_MALFORMED = (ValueError, RecursionError, msgspec.DecodeError)

log = logging.getLogger(__name__)


class Server:
    def __init__(self, listener: Listener, service: Service, relay: Relay) -> None:
        self._listener, self._service, self._relay = listener, service, relay
        self._tasks: set[asyncio.Task[None]] = set()
        SocketWatch(listener.zap, listener.authenticate)
        self._watch = SocketWatch(listener.socket, self._receive)

    def _receive(self) -> None:
        for route, who, frame in self._listener.receive():
            if is_packet(frame):
                self._relay.forward(route, who, frame)
                continue
            try:
                call = _decode_call(frame)
            except _MALFORMED as error:
                log.info("Ignored a malformed packet from %s: %s", who.name, error)
                continue
            task = asyncio.create_task(self._answer(route, who, call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer(self, route: bytes, who: Principal, call: Call) -> None:
        reply = await self._reply_to(who, call)
        reply.id = call.id
        self._listener.send(route, _encode(reply))
        self._watch.look()

    async def _reply_to(self, who: Principal, call: Call) -> Reply:
        if call.version != PROTOCOL_VERSION:
            message = (
                f"the head speaks protocol {PROTOCOL_VERSION} and this host {call.version};"
                " install the same minipool on both"
            )
            return Reply(failure=(errno.EPROTO, message))
        try:
            request = _decode_request(call.request)
        except _MALFORMED as error:
            return Reply(failure=(errno.EPROTO, f"a malformed request: {error}"))
        return await self._service.answer(who, request)


def _end_with_home(watch: HomeWatch) -> None:
    if watch.is_gone():
        os._exit(0)
    asyncio.get_running_loop().call_later(BEAT_SECONDS, _end_with_home, watch)


async def serve(home: Home, descriptor: int, watch: HomeWatch) -> None:
    _end_with_home(watch)
    listener = Listener(descriptor, KeyPair.load(home.daemon_key_file), Keyring(home), patient=True)
    grant_of = GrantReader(home.queue_file).grant
    service = Service(home, grant_of)
    Server(listener, service, Relay(listener.send, grant_of))
    stopping = asyncio.Event()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it has no settings to read again
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    freeze_gc()
    log.info("Started as process %d", os.getpid())
    await stopping.wait()
    service.close()
    log.info("Stopped")


def main() -> None:
    home = Home.locate()
    if (lock := home.lock("files")) is None:
        sys.exit(f"The file server of {home.root} is already running.")
    start_logging(home.log_file("files"), config_in_force(home))
    allow_open_files(OPEN_FILES)
    asyncio.run(serve(home, int(sys.argv[1]), HomeWatch(home, "files", lock)))


if __name__ == "__main__":
    main()
