"""The head's users and joined nodes: adding, listing and removing their keys."""

import os
import pwd
import re
import sys
from collections import Counter
from typing import Any

from minipool.errors import MinipoolError
from minipool.membership.invitations import Invitations, require_administrator, saved_nodes
from minipool.protocol.identity import Principal
from minipool.protocol.replies import NodeRow
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.system.home import Home, login_name
from minipool.system.rights import acting_as

_USER_ROLES = ("admin", "user")
_is_login = re.compile(r"\w[\w.-]{0,63}", re.ASCII).fullmatch


def check_new_user(name: str) -> None:
    if not _is_login(name):
        raise MinipoolError(f"{name[:80]!r} is not a login name.")
    if os.geteuid() != 0 and name != login_name():
        raise MinipoolError(
            f"This is {login_name()}'s personal pool: {name}'s jobs would run with "
            f"{login_name()}'s rights. A pool for several users has to be started by root."
        )


def local_account(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def add_local_user(home: Home, account: pwd.struct_passwd) -> list[str]:
    """Gives the account a key file that only it can read. Returns what would hinder the user."""
    name, keyring = account.pw_name, Keyring(home)
    path = home.user_key_file(name)
    if name != login_name() and Principal("user", name) != _holder_of_file(home, name):
        key = KeyPair.generate()
        keyring.admit(key.public, Principal("user", name))
        key.save(path)
    os.chown(path, account.pw_uid, account.pw_gid)
    needs = {
        str(path): "Keep the pool where users can reach it, such as /var/lib/minipool.",
        os.path.realpath(sys.executable): "Install minipool on a Python that users can run.",
        __file__: "Install minipool where users can read it, such as /opt/minipool.",
    }
    return [f"{name} cannot read {at}. {fix}" for at, fix in needs.items() if not _reads(name, at)]


def users(home: Home) -> list[dict[str, object]]:
    counts = Counter(who for who in Keyring(home).entries().values() if who.role in _USER_ROLES)
    return [
        {
            "name": name,
            "role": role,
            "keys": keys,
            "local": os.path.exists(home.user_key_file(name)),
        }
        for (role, name), keys in sorted(counts.items())
    ]


def remove_user(home: Home, name: str) -> None:
    """Revokes a user's keys. The administrator loses only those on other hosts."""
    kept = KeyPair.load(home.user_key_file(login_name())).public
    tokens = Invitations(home).withdraw(lambda invitation: invitation.user == name)
    keyring = Keyring(home)
    holders = keyring.entries().items()
    keys = [key for key, who in holders if who.role in _USER_ROLES and who.name == name]
    if not tokens and keys in ([], [kept]):
        raise MinipoolError(
            f"{name} runs the pool, and cannot be removed."
            if keys
            else f"The pool has no user {name}. `minipool user list` shows them."
        )
    for key in set(keys) - {kept}:
        keyring.revoke(key)
    if name != login_name():
        home.user_key_file(name).unlink(missing_ok=True)


def node_keys(home: Home) -> dict[str, str]:
    """Public keys, by the names of the nodes that have joined."""
    return {who.name: key for key, who in Keyring(home).entries().items() if who.role == "node"}


def node_rows(home: Home, rows: list[NodeRow] | None) -> list[dict[str, Any]]:
    """Each node that has a key, with what the schedd says of it in `rows`, or else last said."""
    require_administrator(home, "list the joined nodes")
    if rows is None:
        rows = [
            row | {"state": "away"} if row["state"] != "lost" else row for row in saved_nodes(home)
        ]
    known = {row["name"]: row for row in rows}
    unseen = {"state": "away", "address": "", "release": "", "last_contact": 0, "jobs": 0}
    return [
        {"name": name, **unseen, "is_gone": False, **known.get(name, {}), "key": key}
        for name, key in sorted(node_keys(home).items())
    ]


def revoke_node(home: Home, name: str) -> bool:
    """Revokes a node's key.

    True if its token was still good. That goes too, or the node could simply join again.
    """
    keys = {node.lower(): key for node, key in node_keys(home).items()}
    if (key := keys.get(name.lower())) is None:
        raise MinipoolError(f"No node named {name} has joined. `minipool node list` shows them.")
    tokens = Invitations(home).withdraw(lambda invitation: key in invitation.enrolled)
    Keyring(home).revoke(key)
    return bool(tokens)


def _holder_of_file(home: Home, name: str) -> Principal | None:
    try:
        return Keyring(home).lookup(KeyPair.load(home.user_key_file(name)).public)
    except (OSError, MinipoolError, TypeError, AttributeError):
        return None


def _reads(login: str, path: str) -> bool:
    try:
        with acting_as(login), open(path, "rb"):
            return True
    except OSError:
        return False
