"""`fetch`: brings home the output of jobs that were submitted from another host."""

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import json_option, print_json, say
from minipool.cli.progress import connect_with_progress
from minipool.client.listing import printable


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=complete_jobs)
@json_option
def fetch(ids: tuple[str, ...], as_json: bool) -> None:
    """Bring home the output of jobs submitted from outside the head.

    `wait` does this by itself for jobs that have ended. Of any other, such as a held one, this
    brings a copy of what the head has so far.
    """
    paths = connect_with_progress().fetch(ids)
    if as_json:
        print_json({"files": paths})
    elif paths:
        click.echo("\n".join(map(printable, paths)))
    else:
        say("There is nothing new to fetch.")
