"""The startd's end of its mover. Make one at the first order; nothing here blocks for long."""

import os
import signal
import socket

from minipool.protocol.ids import STARTD
from minipool.protocol.transfer import FromMover
from minipool.system.channel import Channel
from minipool.system.home import Home
from minipool.system.processes import start_daemon


class MoverLink(Channel):
    """Starts a mover and is the channel to it: `send` orders, `receive` results.

    The mover exits when this end closes, however that happens. After `ChannelClosed`, `close` this
    link, make another and repeat the orders that had no result.
    """

    def __init__(self, home: Home, machine: str, joined: bool) -> None:
        """A node that is not `joined` is on the head, and copies files with no file server."""
        ours, theirs = socket.socketpair()
        arguments = [machine, "joined" if joined else "local"]
        with theirs:
            log = f"{STARTD}-{machine}"
            self.pid = start_daemon(home, log, "daemons.mover", arguments, theirs.fileno())
        super().__init__(ours, FromMover)

    def close(self) -> None:
        """Also reaps the mover, which must be gone before another works on the same runs."""
        super().close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
