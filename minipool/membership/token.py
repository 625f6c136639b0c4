"""The text that lets a host or a user into a pool. No I/O.

It is one word of letters and digits, so that no shell or mail program breaks it, and it ends in
a checksum, so that a bad copy is told from a refused token.
"""

import base64
import zlib
from typing import Self

import msgspec

from minipool.errors import MinipoolError
from minipool.runtime.net.keys import KeyPair

PREFIX = "minipool"
FORMAT = "1"
MAX_TOKEN_CHARACTERS = 8192


class Token(msgspec.Struct, array_like=True):
    hosts: list[str]  # the head's addresses, of which the holder uses the first that answers
    port: int
    server_key: str
    secret: str  # of a key that may do nothing but enrol another
    expires: int
    user: str | None = None  # None: it is for nodes
    names: list[str] = []  # the head's, which the holder keeps if one stands for that address

    def key(self) -> KeyPair:
        return KeyPair.from_secret(self.secret)

    def __str__(self) -> str:
        body = msgspec.msgpack.encode(self)
        letters = base64.b32encode(body + _checksum(body)).decode()
        return PREFIX + FORMAT + letters.rstrip("=").lower()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a token, whatever line breaks, quotes or letter case a copy has gained."""
        word = "".join(text[:MAX_TOKEN_CHARACTERS].split()).strip("\ufeff'\"").lower()
        if not word.startswith(PREFIX):
            raise MinipoolError(
                f"That is not a token: one begins with {PREFIX + FORMAT!r}. "
                "Get one on the head with: minipool invite"
            )
        version, letters = word[len(PREFIX) :][:1], word[len(PREFIX) + 1 :]
        if version.isdecimal() and version > FORMAT:
            raise MinipoolError(
                "Version mismatch: the token was made by a newer minipool. "
                "Install the head's release on this host."
            )
        try:
            data = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
            if version == FORMAT and data[-4:] == _checksum(data[:-4]):
                return msgspec.msgpack.decode(data[:-4], type=cls)
        except (ValueError, msgspec.DecodeError):
            pass
        raise MinipoolError(
            "The token is damaged: some of it is missing or changed. Copy it again."
        )


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)
