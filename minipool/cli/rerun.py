"""`rerun`: queues ended jobs again."""

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import json_option, print_json, say
from minipool.cli.progress import connect_with_progress
from minipool.cli.submit import report_submitted, terse_option, wait_option
from minipool.client.editing import edited_attributes
from minipool.client.rerunning import NothingFailedError
from minipool.languages.submit.vocabulary import command_named, macro_name
from minipool.protocol.attributes import ATTRIBUTES


@click.command()
@click.argument("job", metavar="ID", shell_complete=complete_jobs)
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--failed", is_flag=True, help="Only those that failed.")
@terse_option
@wait_option
@json_option
def rerun(
    job: str, changes: tuple[str, ...], failed: bool, terse: bool, wait: bool, as_json: bool
) -> None:
    """Queue ended jobs again, with the same arguments and files.

    They become a new cluster. Each NAME=VALUE changes them as `edit` would.

    \b
      minipool rerun 12 --failed request_memory=4G
    """
    for change in changes:
        name, equals, _ = map(str.strip, change.partition("="))
        if not equals:
            raise click.UsageError(f"{change!r} is not NAME=VALUE. Give one ID, then any changes.")
        if not (command_named(macro_name(name).lower()) or name.lower() in ATTRIBUTES):
            raise click.UsageError(
                f"{name} is not a submit command, and a macro was expanded at the first submit. "
                f"For an attribute, write +{name}."
            )
    pool = connect_with_progress()
    try:
        jobs = pool.rerun(job, failed=failed, attributes=edited_attributes(changes))
    except NothingFailedError as error:
        say(f"{error} Nothing was queued.")
        if as_json:
            print_json({"cluster": None, "count": 0, "warnings": []})
        return
    report_submitted(pool, jobs, terse, wait, as_json)
