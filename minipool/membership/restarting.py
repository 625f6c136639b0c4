"""`restart`: new daemons on the installed release, around jobs that run on.

The master stops its daemons and executes itself anew, so it keeps its pid, its lock and its place
in a systemd unit. A starter stays with its jobs, and its startd replaces it when it has none.
"""

import ipaddress
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import psutil

from minipool.errors import MinipoolError
from minipool.membership import ownership, provision, starting
from minipool.protocol.ids import MASTER, SCHEDD
from minipool.protocol.plain import requests
from minipool.protocol.wire import LINK_VERSION
from minipool.runtime.net.connection import Connection
from minipool.runtime.net.keys import KeyPair
from minipool.system import ports
from minipool.system.files import locked, read_if_any, replacing
from minipool.system.home import SERVICES, Contact, Home
from minipool.system.host import wait_until
from minipool.system.layout import PoolLayout
from minipool.system.master_record import OLD_STARTER, RESTART_SIGNAL, MasterRecord
from minipool.version import __version__

UNCHANGED = "Nothing was stopped or changed."
_DAEMONS = ("master", "collector", "negotiator", "schedd", "startd", "file_server", "mover")
_MODULES = [*(f"{daemon}.__main__" for daemon in _DAEMONS), "starter.shell"]


class CannotRestartError(MinipoolError):
    """The running daemons are too far from this release to hand their jobs over."""


class _Setup(NamedTuple):
    """What daemons are started from, besides the snapshots of their settings."""

    python: str
    layout: PoolLayout
    contact: Contact


def check_restart(home: Home, **options: Any) -> None:
    """Raises if this release, with these options of `PoolLayout`, could not run the pool."""
    layout = PoolLayout.load(home).with_options(options)
    _check_release(home, layout)
    if home.pid_of(MASTER):
        _next_contact(home, layout)
        _running_master(home)
    elif layout.listen:
        host, port = ports.parse_listen(layout.listen)
        ports.choose(ports.resolve(host), port, None)


def restart_pool(home: Home, contact: Contact | None = None, **options: Any) -> starting.Started:
    """Restarts this host's daemons, and waits until a job can run. If they fail, it goes back.

    `options` are fields of `PoolLayout`. `contact` is for a node whose head has a new address.
    """
    ownership.require_local(home)
    _running_master(home)  # before the lock, for which there may be no folder
    with locked(home.root / "run" / "starting"):
        master = _running_master(home)
        old = _Setup(master.python, PoolLayout.load(home), home.contact())
        layout = old.layout.with_options(options)
        try:
            _check_release(home, layout)
            new = _Setup(sys.executable, layout, contact or _next_contact(home, layout))
            configs = provision.read_configs(home, layout)
            is_moving = contact is not None or not layout.joined_as
            unreachable = None if is_moving else starting.check_head(home, layout.machines()[0])
        except MinipoolError as error:
            raise MinipoolError(f"{error}\n{UNCHANGED}") from None
        snapshots = {path: path.read_bytes() for path in map(home.config_snapshot, configs)}
        try:
            stamps = provision.save_configs(home, configs)
            _switch(home, new)
            if unreachable is None:
                starting.await_ready(home, layout, master.pid, stamps)
        except (MinipoolError, OSError) as error:
            for path, text in snapshots.items():
                with replacing(path) as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(text)
            raise MinipoolError(f"{error}\n{_go_back(home, old, master.pid)}") from None
    notes = [*starting.notes_on(home, layout, configs), *_old_starters(home, layout)]
    return starting.Started(master.pid, notes, unreachable)


def _old_starters(home: Home, layout: PoolLayout) -> Iterator[str]:
    for machine in layout.machines():
        release = read_if_any(f"{home.node_directory(machine)}/{OLD_STARTER}")
        if release not in ("", __version__):
            yield (
                f"{machine} keeps its starter of {release} until it has no job. If it is never "
                "empty, drain it once."
            )


