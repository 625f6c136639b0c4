"""`edit`: changes attributes of queued jobs."""

import click

from minipool.cli.actions import report
from minipool.cli.completion import complete_jobs
from minipool.cli.display import constraint_option, json_option, warn
from minipool.client.editing import edit_warnings, edited_attributes
from minipool.client.pool import Pool


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("job", metavar="ID", shell_complete=complete_jobs)
@click.argument("changes", nargs=-1, required=True, metavar="NAME=VALUE...")
@constraint_option
@json_option
def edit(job: str, changes: tuple[str, ...], constraint: str | None, as_json: bool) -> None:
    """Change attributes of jobs in the queue.

    Each change is NAME=VALUE or NAME VALUE. NAME is a submit command, with its value as in a
    submit file, or an attribute, with a ClassAd expression. A running job's new requests, files
    and arguments count from its next start.

    \b
      minipool edit 12 request_memory=4GB output=second.out
      minipool edit 12.3 Project '"soil"'
    """
    warn(*edit_warnings(attributes := edited_attributes(changes)))
    report(Pool.connect().edit(job, attributes, constraint), "Edited", as_json)
