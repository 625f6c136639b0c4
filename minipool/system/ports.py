"""Addresses and ports. The head listens on three ports in a row, one for each service."""

import errno
import os
import socket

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


def choose(address: str, required: int | None, preferred: int | None) -> int:
    """The first of three free ports: `required`, or else `preferred` or any."""
    if required is not None:
        if (busy := _first_busy(address, required)) is not None:
            raise MinipoolError(
                f"Port {busy} on {address} is in use, and the pool needs {required} to "
                f"{required + len(SERVICES) - 1}. Stop what has it, or give --listen another port."
            )
        return required
    draws = (
        PRIVATE_PORTS[int.from_bytes(os.urandom(4)) % len(PRIVATE_PORTS)] for _ in range(TRIES)
    )
    for port in filter(None, (preferred, *draws)):
        if _first_busy(address, port) is None:
            return port
    raise MinipoolError(f"Found no free port on {address}. Name one with --listen {address}:PORT.")


class PortReservation:
    """A free TCP port for a gang's rank 0 to listen on, or 0 if none was found.

    It holds the UDP port of that number. So no other reservation on this host gets the port, from
    whichever pool, and yet nothing stands in the way of the rank.
    """

    def __init__(self) -> None:
        self.port = 0
        self._holder: socket.socket | None = None
        for _ in range(TRIES):
            port = GANG_PORTS[int.from_bytes(os.urandom(4)) % len(GANG_PORTS)]
            try:
                self._holder = socket.socket(type=socket.SOCK_DGRAM)
                self._holder.bind((LOOPBACK, port))
                with socket.socket() as trial:
                    trial.bind(("", port))
            except OSError:
                self.release()
            else:
                self.port = port
                return

    def release(self) -> None:
        if self._holder is not None:
            self._holder.close()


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