def _running_master(home: Home) -> MasterRecord:
    if (pid := home.pid_of(MASTER)) is None:
        raise home.no_pool()
    if not os.access(home.root / "run", os.W_OK):
        raise MinipoolError(f"Only its owner can restart the pool in {home.root}.")
    record = MasterRecord.load(home)
    if record is None or record.pid != pid or record.link_version != LINK_VERSION:
        raise CannotRestartError(
            f"The daemons in {home.root} are of a release that cannot hand its jobs over to this "
            "one. Run `minipool down`, which evicts them, and then `minipool up`."
        )
    return record


def _check_release(home: Home, layout: PoolLayout) -> None:
    """Raises unless every daemon's code loads, and takes the settings."""
    if layout.joined_as and layout.listen:
        raise MinipoolError(f"{layout.joined_as} is a joined node, so it takes no --listen.")
    provision.read_configs(home, layout)
    imports = ", ".join(f"minipool.daemons.{module}" for module in _MODULES)
    command = [sys.executable, "-P", "-c", f"import {imports}"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise MinipoolError(f"The minipool of {sys.executable} is broken: {last}")


def _next_contact(home: Home, layout: PoolLayout) -> Contact:
    """Where the head will listen. Raises if it cannot, or if connected nodes would lose it."""
    now, earlier = home.contact(), PoolLayout.load(home)
    if layout.listen == earlier.listen:
        return now
    host, port = ports.parse_listen(layout.listen)
    address = ports.resolve(host)
    usual = ports.choose(address, None, ports.DEFAULT_PORT)  # which also tries the address
    with closing(Connection(now, SCHEDD, KeyPair.load(home.daemon_key_file))) as schedd:
        nodes = sorted(set(schedd.call(requests.Ping())["machines"]) - set(layout.machines()))
    port = port or (now.port if earlier.listen or home.has_invited() else usual)
    if abs(port - now.port) >= len(SERVICES):  # else some are the pool's own
        ports.choose(address, port, None)
    if nodes and (port != now.port or not all(_serves(address, ip) for ip in _dialed(home))):
        raise MinipoolError(
            f"--listen {layout.listen} would cut off {', '.join(nodes[:5])}. To move the head all "
            "the same, run `minipool down` and `minipool up --listen`, and join them again."
        )
    return Contact(provision.WILDCARDS.get(address, address), port, now.server_key, address)


def _dialed(home: Home) -> set[str]:
    """The head's addresses at which other hosts are connected to it."""
    contact = home.contact()
    if contact.bound not in provision.WILDCARDS:
        return {contact.bound}
    links = psutil.Process(home.pid_of(SCHEDD)).net_connections()
    return {link.laddr[0] for link in links if link.raddr and link.raddr[0] != link.laddr[0]}


def _serves(bound: str, dialed: str) -> bool:
    ours, theirs = ipaddress.ip_address(bound), ipaddress.ip_address(dialed)
    return ours == theirs or (ours.is_unspecified and ours.version == theirs.version)


def _switch(home: Home, setup: _Setup) -> None:
    """Returns once the master has started anew."""
    master = _running_master(home)
    setup.layout.save(home)
    home.save_contact(setup.contact)
    for machine in setup.layout.machines():
        if not (marker := home.node_directory(machine) / OLD_STARTER).exists():
            marker.parent.mkdir(exist_ok=True)
            marker.write_text(master.release)
    home.failures_file.unlink(missing_ok=True)
    (asked := master._replace(python=setup.python)).save(home)
    os.kill(master.pid, RESTART_SIGNAL)

    def is_over() -> bool:
        return home.pid_of(MASTER) != master.pid or MasterRecord.load(home) != asked

    if not wait_until(is_over, starting.START_SECONDS) or home.pid_of(MASTER) != master.pid:
        raise MinipoolError(f"The master did not come back. Its log is {home.log_file(MASTER)}")


def _go_back(home: Home, old: _Setup, master: int) -> str:
    """Starts the daemons as they were. Returns how the pool now stands."""
    try:
        _switch(home, old)
        if not old.layout.joined_as:
            starting.await_ready(home, old.layout, master, None)
    except (MinipoolError, OSError) as error:
        old.layout.save(home)
        home.save_contact(old.contact)
        return f"Going back failed too: {error}\nJobs run on until their leases end."
    return "The pool is up again as it was."
