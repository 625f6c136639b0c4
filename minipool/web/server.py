"""Listens on loopback, and serves until Ctrl-C or SIGTERM."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp

from minipool.errors import MinipoolError

LOOPBACK = "127.0.0.1"


def listen(port: int, or_any: bool) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        if or_any:
            return listen(0, or_any=False)
        cause = str(error.strerror).partition(" (")[0]
        raise MinipoolError(f"Cannot listen on port {port}: {cause}. Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def serve(app: ASGIApp, listener: socket.socket, announce: Callable[[], None]) -> NoReturn:
    """Serves until a signal. There is nothing to save, so that ends it even in mid-request."""
    # No access log: it would hold the token.
    config = uvicorn.Config(
        app, log_level="error", access_log=False, lifespan="off", ws="none", proxy_headers=False
    )
    thread = threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True)
    with contextlib.suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):  # a shell ignores the first for `web &`
            signal.signal(number, signal.default_int_handler)
        thread.start()
        announce()
        thread.join()
    os._exit(0)  # Python would wait for threads that wait for a frozen daemon
