"""Where a pool keeps things under $MINIPOOL_HOME.

Every place in a `Home` is a `Path`. Importing pathlib would add 5% to the time of `q` or `run`, so
the methods that those call do without one.
"""

from __future__ import annotations

import fcntl
import json
import os
import pwd
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from minipool.errors import MinipoolError
from minipool.system.files import read_if_any, replacing
from minipool.system.host_id import HostId, this_host

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

HOME_FORMAT = 1
LEDGERS = "appended"  # in a job's part of the spool: how much of its output has come back
_HOSTS, _OWNER, _CONTACT = "hosts", "owner.json", "contact.json"
_INVITATIONS, _USER_KEY, _LOCK = "keys/invitations", "keys/users/{}.key", "run/{}.pid"


class NoPoolError(MinipoolError):
    """There is no running pool to talk to."""


class Contact(NamedTuple):
    """How to reach the head. The schedd and the file server follow the collector's port."""

    host: str
    port: int
    server_key: str
    bound: str = ""  # on the head: the address that it listens on, which may be a wildcard
    ipv6: bool = False  # `host` is a name, and the head answers at its IPv6 address

    def endpoint(self, service: str) -> str:
        host = f"[{self.host}]" if self.ipv6 or ":" in self.host else self.host
        return f"tcp://{host}:{self.port + SERVICES.index(service)}"


SERVICES = ("collector", "schedd", "files")


class Owner(NamedTuple):
    """The host that last started daemons in a home, and the folder that the home was then."""

    host: HostId
    path: str
    inode: int | None = None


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


class _Place:
    """A file or folder that has the same name in every home."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, home: Home, _: object) -> Path:
        return home.root / self._name


class Home:
    hosts = _Place(_HOSTS)  # the homes of further hosts that share this folder
    owner_file = _Place(_OWNER)
    contact_file = _Place(_CONTACT)
    unit_file = _Place("unit")  # the name of the systemd unit that runs the pool, if one does
    keys = _Place("keys")
    invitations = _Place(_INVITATIONS)  # the head's record of the tokens that it has issued
    # On the head, the pool's own key; on a joined host, its node's.
    daemon_key_file = _Place("keys/daemon.key")
    spool = _Place("spool")
    queue_file = _Place("state/queue.db")
    accounts_file = _Place("state/accounts.json")
    nodes_file = _Place("state/nodes.json")  # what the schedd knows of those that have joined
    seal_file = _Place("state/seal.json")  # by which the schedd tells that its queue is a copy
    # Where the home was before, until the schedd has adapted the queue.
    move_file = _Place("state/move.json")
    # A line for each time that a daemon has failed, by which `up` knows not to wait for it.
    failures_file = _Place("run/failures")

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(os.path.expanduser(root))

    @cached_property
    def root(self) -> Path:
        from pathlib import Path

        return Path(self.path)

    @classmethod
    def named(cls, root: str | os.PathLike[str] | None = None) -> Home:
        """The folder that the user names, which several hosts may share."""
        return cls(root or os.environ.get("MINIPOOL_HOME") or "~/.minipool")

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> Home:
        """This host's home: the one named, unless the host has joined from its own inside that."""
        shared = cls.named(root)
        if not (others := shared.host_homes()):
            return shared
        return shared.likeliest(home for home in others if os.path.exists(home.contact_file))

    def host_homes(self) -> list[Home]:
        hosts = f"{self.path}/{_HOSTS}"
        try:
            return [Home(f"{hosts}/{name}") for name in sorted(os.listdir(hosts))]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def likeliest(self, others: Iterable[Home]) -> Home:
        """Of this home and `others`, the one whose owner is most like this host."""
        here = this_host()

        def host_of(home: Home) -> HostId:
            return owner.host if (owner := home.owner()) else HostId("")

        if here.shares_pids(host_of(self)):  # spares the head a look at every node's home
            return self
        return max([self, *others], key=lambda home: here.likeness(host_of(home)))

    def owner(self) -> Owner | None:
        """The host and folder of the last start. None if no daemon has run here."""
        try:
            stored = read_document(f"{self.path}/{_OWNER}")
        except (FileNotFoundError, NotADirectoryError):
            return self._owner_by_snapshot()
        except PermissionError:
            return None
        return Owner(HostId(*stored["host"]), stored["path"], stored["inode"])

    def _owner_by_snapshot(self) -> Owner | None:
        """The owner of a home from the first release, which wrote no `owner_file`."""
        try:
            facts = {
                name: text for name, text, *_ in read_document(self.config_snapshot())["macros"]
            }
            return Owner(HostId(facts["UTSNAME_NODENAME"]), facts["LOCAL_DIR"])
        except (OSError, KeyError, MinipoolError):
            return None

    def unit(self) -> str | None:
        return read_if_any(f"{self.path}/unit").strip() or None

    def has_invited(self) -> bool:
        return os.path.exists(f"{self.path}/{_INVITATIONS}")

    def user_key_file(self, login: str) -> Path:
        return self.root / _USER_KEY.format(login)

    def read_user_key(self, login: str) -> dict[str, str]:
        return read_document(f"{self.path}/{_USER_KEY.format(login)}")

    def make_output_folder(self) -> str:
        """Makes a private folder for the streams of a job that is waited for, to name in its ad."""
        folder = f"{self.path}/output/{os.urandom(8).hex()}"
        os.mkdir(folder, 0o700)
        return folder

    def node_directory(self, machine: str) -> Path:
        return self.root / "nodes" / machine

    def log_file(self, daemon: str) -> Path:
        return self.root / "log" / f"{daemon}.log"

    def lock_file(self, daemon: str) -> Path:
        return self.root / _LOCK.format(daemon)

    def config_snapshot(self, machine: str | None = None) -> Path:
        return self.root / "config" / (f"node-{machine}.json" if machine else "pool.json")

    def contact(self) -> Contact:
        try:
            return Contact(**read_document(f"{self.path}/{_CONTACT}"))
        except (FileNotFoundError, NotADirectoryError):
            raise self.no_pool() from None
        except PermissionError:
            raise MinipoolError(f"The pool in {self.root} belongs to another user.") from None

    def save_contact(self, contact: Contact) -> None:
        """Stores the contact without unset fields, on which a first-release client fails."""
        fields = {name: value for name, value in contact._asdict().items() if value is not False}
        write_document(self.contact_file, fields, 0o644)

    def no_pool(self) -> NoPoolError:
        owner = self.owner()
        if owner and owner.path == self.path and not owner.host.is_same_host(this_host()):
            return NoPoolError(
                f"No pool is running in {self.root} on this host. It was last started on "
                f"{owner.host.name}. Use it there, or if it is down, start it with: minipool up"
            )
        if unit := self.unit():
            return NoPoolError(
                f"No pool is running in {self.root}. Start it with: sudo systemctl start {unit}"
            )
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
        """The daemon's pid on the `owner`'s host. Its lock says whether it lives."""
        try:
            with open(f"{self.path}/{_LOCK.format(daemon)}", "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read() or 0) or None
        except FileNotFoundError:
            pass
        return None
