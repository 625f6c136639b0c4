"""The record of one node's part of a checkpoint. No I/O.

It is stored as a line "minipool-checkpoint FORMAT CHECKSUM" and then JSON. The checksum is XXH3
over the format and the JSON, so that a damaged format number is not taken for a newer one.
"""

import json
from typing import Final, NamedTuple

from xxhash import xxh3_64_hexdigest

from minipool.errors import MinipoolError

MANIFEST_FORMAT = 1
_MAGIC = b"minipool-checkpoint"


class DamagedManifestError(MinipoolError):
    pass


class NewerManifestError(MinipoolError):
    pass


class FileOrigin:
    """How a file came to be in a folder of a gang."""

    WRITTEN: Final = 0
    UNCHANGED: Final = 1  # it is as it arrived, as an input or from a checkpoint
    BORROWED: Final = 2  # likewise, and it is for another folder to store and send back


class Entry(NamedTuple):
    """A file or a folder."""

    name: str
    mode: int  # st_mode
    modified: int  # nanoseconds
    size: int
    digest: int  # XXH3
    origin: int = FileOrigin.WRITTEN


class Manifest(NamedTuple):
    name: str  # of the checkpoint; with `node`, it keeps parts and generations from being mixed
    node: int
    nodes: int
    platform: str
    output_lengths: dict[str, int]  # of the job's Out and Err at that moment, by path
    entries: list[Entry]
    folder: int | None = None  # the node whose part has this node's files; by default its own

    def encode(self) -> bytes:
        version, body = str(MANIFEST_FORMAT).encode(), json.dumps(self._asdict()).encode()
        return b"%s %s %s\n%s" % (_MAGIC, version, _checksum(version, body), body)

    @classmethod
    def decode(cls, stored: bytes) -> "Manifest":
        head, _, body = stored.partition(b"\n")
        words = head.split(b" ")
        if len(words) != 3 or words[0] != _MAGIC or words[2] != _checksum(words[1], body):
            raise DamagedManifestError("its manifest is damaged")
        if int(words[1]) > MANIFEST_FORMAT:
            raise NewerManifestError("it was stored by a newer minipool; upgrade this one")
        fields = json.loads(body)
        return cls(**{**fields, "entries": [Entry(*entry) for entry in fields["entries"]]})


def _checksum(version: bytes, body: bytes) -> bytes:
    return xxh3_64_hexdigest(version + body).encode()
