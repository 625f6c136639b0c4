"""`grow`: execute nodes borrowed from another batch system."""

import sys
from typing import Any

import click

from minipool.cli.display import json_option, print_json, print_result
from minipool.cli.pool import config_option
from minipool.cli.tokens import Duration, address_option, expires_option, note_if_local
from minipool.errors import MinipoolError
from minipool.languages.config.checking import check_config
from minipool.languages.config.loading import load_config
from minipool.membership import slurm
from minipool.membership.addresses import offered
from minipool.membership.invitations import MAX_KEYS, Invitations, administered_home
from minipool.wording import duration, plural

# A node's key outlasts its allocation by this much, for Slurm's own delay in ending one.
KEY_MARGIN_SECONDS = 600


@click.group()
def grow() -> None:
    """Borrow execute nodes from a Slurm cluster."""


@grow.command("slurm")
@click.option("--nodes", type=click.IntRange(1, MAX_KEYS), default=1, metavar="N", help="How many.")
@click.option(
    "--time",
    "seconds",
    type=Duration(slurm.parse_time),
    required=True,
    help="For how long: minutes, H:M:S or D-H as in Slurm, or 2h30m.",
)
@click.option("--cpus", type=click.IntRange(1), metavar="C", help="CPUs each, not whole nodes.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="Memory of each node.")
@click.option("--idle", type=Duration(), default="10m", help="Leave after this long idle (10m).")
@click.option(
    "--grace", type=Duration(), help="Checkpoint and leave this long before the end (up to 5m)."
)
@config_option
@click.option("--python", default=sys.executable, metavar="PATH", help="One with minipool, there.")
@expires_option("7d")
@address_option
@click.option("--script", is_flag=True, help="Print the batch script instead of submitting it.")
@json_option
@click.argument("sbatch_options", nargs=-1, metavar="[-- SBATCH_OPTION...]")
def from_slurm(
    grace: int | None, expires: int, address: str | None, script: bool, as_json: bool, **wishes: Any
) -> None:
    """Start execute nodes inside Slurm allocations.

    Each joins when Slurm starts it, checkpoints its jobs and leaves before its time ends, and
    leaves earlier if it is idle.
    """
    home = administered_home("add nodes")
    growth = slurm.GlideinRequest(grace=grace or slurm.default_grace(wishes["seconds"]), **wishes)
    if growth.grace >= growth.seconds:
        raise click.UsageError("--grace must be shorter than --time.")
    if growth.configs and not script:
        check_config(load_config(growth.configs, subsystem="STARTD"))
    invitations, key_seconds = Invitations(home), growth.seconds + KEY_MARGIN_SECONDS
    token = invitations.issue(
        expires, offered(home.contact(), address), uses=growth.nodes, key_seconds=key_seconds
    )
    try:
        text = slurm.batch_script(growth, token)
        job = None if script else slurm.submit(text)
    except MinipoolError:
        invitations.withdraw(lambda invitation: invitation.public == token.key().public)
        raise
    note_if_local(token)
    if job is not None:
        print_result(
            {"slurm_job": job, "nodes": growth.nodes, "seconds": growth.seconds},
            f"Asked Slurm for {plural(growth.nodes, 'node')} for {duration(growth.seconds)}, as "
            f"job {job}. To give them back early: scancel {job}",
            as_json,
        )
    elif as_json:
        print_json({"script": text})
    else:
        click.echo(text, nl=False)
