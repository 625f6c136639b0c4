"""CURVE key pairs, and the head's record of which public keys are let in."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

import zmq

from minipool.protocol.identity import Principal
from minipool.system.home import Home, read_document, write_document

if TYPE_CHECKING:
    from pathlib import Path


class KeyPair(NamedTuple):
    public: str
    secret: str

    @classmethod
    def generate(cls) -> KeyPair:
        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode())

    @classmethod
    def from_secret(cls, secret: str) -> KeyPair:
        return cls(zmq.curve_public(secret.encode()).decode(), secret)

    @classmethod
    def load(cls, path: str | Path) -> KeyPair:
        return cls(**read_document(path))

    def save(self, path: str | Path) -> None:
        write_document(path, self._asdict())


class Keyring:
    """The keys that are let in. Each is a file, so admitting and revoking need no daemon."""

    def __init__(self, home: Home) -> None:
        self.directory = home.keys / "admitted"

    def _file(self, public: str) -> Path:
        return self.directory / f"{public.encode().hex()}.json"  # Z85 includes "/"

    def admit(self, public: str, principal: Principal, expires: float | None = None) -> None:
        self.directory.mkdir(mode=0o700, exist_ok=True)
        write_document(self._file(public), {**principal._asdict(), "expires": expires})

    def revoke(self, public: str) -> None:
        self._file(public).unlink(missing_ok=True)

    def lookup(self, public: str) -> Principal | None:
        try:
            entry = read_document(self._file(public))
        except FileNotFoundError:
            return None
        if entry["expires"] is not None and entry["expires"] < time.time():
            return None
        return Principal(entry["role"], entry["name"])

    def admitted_at(self, public: str) -> float:
        return self._file(public).stat().st_mtime

    def entries(self) -> dict[str, Principal]:
        return {public: found for public in self._publics() if (found := self.lookup(public))}

    def forget_expired(self) -> None:
        for public in self._publics():
            if self.lookup(public) is None:
                self.revoke(public)

    def _publics(self) -> list[str]:
        return [bytes.fromhex(file.stem).decode() for file in sorted(self.directory.glob("*.json"))]
