"""Keeps a client and its workers on loopback: any other use of a socket is refused and noted."""

import os
import sys

_ADDRESS_AT = {
    "socket.bind": 1,
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
}


def _guard(event, arguments):
    if event not in _ADDRESS_AT:
        return
    address = arguments[_ADDRESS_AT[event]]
    if _ADDRESS_AT[event] and not isinstance(address, tuple):  # a Unix socket
        return
    host = address[0] if isinstance(address, tuple) else address
    if host not in ("127.0.0.1", "::1", "localhost"):
        with open(os.environ["STRAYS_FILE"], "a") as strays:
            strays.write(f"{event} {address}\n")
        raise OSError(f"{address} is not on loopback")


sys.addaudithook(_guard)
