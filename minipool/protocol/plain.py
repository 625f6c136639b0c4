"""`protocol.requests` for clients, which must start without importing msgspec.

mypy sees the real module, and so checks each request's name, fields and reply. At run time,
`requests.Drain(machine="a")` is the map {"type": "Drain", "machine": "a"}, for the daemon to check.
"""

from typing import TYPE_CHECKING

__all__ = ["requests"]

if TYPE_CHECKING:
    from minipool.protocol import requests
else:

    class _RequestMaps:
        def __getattr__(self, name):
            return lambda **fields: {"type": name, **fields}

    requests = _RequestMaps()
