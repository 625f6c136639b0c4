"""`drain`, `undrain` and `userprio`."""

import click

from minipool.cli.completion import complete_nodes
from minipool.cli.display import json_option, print_json_list, print_result, table
from minipool.client.pool import Pool


@click.command()
@click.argument("node", shell_complete=complete_nodes)
@json_option
def drain(node: str, as_json: bool) -> None:
    """Empty NODE and start nothing more on it.

    Its jobs get their retirement time, are checkpointed where they can be, and run elsewhere.
    """
    Pool.connect().drain(node)
    print_result({"machine": node, "draining": True}, f"{node} is draining.", as_json)


@click.command()
@click.argument("node", shell_complete=complete_nodes)
@json_option
def undrain(node: str, as_json: bool) -> None:
    """Let a drained NODE take jobs again."""
    Pool.connect().undrain(node)
    print_result({"machine": node, "draining": False}, f"{node} takes jobs again.", as_json)


@click.command()
@click.option(
    "--set-factor",
    "--setfactor",
    type=(str, click.FloatRange(0, min_open=True)),
    metavar="USER FACTOR",
    help="Set a priority factor. Twice the factor is half the share.",
)
@click.option(
    "--set-ceiling",
    "--setceiling",
    type=(str, click.IntRange(-1)),
    metavar="USER N",
    help="Set the most slot weight (CPUs) that a user may hold. -1 removes the ceiling.",
)
@click.option("--reset-usage", metavar="USER", help="Forget what a user has used.")
@json_option
def userprio(
    set_factor: tuple[str, float] | None,
    set_ceiling: tuple[str, int] | None,
    reset_usage: str | None,
    as_json: bool,
) -> None:
    """Show users' fair-share priorities. Lower is better."""
    pool = Pool.connect()
    if reset_usage:
        pool.priorities(reset_usage, reset_usage=True)
    if set_ceiling:
        pool.priorities(set_ceiling[0], ceiling=set_ceiling[1])
    accounts = pool.priorities(*set_factor) if set_factor else pool.priorities()
    if as_json:
        print_json_list(accounts)
        return
    rows = (
        (
            ad["Name"],
            *(f"{ad[name]:.2f}" for name in ("Priority", "RealPriority", "PriorityFactor")),
            f"{ad['WeightedResourcesUsed']:g}",
            f"{ad['WeightedAccumulatedUsage'] / 3600:.2f}",
            f"{ad['Ceiling']:g}" if ad.get("Ceiling", -1) >= 0 else "",
        )
        for ad in accounts
    )
    headings = "USER", "EFFECTIVE", "REAL", "FACTOR", "IN USE", "CPU HOURS", "CEILING"
    click.echo(table(headings, rows))
