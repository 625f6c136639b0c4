"""The startd's end of its mover. Make one at the first order; nothing here blocks for long."""

import os
import signal
import socket
import sys

from minipool.home import Home
from minipool.protocol.transfer import FromMover
from minipool.starter.channel import Channel


class MoverLink(Channel):
    """Starts a mover and is the channel to it: `send` orders, `receive` results.

    The mover exits when this end closes, however that happens. After `ChannelClosed`, `close` this
    link, make another and repeat the orders that had no result.
    """

    def __init__(self, home: Home, machine: str, joined: bool) -> None:
        """A node that is not `joined` is on the head, and copies files with no file server."""
        ours, theirs = socket.socketpair()
        arguments = [sys.executable, "-P", "-m", "minipool.transfer.mover", machine]
        with theirs:
            self.pid = os.posix_spawn(
                sys.executable,
                [*arguments, "--joined"] if joined else arguments,
                {**os.environ, "MINIPOOL_HOME": str(home.root)},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=(),
            )
        super().__init__(ours, FromMover)

    def close(self) -> None:
        """Also reaps the mover, which must be gone before another works on the same runs."""
        super().close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
