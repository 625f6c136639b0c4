"""Finds a pool and the caller's key, and holds a connection for each thread that uses them."""

import contextlib
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from minipool.errors import MinipoolError
from minipool.protocol.ids import MASTER, SCHEDD
from minipool.runtime.net.connection import Connection
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Contact, Home, Owner, login_name
from minipool.system.host_id import this_host

if TYPE_CHECKING:
    from minipool.protocol.message import Reply, Request

# Given "sent" or "fetched", it lasts for one transfer, and yields what takes the bytes so far.
TransferWatcher = Callable[[str], contextlib.AbstractContextManager[Callable[[int], None] | None]]


class _MovedError(Exception):
    """A restart has given the head another address."""


class Session:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.contact = home.contact()
        self.key = self._load_key()
        self.watch_transfer: TransferWatcher = lambda _: contextlib.nullcontext()
        self._local = threading.local()
        self._was_served = False

    def call(self, request: "Request[Reply]", daemon: str = SCHEDD) -> "Reply":
        """The reply to one of `protocol.plain.requests`."""
        try:
            reply = self._connection(daemon).call(request)
        except _MovedError:
            self.close()
            vars(self._local).clear()
            reply = self._connection(daemon).call(request)
        self._was_served = True
        return reply

    def close(self) -> None:
        """Closes this thread's connections. Another thread's close when it ends."""
        for connection in vars(self._local).values():
            connection.close()

    @property
    def on_head(self) -> bool:
        return bool(self.contact.bound)

    def _connection(self, service: str) -> Connection:
        key = f"{service}-{os.getpid()}"  # a forked child must not use its parent's sockets
        connections: dict[str, Connection] = vars(self._local)
        if key not in connections:
            if self.on_head:
                self._require_own_daemons()
            check = partial(self._check_alive, self.contact)
            connections[key] = Connection(self.contact, service, self.key, check)
        return connections[key]

    def _require_own_daemons(self) -> None:
        """Refuses a copied home: until it is started, it has the original's address and keys."""
        home = self.home
        if not (home.pid_of(MASTER) or home.pid_of(SCHEDD)):
            owner = self._other_host()  # whose locks may not show here
            if owner is None or owner.inode != os.stat(home.path).st_ino:
                raise home.no_pool()
        self.contact = home.contact()

    def _check_alive(self, dialed: Contact) -> None:
        """Raises unless a master is there to restart the daemon, which makes it worth waiting."""
        if not self.on_head:
            return
        is_out_of_reach = self.contact.host in ("127.0.0.1", "::1") and self._other_host()
        if is_out_of_reach or self.home.pid_of(MASTER) is None:
            if self._was_served and self.home.unit():
                return  # systemd may be restarting it
            raise self.home.no_pool()
        if self.home.contact() != dialed:
            raise _MovedError

    def _other_host(self) -> Owner | None:
        owner = self.home.owner()
        is_known = owner is not None and owner.host.processes
        return owner if owner and is_known and not owner.host.shares_pids(this_host()) else None

    def _load_key(self) -> KeyPair:
        user = login_name()
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return KeyPair(**self.home.read_user_key(user))
        if not self.on_head:  # the node's key at least shows the pool's slots
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return KeyPair.load(self.home.daemon_key_file)
        raise MinipoolError(
            f"{user} has no key for the pool in {self.home.root}. Its administrator can make one "
            f"with: minipool user add {user}{'' if self.on_head else ' --token'}"
        )
