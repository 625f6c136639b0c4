"""The head's record of the tokens that it has issued, and the enrolling of keys by them.

A token's secret is not kept. Its public half is on the keyring, under the role "invite" and the
name of its record, until it expires.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from minipool.errors import MinipoolError
from minipool.membership.token import Token
from minipool.protocol.identity import Principal
from minipool.protocol.ids import MASTER
from minipool.protocol.replies import Enrolment, NodeRow
from minipool.protocol.requests import Enrol
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.system import ports
from minipool.system.files import locked
from minipool.system.home import Home, login_name, read_document, write_document
from minipool.system.layout import PoolLayout
from minipool.wording import lost_node_fix, plural

MAX_KEYS = 10_000
MAX_NAME_CHARACTERS = 64
FIRST_START_SECONDS = 120  # for a node that has been given its key to connect

_is_name = re.compile(rf"[A-Za-z0-9][\w.-]{{0,{MAX_NAME_CHARACTERS - 1}}}", re.ASCII).fullmatch


class Invitation(msgspec.Struct):
    public: str
    expires: int
    uses: int | None  # None: any number
    user: str | None  # None: it is for nodes
    key_seconds: float | None  # how long the keys that it enrols last; None: until revoked
    enrolled: dict[str, str] = {}  # names by public key


def administered_home(to: str) -> Home:
    """This host's home. Raises unless it is the head's, and the caller runs the pool."""
    require_administrator(home := Home.locate(), to)
    return home


def require_administrator(home: Home, to: str) -> None:
    contact = home.contact()
    if not contact.bound:
        raise MinipoolError(f"Only the head can {to}. Run this on {contact.host}.")
    if home.keys.stat().st_uid != os.geteuid():
        raise MinipoolError(f"Only the account that runs the pool in {home.root} can {to}.")


def saved_nodes(home: Home) -> list[NodeRow]:
    """What the schedd last saved of the nodes that still have keys."""
    try:
        rows: list[NodeRow] = read_document(home.nodes_file)["nodes"]
    except FileNotFoundError:
        return []
    holders = set(Keyring(home).entries().values())
    return [row for row in rows if Principal("node", row["name"]) in holders]


def check_node_name(name: str) -> None:
    if not _is_name(name):
        raise MinipoolError(
            f"{name[:80]!r} cannot be a node's name. Give --name up to {MAX_NAME_CHARACTERS} "
            "letters, digits, dots, dashes and underscores, beginning with a letter or digit."
        )


class Invitations:
    def __init__(self, home: Home) -> None:
        self._home, self._keyring = home, Keyring(home)
        self._directory = home.invitations

    def issue(
        self,
        seconds: float,
        offered: tuple[list[str], int],
        *,
        uses: int | None = None,
        user: str | None = None,
        key_seconds: float | None = None,
    ) -> Token:
        """A new token, for the head at the `offered` addresses and port."""
        if self._home.pid_of(MASTER) is None:
            raise self._home.no_pool()
        contact, key = self._home.contact(), KeyPair.generate()
        hosts, port = offered
        name, expires = os.urandom(6).hex(), round(time.time() + seconds)
        self.withdraw(lambda old: old.expires < time.time())
        with self._turn():
            self._keyring.forget_expired()
            self._save(name, Invitation(key.public, expires, uses, user, key_seconds))
            self._keyring.admit(key.public, Principal("invite", name), expires)
        layout = PoolLayout.load(self._home)
        names = dict.fromkeys([ports.parse_listen(layout.listen)[0], os.uname().nodename])
        unlisted = [name for name in names if name not in (*hosts, contact.bound)]
        return Token(hosts, port, contact.server_key, key.secret, expires, user, unlisted)

    def withdraw(self, chosen: Callable[[Invitation], bool]) -> int:
        """Withdraws the chosen tokens. Returns how many could still have been used."""
        usable = 0
        with self._turn():
            for path in list(self._directory.glob("*.json")):
                if chosen(invitation := _load(path)):
                    self._keyring.revoke(invitation.public)
                    path.unlink()
                    usable += invitation.expires >= time.time() and not _is_used_up(invitation)
        return usable

    def enrol(self, token_name: str, request: Enrol) -> Enrolment:
        """Answers `Enrol`. The use is recorded first, so a crash cannot give a token one more."""
        with self._turn():
            try:
                invitation = _load(self._directory / f"{token_name}.json")
            except FileNotFoundError:
                raise MinipoolError("The token has been withdrawn. Ask for a new one.") from None
            holder = self._keyring.lookup(request.public)
            if holder is None:
                holder = self._new_principal(invitation, request)
                invitation.enrolled[request.public] = holder.name
                self._save(token_name, invitation)
                lifetime = invitation.key_seconds
                self._keyring.admit(request.public, holder, lifetime and time.time() + lifetime)
            elif holder.role not in (("user", "admin") if invitation.user else ("node",)) or (
                invitation.user not in (None, holder.name)
            ):
                raise MinipoolError("That key already has another role in the pool.")
        return {"name": holder.name, "shared": os.geteuid() == 0}

    def _new_principal(self, invitation: Invitation, request: Enrol) -> Principal:
        if _is_used_up(invitation) and request.public not in invitation.enrolled:
            names = ", ".join(list(invitation.enrolled.values())[:5])
            raise MinipoolError(f"The token has already been used, by {names}. Ask for a new one.")
        holders = self._keyring.entries()
        if len(holders) >= MAX_KEYS:
            raise MinipoolError(f"The pool has {MAX_KEYS:,} keys, which is its limit.")
        if invitation.user is not None:
            return Principal(
                "admin" if invitation.user == login_name() else "user", invitation.user
            )
        nodes = {who.name: key for key, who in holders.items() if who.role == "node"}
        twin = next((name for name in nodes if name.lower() == request.name.lower()), None)
        if twin and self._may_replace(twin, nodes[twin], request.address):
            self._keyring.revoke(nodes[twin])
            return Principal("node", twin)
        return Principal("node", self._free_name(request, list(nodes)))

    def _may_replace(self, name: str, key: str, address: str) -> bool:
        """Whether a node is gone. Raises if it may only be cut off, with jobs that still run."""
        row = next((row for row in saved_nodes(self._home) if row["name"] == name), None)
        admitted = self._keyring.admitted_at(key)
        is_unseen = row is None or row["last_contact"] < admitted
        if is_unseen and time.time() < admitted + FIRST_START_SECONDS:
            return False
        if row is None:
            return True
        if row["is_gone"] and row["jobs"] and row["address"] != address:
            raise MinipoolError(
                f"The node {name}, at {row['address']}, is out of contact and may still run "
                f"{plural(row['jobs'], 'job')}. Choose another --name, or {lost_node_fix(name)}"
            )
        return row["is_gone"]

    def _free_name(self, request: Enrol, nodes: list[str]) -> str:
        """A name that no node has, in any letter case, since a ClassAd's == ignores case."""
        check_node_name(request.name)
        own = {
            name.lower() for name in (os.uname().nodename, *PoolLayout.load(self._home).machines())
        }
        taken, name, number = own | set(map(str.lower, nodes)), request.name, 1
        if request.exact and name.lower() in taken:
            fix = "" if name.lower() in own else f", or free it there: minipool node revoke {name}"
            holder = "the head itself" if name.lower() in own else "another node"
            raise MinipoolError(
                f"The name {name} is taken by {holder}, says the head. Choose another --name{fix}"
            )
        while name.lower() in taken:
            number += 1
            name = f"{request.name[: MAX_NAME_CHARACTERS - 6]}-{number}"
        return name

    def _save(self, name: str, invitation: Invitation) -> None:
        write_document(self._directory / f"{name}.json", msgspec.structs.asdict(invitation))

    def _turn(self) -> contextlib.AbstractContextManager[None]:
        """Locks the records, which both the collector and the administrator's commands change."""
        self._directory.mkdir(0o700, exist_ok=True)
        return locked(self._directory / "lock")


def _load(path: Path) -> Invitation:
    return Invitation(**read_document(path))


def _is_used_up(invitation: Invitation) -> bool:
    return invitation.uses is not None and len(invitation.enrolled) >= invitation.uses
