"""`up` and `reconfig`: both return only once the daemons are as asked."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from minipool.errors import MinipoolError
from minipool.languages.config import Config
from minipool.languages.config.unused import unused_lines
from minipool.membership import ownership, provision, systemd
from minipool.membership.stopping import has_exited, stop_pool
from minipool.protocol.ids import COLLECTOR, MASTER, SCHEDD, STARTD, STARTER
from minipool.protocol.plain import requests
from minipool.runtime.core.links import HEARTBEAT_SECONDS, SILENCE_SECONDS
from minipool.runtime.net import connection
from minipool.runtime.net.connection import Connection, KeyRefusedError, UnreachableError
from minipool.runtime.net.keys import KeyPair
from minipool.system.files import locked
from minipool.system.home import Home, login_name
from minipool.system.layout import PoolLayout
from minipool.system.ports import PortReservation
from minipool.system.processes import start_daemon

START_SECONDS = 300.0  # for a slow host; a daemon that fails ends the wait at once
RECONFIG_SECONDS = 20.0
HEAD_SECONDS = 5.0
POLL_SECONDS = 0.005
FAILURES_TO_GIVE_UP = 2
HEAD_AD_TYPES = ["Collector", "Negotiator", "Scheduler"]
COPY_NOTE = "This is a copy of the pool running in {}, so the jobs that both have are held."


class Started(NamedTuple):
    master_pid: int
    notes: list[str]  # about settings that have no effect, and jobs that a node will not take
    unreachable: str | None = None  # on a joined host: why it is still trying to reach the head


def start_pool(
    home: Home, layout: PoolLayout, stop_pipe: int | None = None, may_be_up: bool = False
) -> Started:
    """Starts this host's daemons, and waits until a job can run.

    Daemons that a killed master left are adopted, with their jobs, if the layout is the same.

    With `stop_pipe`, the read end of a pipe, the pool stops when that pipe is closed. With
    `may_be_up`, daemons that already run with this layout read their settings again. In the
    home of a systemd unit, it is the unit that starts them.
    """
    layout = layout._replace(host_name=layout.host_name or PoolLayout.load(home).host())
    configs = provision.read_configs(home, layout)
    provision.make_folders(home)
    with locked(home.root / "run" / "starting"), closing(PortReservation()) as reservation:
        ownership.require_local(home)
        earlier = PoolLayout.load(home)
        if pid := home.pid_of(MASTER):
            if may_be_up and layout == earlier:
                notes = reconfigure(home)
                await_ready(home, layout, pid, None)
                return Started(pid, notes)
            raise MinipoolError(
                f"A pool is already running in {home.root} (master {pid}). Use it, stop it with "
                "`minipool down`, or set MINIPOOL_HOME to start a second one."
            )
        if (unit := systemd.unit_to_start(home)) and stop_pipe is not None:
            raise MinipoolError(f"{home.root} belongs to a unit. Use: systemctl start {unit}")
        if layout.joined_as is None:
            provision.check_may_be_head(home, layout)
        unreachable = check_head(home, layout.joined_as) if layout.joined_as else None
        original = ownership.take_over(home)
        if layout != earlier:
            stop_pool(home)
        if layout.joined_as is None:
            key = provision.make_head_keys(home)
            if all(name.startswith(STARTER) for name in ownership.live_daemons(home)):
                provision.publish_contact(home, layout, earlier, key.public, reservation)
        stamps = provision.save_configs(home, configs)
        layout.save(home)
        home.failures_file.unlink(missing_ok=True)
        if unit is None:
            master = _start_master(home, layout, stop_pipe, None if unreachable else stamps)
    if unit is not None:  # whose own `up` needs the lock
        master = systemd.start_unit(home, unit)
    notes = [COPY_NOTE.format(original)] if original else []
    return Started(master, notes + notes_on(home, layout, configs), unreachable)


def _start_master(
    home: Home, layout: PoolLayout, stop_pipe: int | None, stamps: set[str] | None
) -> int:
    """Without `stamps`, it does not wait for the other daemons."""
    master = start_daemon(home, MASTER, "daemons.master", (), stop_pipe)
    try:
        if stamps is not None:
            await_ready(home, layout, master, stamps)
        while not (home.pid_of(MASTER) or has_exited(master)):  # until `down` can find it
            time.sleep(POLL_SECONDS)
    except BaseException:
        stop_pool(home, master)
        raise
    return master


def reconfigure(home: Home) -> list[str]:
    """Reads the files given to `up` again. If any is wrong, nothing changes."""
    if (master := home.pid_of(MASTER)) is None:
        raise home.no_pool()
    if not os.access(home.config_snapshot().parent, os.W_OK):
        raise MinipoolError(f"Only its owner can reconfigure the pool in {home.root}.")
    ownership.require_local(home)
    layout = PoolLayout.load(home)
    try:
        configs = provision.read_configs(home, layout)
    except MinipoolError as error:
        raise MinipoolError(f"{error}\nThe old configuration stays in force.") from None
    stamps = provision.save_configs(home, configs)
    os.kill(master, signal.SIGHUP)
    deadline = time.monotonic() + RECONFIG_SECONDS

    def check() -> None:
        if time.monotonic() > deadline:
            raise MinipoolError(f"Not every daemon took the new settings. See {home.root / 'log'}.")

    _await_ads(home, layout, stamps, check)
    return notes_on(home, layout, configs)


def check_head(home: Home, node: str) -> str | None:
    """Raises if the head will not have this node. One that is away may only be booting."""
    if original := ownership.running_original(home):
        raise _duplicate_node_error(home, node, f"in {original}")
    key = KeyPair.load(home.daemon_key_file)
    try:
        with closing(Connection(home.contact(), SCHEDD, key, patience=HEAD_SECONDS)) as schedd:
            _require_only_node(home, node, schedd)
    except (UnreachableError, connection.WrongServerKeyError) as error:
        return str(error)
    except KeyRefusedError:
        raise MinipoolError(
            "The head has revoked this node's key. To join again, with a token from `minipool "
            "invite` there: minipool join TOKEN"
        ) from None
    return None


def _require_only_node(home: Home, node: str, schedd: Connection) -> None:
    """Refuses to start a node that is running elsewhere.

    Two startds with one key would each make the head give up the other's jobs.
    """
    # The link of one that has just died lasts a little longer.
    deadline = time.monotonic() + SILENCE_SECONDS + 2 * HEARTBEAT_SECONDS
    while node in schedd.call(requests.Ping())["machines"]:
        if ownership.crashed_here(home, f"{STARTD}-{node}"):
            return
        if time.monotonic() > deadline:
            raise _duplicate_node_error(home, node, "elsewhere, says the head")
        time.sleep(ownership.POLL_SECONDS)


def _duplicate_node_error(home: Home, node: str, where: str) -> MinipoolError:
    return MinipoolError(
        f"{home.root} has the key of the node {node}, which is running {where}. Stop that one "
        "first. For a second node, set MINIPOOL_HOME to an empty folder, and: minipool join TOKEN"
    )


def notes_on(home: Home, layout: PoolLayout, configs: dict[str | None, Config]) -> list[str]:
    cause = provision.why_exclusive(home, layout)
    owners = " and ".join(dict.fromkeys((login_name(), "root")))
    notes = [f"{layout.joined_as} takes only the jobs of {owners}, as {cause}."] if cause else []
    notes += provision.too_many_to_bind([config for machine, config in configs.items() if machine])
    if not (layout.configs or layout.node_configs):
        return notes
    distinct = {id(config): config for machine, config in configs.items() if machine}
    unused = (str(note) for config in distinct.values() for note in unused_lines(config))
    return notes + list(dict.fromkeys(unused))


def await_ready(home: Home, layout: PoolLayout, master: int, stamps: set[str] | None) -> None:
    deadline = time.monotonic() + START_SECONDS

    def check() -> None:
        failures = home.failures_file.read_text().split() if home.failures_file.exists() else []
        failed = next((d for d in failures if failures.count(d) >= FAILURES_TO_GIVE_UP), None)
        if failed := MASTER if has_exited(master) else failed:
            log = home.log_file(failed)
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise MinipoolError(f"The {failed} failed to start: {last}\nIts log is {log}")
        if time.monotonic() > deadline:
            raise MinipoolError(f"The pool did not come up. Its logs are in {home.root / 'log'}")

    with closing(_connect(home, SCHEDD, check)) as schedd:
        machines = layout.machines()
        while not schedd.call(requests.Ping(machines=machines, timeout=0.2))["ready"]:
            check()
    if stamps is not None:
        _await_ads(home, layout, stamps, check)


def _await_ads(home: Home, layout: PoolLayout, stamps: set[str], check: Callable[[], None]) -> None:
    """Waits until each of this host's daemons advertises the newest settings."""
    my_types = ["DaemonMaster", "StartD", *([] if layout.joined_as else HEAD_AD_TYPES)]
    expected = len(my_types) - 1 + len(layout.machines())

    with closing(_connect(home, COLLECTOR, check)) as collector:
        query = requests.QueryAds(my_types=my_types, attributes=["ConfigStamp"])
        while sum(ad.get("ConfigStamp") in stamps for ad in collector.call(query)) < expected:
            check()
            time.sleep(POLL_SECONDS)


def _connect(home: Home, service: str, check: Callable[[], None]) -> Connection:
    key = KeyPair.load(home.daemon_key_file)
    return Connection(home.contact(), service, key, check, START_SECONDS)
