"""Redeeming a token on the host that it invites: as a node, or as a user.

The host makes its own key, and saves it before asking, so an interrupted try can be repeated.
"""

import os
import socket
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from minipool.errors import MinipoolError
from minipool.membership import addresses, provision
from minipool.membership.invitations import check_node_name
from minipool.membership.ownership import live_daemons
from minipool.membership.restarting import restart_pool
from minipool.membership.stopping import stop_pool
from minipool.membership.token import Token
from minipool.protocol.ids import COLLECTOR, MASTER, SCHEDD
from minipool.protocol.plain import requests
from minipool.protocol.replies import Enrolment
from minipool.runtime.net import connection
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import SERVICES, Contact, Home, login_name
from minipool.system.layout import PoolLayout
from minipool.system.ports import address_toward

CONNECT_SECONDS = 4.0


def enrol_node(
    home: Home, token: Token, name: str | None, usual_name: str, **options: Any
) -> PoolLayout:
    """Makes `home` a node of the token's pool, and returns the layout to start it with.

    Without a `name` it gets `usual_name`, with a number if that is taken. `options` are fields of
    `PoolLayout`. A node that is already in the pool keeps its key, its name,
    and those options that are not given anew.
    """
    if token.user is not None:
        raise MinipoolError(f"This token is for the user {token.user}. Use: minipool login TOKEN")
    if name is not None:
        check_node_name(name)
    same_pool = _is_same_pool(home, token)
    layout = PoolLayout.load(home).with_options(options)
    # A wrong file must not use up the token.
    provision.read_configs(home, layout._replace(joined_as=layout.joined_as or "node"))
    provision.make_folders(home)
    contact = _find_head(token)
    known_as = layout.joined_as if same_pool else None
    if known_as and _is_admitted(contact, home.daemon_key_file, known_as):
        if name not in (None, known_as):
            raise MinipoolError(
                f"{home.root} is already the node {known_as} of this pool. For a second "
                "node on this host, set MINIPOOL_HOME to another folder."
            )
        if contact != home.contact():
            if home.pid_of(MASTER) and layout == PoolLayout.load(home):
                restart_pool(home, contact)
            else:
                stop_pool(home)
    else:
        stop_pool(home)  # with a revoked key, its daemons can do nothing
        answer, key = _enrol(home, token, contact, name or known_as or usual_name, name is not None)
        layout = layout._replace(joined_as=answer["name"], shared_pool=answer["shared"])
        layout.save(home)
        key.replace(home.daemon_key_file)
    home.save_contact(contact)
    return layout


def share_user_key(shared: Home, home: Home) -> None:
    """Lets a user whose key is in a folder that hosts share use the pool from the node too."""
    key, link = (each.user_key_file(login_name()) for each in (shared, home))
    if not key.exists() or os.path.lexists(link):
        return
    if shared.contact().server_key == home.contact().server_key:
        link.symlink_to(os.path.relpath(key, link.parent))


def log_in(home: Home, token: Token) -> Contact:
    """Lets the caller's commands in `home` act as the token's user."""
    if token.user is None:
        raise MinipoolError("This token is for a node. Use: minipool join TOKEN")
    same_pool = _is_same_pool(home, token)
    if not same_pool and PoolLayout.load(home).joined_as:
        raise MinipoolError(
            f"{home.root} is a node of another pool. Set MINIPOOL_HOME to a folder for this one."
        )
    provision.make_folders(home)
    contact, key_file = _find_head(token), home.user_key_file(login_name())
    if not (same_pool and _is_admitted(contact, key_file, token.user)):
        _enrol(home, token, contact)[1].replace(key_file)
    home.save_contact(contact)
    return contact


def _is_same_pool(home: Home, token: Token) -> bool:
    """Whether the home is in the token's pool already.

    Raises if the home is in use for something that the token would displace.
    """
    if not os.path.exists(home.contact_file):
        return False
    contact = home.contact()
    if contact.bound:
        raise MinipoolError(
            f"{home.root} is the head of a pool. Set MINIPOOL_HOME to another folder, or if that "
            "pool is not wanted, run `minipool down` and delete the folder."
        )
    if contact.server_key != token.server_key and live_daemons(home):
        raise MinipoolError(
            f"{home.root} is a running node of another pool, at {contact.host}. Stop it with "
            "`minipool down`, or set MINIPOOL_HOME to another folder."
        )
    return contact.server_key == token.server_key


def _find_head(token: Token) -> Contact:
    problems = []
    for host in addresses.nearest_first(token.hosts):
        contact = Contact(host, token.port, token.server_key)
        try:
            contact = contact._replace(ipv6=_check_ports(contact) and ":" not in host)
            with closing(connection.Connection(contact, SCHEDD, token.key())) as schedd:
                schedd.call(requests.Ping())
        except (connection.WrongServerKeyError, connection.UnreachableError) as error:
            problems.append(str(error))
            continue
        except connection.KeyRefusedError:
            pass  # only the head can get that far, and a member needs no valid token
        return addresses.by_name(contact, token.names)
    if all(map(addresses.is_loopback, token.hosts)):
        fix = "Check that the pool is up. Other hosts can join only after `up --listen ADDRESS`."
    else:
        last = token.port + len(SERVICES) - 1
        fix = f"Check that the pool is up, and that firewalls pass TCP ports {token.port}-{last}."
    raise connection.UnreachableError(
        "\n".join(["Cannot reach the head that the token names.", *problems, fix])
    )


def _check_ports(contact: Contact) -> bool:
    """Checks that the head's ports are open.

    Returns whether they are open over IPv6, as ZeroMQ tries only one of a name's addresses.

    A closed file port would otherwise show only when the first job hangs.
    """
    address = contact.host
    for port in range(contact.port, contact.port + len(SERVICES)):
        try:
            with socket.create_connection((address, port), CONNECT_SECONDS) as probe:
                address = probe.getpeername()[0]
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise connection.UnreachableError(f"{contact.host}, port {port}: {cause}.") from None
    return ":" in address


def _is_admitted(contact: Contact, key_file: Path, name: str) -> bool:
    try:
        with closing(connection.Connection(contact, SCHEDD, KeyPair.load(key_file))) as schedd:
            return schedd.call(requests.Ping())["user"] == name
    except (FileNotFoundError, connection.KeyRefusedError):
        return False


def _enrol(
    home: Home, token: Token, contact: Contact, name: str = "", exact: bool = False
) -> tuple[Enrolment, Path]:
    """The head's answer, and the file of the key that it has admitted."""
    key_file = home.keys / f"enrolling-{token.user or '-node'}.key"
    if not key_file.exists():
        KeyPair.generate().save(key_file)
    public, address = KeyPair.load(key_file).public, address_toward(*contact[:2], contact.ipv6)
    try:
        if name:
            with closing(connection.Connection(contact, SCHEDD, token.key())) as schedd:
                schedd.call(requests.AwaitGone(machine=name))
        with closing(connection.Connection(contact, COLLECTOR, token.key())) as collector:
            request = requests.Enrol(public=public, name=name, exact=exact, address=address)
            return collector.call(request), key_file
    except connection.KeyRefusedError:
        when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(token.expires))
        cause = (
            f"The token expired at {when}."
            if token.expires <= time.time()
            else f"The token has been withdrawn, or the head's clock is past {when}."
        )
        command = f"user add {token.user} --token" if token.user else "invite"
        raise MinipoolError(f"{cause} Get a new one on the head with: minipool {command}") from None
