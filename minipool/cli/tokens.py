"""The options and output that every command which makes or takes a token shares."""

import sys
from collections.abc import Callable

import click

from minipool.cli.display import Option, print_json, say
from minipool.errors import MinipoolError
from minipool.languages.submit.values import duration as parse_duration
from minipool.membership import addresses
from minipool.membership.token import MAX_TOKEN_CHARACTERS, Token

LONGEST_SECONDS = 10 * 366 * 86400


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


def expires_option(default: str) -> Option:
    text = "How long the token is good for."
    return click.option("--expires", type=Duration(), default=default, show_default=True, help=text)


def note_if_local(token: Token) -> None:
    if all(map(addresses.is_loopback, token.hosts)):
        say(
            "note: the pool listens on loopback, so only this machine can reach it, from another "
            "MINIPOOL_HOME. For other hosts: minipool restart --listen 0.0.0.0"
        )


def print_token(token: Token, advice: str, as_json: bool) -> None:
    say(advice)
    note_if_local(token)
    if as_json:
        where = {"addresses": token.hosts, "port": token.port}
        print_json({"token": str(token), "expires": token.expires, **where})
    else:
        click.echo(token)
