"""The job's end of the job channel: small opaque messages to and from its startd.

The starter names its socket and the run's key in the job's environment. Any number of a run's
processes may connect.
"""

import os
import select
import socket

from minipool.protocol.starter import MAX_JOB_MESSAGE_BYTES
from minipool.system.channel import Channel, ChannelClosed, connect

SOCKET_VARIABLE = "MINIPOOL_CHANNEL"
KEY_VARIABLE = "MINIPOOL_CHANNEL_KEY"
MAX_TOPIC_CHARACTERS = 200

LAUNCH_TOPIC = "\0launch"  # for the starter itself: see minipool.mpi.messages

# A job sends one byte, which may carry a descriptor, then a note with its key as the topic.
Note = tuple[str, bytes]

__all__ = ["ChannelClosed", "JobClient"]


def within_limits(topic: str, payload: bytes) -> bool:
    return len(payload) <= MAX_JOB_MESSAGE_BYTES and len(topic) <= MAX_TOPIC_CHARACTERS


class JobClient:
    def __init__(self, path: str, key: str, descriptor: int | None = None) -> None:
        connection = connect(path)
        socket.send_fds(connection, [b"\0"], [] if descriptor is None else [descriptor])
        self._channel = Channel(connection, Note)
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)
        self.send(key, b"")

    @classmethod
    def from_environment(cls, descriptor: int | None = None) -> "JobClient | None":
        """The client of the job that this process is part of. None outside a pool."""
        if KEY_VARIABLE not in os.environ:
            return None
        return cls(os.environ[SOCKET_VARIABLE], os.environ[KEY_VARIABLE], descriptor)

    def send(self, topic: str, payload: bytes) -> None:
        """Sends a message, which reaches the startd as `FromJob`."""
        if topic != LAUNCH_TOPIC and not within_limits(topic, payload):
            raise ValueError(f"The message on {topic[:40]!r} is too long for the job channel.")
        self._channel.send([(topic, payload)])
        while self._channel.backlog:
            self._poll.modify(self._channel, select.POLLOUT)
            self._poll.poll()
            self._poll.modify(self._channel, select.POLLIN)
            self._channel.flush()

    def receive(self, timeout: float | None = 0.0) -> list[Note]:
        """The `ToJob` messages that have come, as (topic, payload). None waits for one.

        With nothing to read and no timeout it is one system call. Raises ChannelClosed if the
        starter has gone.
        """
        notes: list[Note] = []
        while not notes and self._poll.poll(None if timeout is None else timeout * 1000):
            notes = self._channel.receive()
        return notes

    def close(self) -> None:
        self._channel.close()
