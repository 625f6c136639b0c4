"""`up`, `down`, `restart`, `backup` and `reconfig`."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import click

from minipool.cli.display import json_option, print_json, print_result, say, warn
from minipool.errors import MinipoolError
from minipool.membership import systemd
from minipool.membership.backup import back_up, restore_pool
from minipool.membership.ownership import require_own_node
from minipool.membership.provision import working_machines
from minipool.membership.restarting import CannotRestartError, check_restart, restart_pool
from minipool.membership.starting import Started, reconfigure, start_pool
from minipool.membership.stopping import stop_pool
from minipool.mpi.pythons import missing_mpi_fix
from minipool.protocol.ids import MASTER
from minipool.system.home import Home
from minipool.system.layout import PoolLayout
from minipool.system.master_record import MasterRecord
from minipool.system.processes import start_daemon
from minipool.version import __version__
from minipool.wording import plural

CANNOT_RESTART_EXIT_CODE = 3
RESPAWN_SECONDS = 0.5


def _numbered_files(
    ctx: click.Context, _: object, given: tuple[str, ...]
) -> tuple[tuple[int, str], ...]:
    pairs = []
    for text in given:
        number, _, path = text.removeprefix("node").partition(":")
        if not number.isdecimal() or not path:
            raise click.BadParameter(f"write NUMBER:FILE, as in 2:worker.conf, not {text!r}")
        pairs.append((int(number), os.path.abspath(path)))
    return tuple(pairs)


config_option = click.option(
    "--config",
    "configs",
    multiple=True,
    metavar="FILE",
    callback=lambda ctx, _, paths: tuple(map(os.path.abspath, paths)),
    help="An HTCondor configuration file. May be repeated.",
)
listen_option = click.option(
    "--listen", metavar="ADDR[:PORT]", help="Let other hosts join at this address."
)
foreground_option = click.option(
    "--foreground", is_flag=True, help="Stay until Ctrl-C or SIGTERM, then stop the daemons."
)


@click.command()
@click.option("--nodes", type=click.IntRange(0), metavar="N", help="Make nodes node1..nodeN here.")
@click.option("--cpus", type=click.IntRange(1), metavar="C", help="CPUs of each node.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="Memory of each node.")
@config_option
@click.option(
    "--node-config",
    "node_configs",
    multiple=True,
    metavar="I:FILE",
    callback=_numbered_files,
    help="A configuration file for node I alone.",
)
@listen_option
@click.option("--reset", is_flag=True, help="Forget the options of earlier runs. The queue stays.")
@click.option(
    "--restore",
    type=click.Path(exists=True, dir_okay=False),
    help="Make the head from this backup, in an empty home.",
)
@foreground_option
@json_option
def up(reset: bool, restore: str | None, foreground: bool, as_json: bool, **options: Any) -> None:
    """Start the pool, and return once a job can run.

    By default it is one node with this machine's CPUs and memory, on loopback only. Several nodes
    divide those, unless --cpus and --memory say otherwise. Options are remembered, so a bare `up`
    brings the same pool back, queue and all.
    """
    home = Home.locate()
    if restore is not None:
        if reset or options["node_configs"]:
            raise click.UsageError("--restore takes no --reset or --node-config.")
        bring_up(home, partial(restore_pool, home, restore, **options), foreground, as_json)
        return
    layout = PoolLayout.load(home)
    if layout.joined_as:
        require_own_node(home, layout.joined_as)
    layout = (layout.reset() if reset else layout).with_options(options)
    if layout.joined_as and (layout.nodes is not None or layout.listen):
        raise click.UsageError(
            f"{home.root} is the node {layout.joined_as} of another host's pool, so it takes no "
            "--nodes or --listen. For a pool of its own, set MINIPOOL_HOME to another folder."
        )
    for number, _ in options["node_configs"]:
        if not 1 <= number <= len(layout.machines()):
            nodes = plural(len(layout.machines()), "node")
            raise click.UsageError(f"--node-config {number}: the pool has {nodes}. Raise --nodes.")
    bring_up(home, partial(start_pool, home, layout), foreground, as_json)


def bring_up(
    home: Home, start: Callable[[int | None], Started], foreground: bool, as_json: bool
) -> None:
    """`start` is given the pipe whose closing is to stop the pool, if there is one."""
    is_unit = foreground and systemd.is_main_process()
    stop_pipe = os.pipe()[0] if foreground and not is_unit else None
    with systemd.copying_logs(home) if is_unit else nullcontext():
        started = start(stop_pipe)
        _report_start(home, PoolLayout.load(home), started, foreground, as_json)
        if foreground:
            sys.stdout.flush()
            sys.exit(_wait_for_master(home, started.master_pid, is_unit))


def _report_start(
    home: Home, layout: PoolLayout, started: Started, foreground: bool, as_json: bool
) -> None:
    warn(*started.notes)
    machines = working_machines(home, layout)
    if machines and (command := missing_mpi_fix()):
        say(f"note: this Python has no MPI, which only mpi4py jobs need. For one: {command}")
    if started.unreachable is not None:
        trying = f"{started.unreachable} {layout.joined_as} keeps trying, until `minipool down`."
        if not foreground:
            raise MinipoolError(trying)
        warn(trying)
    elif as_json:
        print_json({"home": str(home.root), "master_pid": started.master_pid, "machines": machines})
    elif layout.joined_as:
        click.echo(f"{layout.joined_as} is up, in the pool at {home.contact().host}.")
    else:
        click.echo(f"The pool is up in {home.root}, with {plural(len(machines), 'node')}.")


def _wait_for_master(home: Home, master: int, is_unit: bool) -> int:
    """A unit's master is replaced if it is killed, or systemd would kill the jobs as well."""
    received: set[int] = set()

    def pass_on(number: int, _: object) -> None:
        received.add(number)
        with suppress(ProcessLookupError):
            os.kill(master, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    if is_unit:
        systemd.notify_ready()
    while (status := os.waitpid(master, 0)[1]) and is_unit:
        time.sleep(RESPAWN_SECONDS)
        if received - {signal.SIGHUP}:
            stop_pool(home)
            break
        record = MasterRecord.load(home)  # a restart may have changed the Python
        python = record.python if record and os.path.exists(record.python) else sys.executable
        master = start_daemon(home, MASTER, "daemons.master", python=python)
    return 1 if status else 0


@click.command()
@json_option
def down(as_json: bool) -> None:
    """Stop every process of the pool on this host.

    This host's jobs are checkpointed where they can be, and run again. Those on other hosts run on
    for as long as their leases last.
    """
    home = Home.locate()
    stopped = stop_pool(home)
    if not stopped:
        text = f"No pool was running in {home.root}."
    elif node := PoolLayout.load(home).joined_as:
        text = f"{node} is down. The rest of the pool is not affected."
    else:
        text = "The pool is down."
    if stopped and (unit := home.unit()):
        text += f" To start it again: systemctl start {unit}"
    print_result({"home": str(home.root), "stopped": stopped}, text, as_json)


@click.command()
@config_option
@listen_option
@click.option("--check", is_flag=True, help="Only check the release, the settings and the address.")
@json_option
def restart(check: bool, as_json: bool, **options: Any) -> None:
    """Restart this host's daemons on the installed release.

    No job is disturbed, here or elsewhere. The code, the settings and the address are checked
    first, and if one is wrong, nothing is stopped.
    """
    home = Home.locate()
    document: dict[str, object] = {"home": str(home.root), "release": __version__}
    try:
        if check:
            check_restart(home, **options)
            print_result(document, f"minipool {__version__} can run this pool.", as_json)
            return
        started = restart_pool(home, **options)
    except CannotRestartError as error:
        say(f"minipool: {error}")
        sys.exit(CANNOT_RESTART_EXIT_CODE)
    warn(*started.notes, *filter(None, [started.unreachable]))
    document["master_pid"] = started.master_pid
    print_result(document, f"Restarted the daemons in {home.root}, on {__version__}.", as_json)


@click.command()
@click.argument("file")
@json_option
def backup(file: str, as_json: bool) -> None:
    """Write a consistent copy of this head to FILE, while it runs.

    It has the queue, history, accounts, keys, settings and checkpoints, so keep it private.
    `up --restore FILE` makes a head from it.
    """
    back_up(Home.locate(), file)
    document = {"file": os.path.abspath(file), "bytes": os.path.getsize(file)}
    print_result(document, f"Wrote {file}. It holds the pool's keys, so keep it private.", as_json)


@click.command()
@json_option
def reconfig(as_json: bool) -> None:
    """Read the configuration files again, without a restart.

    If a file is wrong, the old configuration stays in force.
    """
    notes = reconfigure(Home.locate())
    warn(*notes)
    print_result({"warnings": notes}, "The new configuration is in force.", as_json)
