"""Where a pool keeps things under $MINIPOOL_HOME. Every command loads this, so it stays light.

What a client needs to reach the pool is plain text, since importing pathlib takes 2 ms.
"""

from __future__ import annotations

import fcntl
import json
import os
import pwd
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from minipool.errors import MinipoolError
from minipool.files import replacing

if TYPE_CHECKING:
    from pathlib import Path

    from minipool.config import Config

HOME_FORMAT = 1


class NoPoolError(MinipoolError):
    """There is no running pool to talk to."""


class Contact(NamedTuple):
    """How to reach the head. The schedd and the file server follow the collector's port."""

    host: str
    port: int
    server_key: str
    bound: str = ""  # on the head: the address that it listens on, which may be a wildcard

    def endpoint(self, service: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"tcp://{host}:{self.port + SERVICES.index(service)}"


SERVICES = ("collector", "schedd", "files")


def login_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # containers often run under a uid that has no name
        return f"uid{os.geteuid()}"


def write_document(path: str | Path, document: dict[str, Any], mode: int = 0o600) -> None:
    """Stores a small versioned JSON file, whole or not at all."""
    with replacing(path, mode) as file:
        os.fchmod(file.fileno(), mode)  # whatever the umask
        file.write(json.dumps({"format": HOME_FORMAT, **document}, indent=1).encode())


def read_document(path: str | Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            document: dict[str, Any] = json.load(file)
        newer = document.pop("format") > HOME_FORMAT
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MinipoolError(f"{path} is damaged ({error}). Restore or delete it.") from None
    if newer:
        raise MinipoolError(f"{path} was written by a newer minipool. Upgrade this one.")
    return document


class Home:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(root))

    @cached_property
    def root(self) -> Path:
        from pathlib import Path

        return Path(self.path)

    @classmethod
    def locate(cls) -> Home:
        return cls(os.environ.get("MINIPOOL_HOME") or "~/.minipool")

    @property
    def contact_file(self) -> str:
        return f"{self.path}/contact.json"

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def invitations(self) -> str:
        """On the head. It is made with the first token."""
        return f"{self.path}/keys/invitations"

    @property
    def daemon_key_file(self) -> Path:
        """On the head, the pool's own key; on a joined host, its node's."""
        return self.keys / "daemon.key"

    def user_key_file(self, login: str) -> str:
        return f"{self.path}/keys/users/{login}.key"

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def queue_file(self) -> Path:
        return self.root / "state" / "queue.db"

    @property
    def accounts_file(self) -> Path:
        return self.root / "state" / "accounts.json"

    @property
    def failures_file(self) -> Path:
        """A line for each time that a daemon has failed, by which `up` knows not to wait for it."""
        return self.root / "run" / "failures"

    def make_output_folder(self) -> str:
        """A private folder for the streams of a job that a client is waiting on."""
        folder = f"{self.path}/output/{os.urandom(8).hex()}"
        os.mkdir(folder, 0o700)
        return folder

    def node_directory(self, machine: str) -> Path:
        return self.root / "nodes" / machine

    def log_file(self, daemon: str) -> Path:
        return self.root / "log" / f"{daemon}.log"

    def lock_file(self, daemon: str) -> Path:
        return self.root / "run" / f"{daemon}.pid"

    def config_snapshot(self, machine: str | None = None) -> Path:
        return self.root / "config" / (f"node-{machine}.json" if machine else "pool.json")

    def load_config(self, machine: str | None = None, subsystem: str = "") -> Config:
        """The settings in force: those of the last good `up` or `reconfig`."""
        from minipool.config.snapshot import load_snapshot

        path = self.config_snapshot(machine)
        if not path.exists():
            raise self.no_pool()
        return load_snapshot(path, subsystem)

    def contact(self) -> Contact:
        try:
            return Contact(**read_document(self.contact_file))
        except (FileNotFoundError, NotADirectoryError):
            raise self.no_pool() from None
        except PermissionError:
            raise MinipoolError(f"The pool in {self.root} belongs to another user.") from None

    def no_pool(self) -> NoPoolError:
        return NoPoolError(f"No pool is running in {self.root}. Start one with: minipool up")

    def lock(self, daemon: str) -> int | None:
        """Marks this process as `daemon` until it dies. None if another already is."""
        descriptor = os.open(self.lock_file(daemon), os.O_RDWR | os.O_CREAT, 0o644)
        for _ in range(50):  # `pid_of` holds the lock for an instant
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.sched_yield()
            else:
                os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
                return descriptor
        os.close(descriptor)
        return None

    def pid_of(self, daemon: str) -> int | None:
        """The lock, not the number in the file, says whether it lives: pids are reused."""
        try:
            with open(self.lock_file(daemon), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read() or 0) or None
        except FileNotFoundError:
            pass
        return None
