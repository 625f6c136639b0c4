"""`invite`, `join` and `node`: the hosts of a pool."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from minipool.cli.display import json_option, print_json, print_json_list, say, table
from minipool.cli.pool import bring_up, config_option, foreground_option
from minipool.cluster import addresses, members
from minipool.cluster.invitations import Invitations, require_administrator
from minipool.cluster.joining import enrol_node
from minipool.cluster.token import MAX_TOKEN_CHARACTERS, Token
from minipool.errors import MinipoolError
from minipool.home import Home
from minipool.submit.values import duration as parse_duration
from minipool.wording import duration, plural

LONGEST_SECONDS = 10 * 366 * 86400

Command = TypeVar("Command", bound=Callable[..., Any])


class Duration(click.ParamType[int]):
    name = "time"

    def __init__(self, parse: Callable[[str], int] = parse_duration) -> None:
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            seconds = self._parse(value)
        except MinipoolError as error:
            self.fail(str(error), param, ctx)
        if seconds > LONGEST_SECONDS:
            self.fail("it must be under ten years", param, ctx)
        return seconds


def _read_token(ctx: click.Context, _: object, text: str) -> Token:
    if text == "-":
        text = sys.stdin.buffer.read(MAX_TOKEN_CHARACTERS).decode(errors="replace")
    return Token.parse(text)


token_argument = click.argument("token", callback=_read_token)
address_option = click.option(
    "--address",
    metavar="HOST[:PORT]",
    help="The head as other hosts reach it, if not as it listens.",
)


def expires_option(default: str) -> Callable[[Command], Command]:
    text = "How long the token is good for."
    return click.option("--expires", type=Duration(), default=default, show_default=True, help=text)


def note_if_local(token: Token) -> None:
    if all(map(addresses.is_loopback, token.hosts)):
        say(
            "note: the pool listens on loopback, so only this machine can reach it, from another "
            "MINIPOOL_HOME. For other hosts: minipool down; minipool up --listen 0.0.0.0"
        )


def print_token(token: Token, advice: str, as_json: bool) -> None:
    say(advice)
    note_if_local(token)
    if as_json:
        where = {"addresses": token.hosts, "port": token.port}
        print_json({"token": str(token), "expires": token.expires, **where})
    else:
        click.echo(token)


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
    home = Home.locate()
    require_administrator(home, "invite nodes")
    if withdraw:
        count = Invitations(home).withdraw(lambda invitation: invitation.user is None)
        report({"withdrawn": count}, f"Withdrew {plural(count, 'token')}.", as_json)
        return
    token = Invitations(home).issue(expires, address, uses=uses)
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
    home = Home.locate()
    layout = enrol_node(home, token, name, os.uname().nodename, **options)
    bring_up(home, layout, foreground, as_json, may_be_up=not foreground)


@click.group()
def node() -> None:
    """List the nodes that have joined, or revoke one's key."""


@node.command("list")
@json_option
def list_nodes(as_json: bool) -> None:
    """Show the nodes that have a key, and which of them are connected."""
    from minipool.client.session import Session
    from minipool.protocol.ids import MASTER

    home = Home.locate()
    require_administrator(home, "list nodes' keys")
    linked = Session(home).call("Ping")["machines"] if home.pid_of(MASTER) else []
    keys = sorted(members.node_keys(home).items())
    if as_json:
        print_json_list({"name": n, "connected": n in linked, "key": key} for n, key in keys)
    else:
        rows = ((name, "connected" if name in linked else "away", key) for name, key in keys)
        click.echo(table(("NODE", "STATE", "PUBLIC KEY"), rows))


@node.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Shut the node NAME out, and free its name.

    Jobs still on it run elsewhere only when their leases end, so `drain` it first.
    """
    home = Home.locate()
    require_administrator(home, "revoke a node's key")
    withdrawn = members.revoke_node(home, name)
    text = f"Revoked the key of {name}{', and the token that it joined with' * withdrawn}."
    report({"name": name, "token_withdrawn": withdrawn}, text, as_json)


def report(document: dict[str, object], text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(text)
