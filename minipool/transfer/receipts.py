"""A node's latest receipt for each of a run's streams. See `appends` for what they show.

Without one the head's ledger decides alone, so a torn or unwritable file is no error.
"""

import contextlib
from functools import cached_property
from pathlib import Path

import msgspec

from minipool.protocol.transfer import RECEIPTS, Site
from minipool.transfer.wire import Receipt


class Receipts:
    def __init__(self, site: Site) -> None:
        self._path = site.notes + RECEIPTS

    def get(self, stream: str) -> Receipt | None:
        return self._latest.get(stream)

    def keep(self, stream: str, receipt: Receipt) -> None:
        self._latest[stream] = receipt
        with contextlib.suppress(OSError):
            Path(self._path).write_bytes(msgspec.json.encode(self._latest))

    @cached_property
    def _latest(self) -> dict[str, Receipt]:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(Path(self._path).read_bytes(), type=dict[str, Receipt])
        return {}
