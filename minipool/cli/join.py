"""`invite`, `join` and `node`: the hosts of a pool."""

import os
import time
from contextlib import suppress
from functools import partial
from typing import Any

import click

from minipool.cli.display import json_option, print_json_list, print_result, table
from minipool.cli.pool import bring_up, config_option, foreground_option
from minipool.cli.tokens import address_option, expires_option, print_token, token_argument
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.membership import members
from minipool.membership.addresses import offered
from minipool.membership.invitations import Invitations, administered_home
from minipool.membership.joining import enrol_node, share_user_key
from minipool.membership.ownership import home_for_node
from minipool.membership.starting import start_pool
from minipool.membership.token import Token
from minipool.protocol.ids import MASTER
from minipool.system.home import Home
from minipool.wording import duration, lost_node_fix, plural


@click.command()
@click.option("--uses", type=click.IntRange(1, 2**31), metavar="N", help="Admit only N nodes.")
@expires_option("1h")
@address_option
@click.option("--withdraw", is_flag=True, help="Instead, cancel every token for nodes.")
@json_option
def invite(
    uses: int | None, expires: int, address: str | None, withdraw: bool, as_json: bool
) -> None:
    """Print a token with which other hosts join the pool.

    It admits any number of nodes until it expires; --uses 1 makes it good for one. Keep it as you
    would a password: a node sees the files of the jobs that it runs.
    """
    home = administered_home("invite nodes")
    if withdraw:
        count = Invitations(home).withdraw(lambda invitation: invitation.user is None)
        print_result({"withdrawn": count}, f"Withdrew {plural(count, 'token')}.", as_json)
        return
    token = Invitations(home).issue(expires, offered(home.contact(), address), uses=uses)
    nodes = plural(uses, "node") if uses else "any number of nodes"
    advice = f"This token admits {nodes} for {duration(expires)}. On each: minipool join TOKEN"
    print_token(token, advice, as_json)


@click.command()
@token_argument
@click.option("--name", help="The node's name. By default, this host's.")
@click.option("--cpus", type=click.IntRange(1), metavar="C", help="CPUs to offer.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="Memory to offer.")
@config_option
@foreground_option
@json_option
def join(token: Token, name: str | None, foreground: bool, as_json: bool, **options: Any) -> None:
    """Make this host an execute node of the pool that TOKEN is from.

    TOKEN may be - for standard input. `down` stops the node, and a bare `up` brings it back.
    """
    shared = Home.named()
    home = home_for_node(shared, name)
    layout = enrol_node(home, token, name, os.uname().nodename, **options)
    share_user_key(shared, home)
    bring_up(home, partial(start_pool, home, layout, may_be_up=not foreground), foreground, as_json)


@click.group()
def node() -> None:
    """List the nodes that have joined, give one up for lost, or revoke its key."""


@node.command("list")
@json_option
def list_nodes(as_json: bool) -> None:
    """Show each node's state, address, release and last contact."""
    home = administered_home("list the joined nodes")
    nodes = members.node_rows(home, Pool(home).nodes() if home.pid_of(MASTER) else None)
    if as_json:
        print_json_list(each | {"connected": each["state"] == "connected"} for each in nodes)
        return
    rows = (
        (*map(each.get, ("name", "state", "address", "release")), _ago(each), each["jobs"])
        for each in nodes
    )
    click.echo(table(("NODE", "STATE", "ADDRESS", "RELEASE", "LAST CONTACT", "JOBS"), rows))


def _ago(node: dict[str, Any]) -> str:
    when = node["last_contact"]
    return f"{duration(max(0, time.time() - when))} ago" if when else "unknown"


@node.command()
@click.argument("name")
@json_option
def lost(name: str, as_json: bool) -> None:
    """Declare the unreachable node NAME dead.

    Its jobs run elsewhere at once. One that is only cut off runs them too, until it is back or
    their leases end. If it does come back, it kills them, and their results are refused.
    """
    jobs = Pool.connect().node_lost(name)
    text = f"{name} is declared lost, which has freed {plural(jobs, 'job')}."
    print_result({"name": name, "jobs": jobs}, text, as_json)


@node.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Shut the node NAME out, and free its name.

    Jobs still on it run elsewhere only when their leases end, so `drain` it first. If it is
    gone, `node lost` frees them.
    """
    home = administered_home("revoke a node's key")
    withdrawn = members.revoke_node(home, name)
    text = f"Revoked the key of {name}{', and the token that it joined with' * withdrawn}."
    with suppress(MinipoolError):  # revoking needs no daemon
        for each in Pool(home).nodes():
            if each["name"].lower() == name.lower() and each["jobs"]:
                jobs, fix = plural(each["jobs"], "job"), lost_node_fix(each["name"])
                text += f" It keeps {jobs} until the lease ends; {fix}"
    print_result({"name": name, "token_withdrawn": withdrawn}, text, as_json)
