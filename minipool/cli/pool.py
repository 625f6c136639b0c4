"""`up`, `down` and `reconfig`."""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import click

from minipool.cli.display import json_option, print_json, print_result, say, warn
from minipool.errors import MinipoolError
from minipool.membership.ownership import require_own_node
from minipool.membership.starting import reconfigure, start_pool
from minipool.membership.stopping import stop_pool
from minipool.mpi.pythons import missing_mpi_fix
from minipool.system.home import Home
from minipool.system.layout import PoolLayout
from minipool.wording import plural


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
@click.option("--listen", metavar="ADDR[:PORT]", help="Let other hosts join at this address.")
@click.option("--reset", is_flag=True, help="Forget the options of earlier runs. The queue stays.")
@foreground_option
@json_option
def up(reset: bool, foreground: bool, as_json: bool, **options: Any) -> None:
    """Start the pool, and return once a job can run.

    By default it is one node with this machine's CPUs and memory, on loopback only. Options are
    remembered, so a bare `up` brings the same pool back, queue and all.
    """
    home = Home.locate()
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
    bring_up(home, layout, foreground, as_json)


def bring_up(
    home: Home, layout: PoolLayout, foreground: bool, as_json: bool, may_be_up: bool = False
) -> None:
    stop_pipe = os.pipe()[0] if foreground else None
    started = start_pool(home, layout, stop_pipe, may_be_up)
    warn(*started.notes)
    machines = [] if layout.nodes == 0 else layout.machines()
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
    if foreground:
        sys.stdout.flush()
        sys.exit(_wait_for_master(started.master_pid))


def _tell_systemd() -> None:
    """Reports readiness, so that `systemctl start`, like `up`, returns once a job can run."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


def _wait_for_master(master: int) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(master, received))
    _tell_systemd()
    return 1 if os.waitpid(master, 0)[1] else 0


@click.command()
@json_option
def down(as_json: bool) -> None:
    """Stop every process of the pool.

    Running jobs are checkpointed where they can be, and run again after the next `up`.
    """
    home = Home.locate()
    stopped = stop_pool(home)
    if not stopped:
        text = f"No pool was running in {home.root}."
    elif node := PoolLayout.load(home).joined_as:
        text = f"{node} is down. The rest of the pool is not affected."
    else:
        text = "The pool is down."
    print_result({"home": str(home.root), "stopped": stopped}, text, as_json)


@click.command()
@json_option
def reconfig(as_json: bool) -> None:
    """Read the configuration files again, without a restart.

    If a file is wrong, the old configuration stays in force.
    """
    notes = reconfigure(Home.locate())
    warn(*notes)
    print_result({"warnings": notes}, "The new configuration is in force.", as_json)
