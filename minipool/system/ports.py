"""Addresses and ports. The head listens on three ports in a row, one for each service."""

import errno
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

from minipool.errors import MinipoolError
from minipool.system.home import SERVICES
from minipool.system.host import wait_until

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 9618
# Below the kernel's range for outgoing connections, so that none takes a restarting daemon's port.
PRIVATE_PORTS = range(20_000, 32_000, len(SERVICES))
GANG_PORTS = range(12_000, 20_000)
TRIES = 50
BACKLOG = 1024
RELEASE_SECONDS = 3.0  # within which the daemons of a deleted home have ended


def parse_listen(listen: str | None, option: str = "--listen") -> tuple[str, int | None]:
    """The host and port in ADDR, ADDR:PORT or [IPV6]:PORT."""
    if listen is None:
        return LOOPBACK, None
    host, colon, port = listen.rpartition(":")
    if not colon or (":" in host and not host.endswith("]")):
        return listen.strip("[]"), None
    last = 65536 - len(SERVICES)
    if not host or not port.isdecimal() or not 1 <= int(port) <= last:
        raise MinipoolError(
            f"{option} {listen}: write ADDRESS or ADDRESS:PORT, with PORT up to {last}."
        )
    return host.strip("[]"), int(port)


def resolve(host: str) -> str:
    if host == LOOPBACK:
        return host
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise MinipoolError(f"--listen: {host!r} is not an address or a known host name.") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def address_toward(host: str, port: int, ipv6: bool = False) -> str:
    """The address of the interface that leads to `host`. Raises OSError if none does."""
    family = socket.AF_INET6 if ipv6 or ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((host, port))  # picks a route, and sends nothing
        return str(probe.getsockname()[0])


def bind(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=BACKLOG)


class PortReservation:
    """Keeps a TCP port from other pools and gangs on this host, until its program listens there.

    It holds the UDP port of that number, so nothing stands in the way of the program itself.
    """

    def __init__(self) -> None:
        self.port = 0
        self._holder: socket.socket | None = None

    def take(self, port: int) -> bool:
        try:
            self._holder = self._holder or socket.socket(type=socket.SOCK_DGRAM)
            self._holder.bind((LOOPBACK, port))
        except OSError:
            return False
        self.port = port
        return True

    def close(self) -> None:
        if self._holder is not None:
            self._holder.close()


def choose(
    address: str,
    required: int | None,
    preferred: int | None,
    reservation: PortReservation | None = None,
) -> int:
    """The first of three free ports: `required`, or else `preferred` or any.

    Without `reservation`, a pool that starts meanwhile may choose the same.
    """
    if required is not None:
        if (busy := _first_busy(address, required)) is not None:
            raise MinipoolError(
                f"Port {busy} on {address} is in use, and the pool needs {required} to "
                f"{required + len(SERVICES) - 1}. Stop what has it, or give --listen another port."
            )
        return required
    for port in filter(None, (preferred, *_draws(PRIVATE_PORTS))):
        if _first_busy(address, port) is None and (not reservation or reservation.take(port)):
            return port
    raise MinipoolError(f"Found no free port on {address}. Name one with --listen {address}:PORT.")


def reserve_for_gang() -> PortReservation:
    """A free port for a gang's rank 0 to listen on. It is 0 if none was found."""
    reservation = PortReservation()
    for port in _draws(GANG_PORTS):
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            if reservation.take(port):
                break
    return reservation


def _draws(ports: Sequence[int]) -> Iterator[int]:
    return (ports[int.from_bytes(os.urandom(4)) % len(ports)] for _ in range(TRIES))


def await_release(address: str, first: int) -> None:
    wait_until(lambda: _first_busy(address, first) is None, RELEASE_SECONDS, 0.05)


def _first_busy(address: str, first: int) -> int | None:
    for port in range(first, first + len(SERVICES)):
        try:
            bind(address, port).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return port
            fix = "Give --listen one of this host's addresses, and a port above 1023."
            cause = os.strerror(error.errno or 0)
            raise MinipoolError(f"Cannot listen on {address}:{port}: {cause}. {fix}") from None
    return None
