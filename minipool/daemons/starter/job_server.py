"""The starter's end of the job channel. Anyone may connect, but must show a run's key."""

import contextlib
import os
import select
import socket
from collections.abc import Callable
from typing import Protocol

from minipool.daemons.starter.loop import Loop
from minipool.system.channel import Channel, ChannelClosed, flush_later, listen
from minipool.system.job_client import Note

MAX_NOTE_BYTES = 4 * 1024 * 1024  # `minipool mpiexec` sends its arguments and environment
MAX_BACKLOG_BYTES = 64 * 1024 * 1024
MAX_UNIDENTIFIED = 256  # connections that have not yet shown a key; the oldest makes room
MAX_CONNECTIONS = 1024  # for each run
ACCEPT_RETRY_SECONDS = 0.5


class JobListener(Protocol):
    connections: list["JobConnection"]

    def on_connect(self, connection: "JobConnection") -> None: ...

    def on_note(self, connection: "JobConnection", topic: str, payload: bytes) -> None: ...


class JobServer:
    def __init__(self, loop: Loop, path: str) -> None:
        self.loop = loop
        self.path = path
        self.listeners: dict[str, JobListener] = {}  # by key
        self.unidentified: list[JobConnection] = []
        self._socket = listen(path, 0o666 if os.geteuid() == 0 else 0o600)
        self._socket.setblocking(False)
        self._waiting = select.poll()  # far cheaper than an `accept` that finds nobody
        self._waiting.register(self._socket, select.POLLIN)
        self._listen()

    def may_have_unread(self, listener: JobListener) -> bool:
        """Whether something that its processes sent may still be unread."""
        if listener.connections:
            return True
        self._accept()
        return bool(self.unidentified)

    def _listen(self) -> None:
        self.loop.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        if not self._waiting.poll(0):
            return
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors
            self.loop.unwatch(self._socket.fileno())
            self.loop.after(ACCEPT_RETRY_SECONDS, self._listen)
            return
        if len(self.unidentified) >= MAX_UNIDENTIFIED:
            self.unidentified[0].close()
        self.unidentified.append(JobConnection(self, connection))


class JobConnection:
    def __init__(self, server: JobServer, connection: socket.socket) -> None:
        self.descriptor: int | None = None  # one that the job passed; closed with the connection
        self.on_close: Callable[[], None] | None = None
        self._server = server
        self._socket = connection
        self._channel = Channel(connection, Note, MAX_NOTE_BYTES)
        self._listener: JobListener | None = None
        self._open = True
        server.loop.watch(connection.fileno(), self._receive_descriptor)

    def send(self, topic: str, payload: bytes) -> None:
        if not self._open:
            return
        self._channel.send([(topic, payload)])
        if self._channel.backlog > MAX_BACKLOG_BYTES:
            self.close()
        else:
            flush_later(self._server.loop, self._channel)

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        self._server.loop.unwatch(self._channel.fileno())
        self._channel.close()
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
        (self._listener.connections if self._listener else self._server.unidentified).remove(self)
        if self.on_close is not None:
            self.on_close()

    def _receive_descriptor(self) -> None:
        try:
            _, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        except BlockingIOError:
            return
        except OSError:
            descriptors = []
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        for descriptor in descriptors[1:]:
            os.close(descriptor)
        self.descriptor = descriptors[0] if descriptors else None
        self._server.loop.watch(self._channel.fileno(), self._receive)

    def _receive(self) -> None:
        with contextlib.suppress(ChannelClosed):
            for topic, payload in self._channel.receive():
                if not self._open:
                    break
                if self._listener is not None:
                    self._listener.on_note(self, topic, payload)
                else:
                    self._identify(topic)
            return
        self.close()

    def _identify(self, key: str) -> None:
        listener = self._server.listeners.get(key)
        if listener is None or len(listener.connections) >= MAX_CONNECTIONS:
            raise ChannelClosed("refused")
        self._server.unidentified.remove(self)
        self._listener = listener
        listener.connections.append(self)
        listener.on_connect(self)
