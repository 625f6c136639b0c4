"""`user` and `login`: who may submit."""

import click

from minipool.cli.display import json_option, print_json_list, print_result, say, table, warn
from minipool.cli.tokens import address_option, expires_option, print_token, token_argument
from minipool.membership import members
from minipool.membership.addresses import offered
from minipool.membership.invitations import Invitations, administered_home
from minipool.membership.joining import log_in
from minipool.membership.provision import closed_to_others
from minipool.membership.token import Token
from minipool.system.home import Home, login_name
from minipool.wording import duration


@click.group()
def user() -> None:
    """Add, list and remove the pool's users."""


@user.command()
@click.argument("name")
@click.option("--token", "remote", is_flag=True, help="Print a token for use on another host.")
@expires_option("1d")
@address_option
@json_option
def add(name: str, remote: bool, expires: int, address: str | None, as_json: bool) -> None:
    """Let the user NAME submit jobs.

    An account on this host gets a key file that only it can read. With --token, or if there is no
    such account, the user gets a token for `minipool login` instead.
    """
    home = administered_home("add users")
    members.check_new_user(name)
    account = members.local_account(name)
    if account is not None and not (remote or address):
        warn(*members.add_local_user(home, account))
        document: dict[str, object] = {"name": name, "key_file": str(home.user_key_file(name))}
        print_result(document, f"{name} can now submit, with MINIPOOL_HOME={home.root}", as_json)
        return
    token = Invitations(home).issue(expires, offered(home.contact(), address), uses=1, user=name)
    if name != login_name() and (closed := closed_to_others(home)):
        warn(f"{name} will not be able to send files, as {closed}.")
    if account is None:
        say(f"note: there is no account {name} here, so its jobs get a uid that owns no files.")
    advice = f"This token lets {name} in once, within {duration(expires)}: minipool login TOKEN"
    print_token(token, advice, as_json)


@user.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """Show who has a key."""
    home = administered_home("list users")
    users = members.users(home)
    if as_json:
        print_json_list(users)
    else:
        rows = ((u["name"], u["role"], u["keys"], "yes" if u["local"] else "no") for u in users)
        click.echo(table(("USER", "ROLE", "KEYS", "ON THE HEAD"), rows))


@user.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Revoke the keys and tokens of the user NAME. Their jobs stay."""
    home = administered_home("remove users")
    members.remove_user(home, name)
    command = f"minipool rm --constraint 'Owner == \"{name}\"'"
    text = f"Revoked the keys of {name}. To remove their jobs too: {command}"
    print_result({"name": name}, text, as_json)


@click.command()
@token_argument
@json_option
def login(token: Token, as_json: bool) -> None:
    """Use a pool on another host, with a TOKEN from `user add --token`.

    From then on, commands here go to that pool. TOKEN may be - for standard input.
    """
    head = log_in(Home.locate(), token).host
    print_result(
        {"user": token.user, "head": head}, f"You are {token.user} in the pool at {head}.", as_json
    )
