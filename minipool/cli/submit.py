"""`submit`: queues the jobs of a submit file."""

import os
import re
import sys

import click

from minipool.cli.completion import complete_files
from minipool.cli.display import json_option, print_json, print_json_list, warn
from minipool.cli.progress import connect_with_progress
from minipool.cli.wait import await_jobs
from minipool.client.jobs import Jobs
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.languages.macros.sources import file_text, input_text
from minipool.languages.submit.description import Description, from_text
from minipool.languages.submit.preview import preview
from minipool.languages.submit.sbatch import run_line_advice

_QUEUE = re.compile(r"^[ \t]*queue\b", re.IGNORECASE | re.MULTILINE)

terse_option = click.option("--terse", is_flag=True, help="Print only the first and last job ids.")
wait_option = click.option(
    "--wait", is_flag=True, help="Wait for the jobs, and exit as `wait` does."
)


@click.command()
@click.argument("file", shell_complete=complete_files)
@click.argument("assignments", nargs=-1, metavar="[NAME=VALUE]...")
@terse_option
@wait_option
@click.option("--dry-run", is_flag=True, help="Show the jobs instead. Needs no pool.")
@json_option
def submit(
    file: str, assignments: tuple[str, ...], terse: bool, wait: bool, dry_run: bool, as_json: bool
) -> None:
    """Queue the jobs that an HTCondor submit FILE describes.

    FILE may be - for standard input. Each NAME=VALUE is set before the file is read.
    """
    if file == "-":
        description = from_text(input_text(), assignments, name="standard input")
    else:
        text = file_text(file)
        if advice := not _QUEUE.search(text) and run_line_advice(text, file):
            raise MinipoolError(advice)
        description = from_text(text, assignments, name=file)
    if dry_run:
        _preview(description, as_json)
        return
    pool = connect_with_progress()
    report_submitted(pool, pool.submit(description, check_fit=True), terse, wait, as_json)


def report_submitted(pool: Pool, jobs: Jobs, terse: bool, wait: bool, as_json: bool) -> None:
    warn(*jobs.warnings)
    if as_json:
        print_json({"cluster": jobs.cluster, "count": jobs.count, "warnings": jobs.warnings})
    elif terse:
        click.echo(f"{jobs.cluster}.0 - {jobs.cluster}.{jobs.count - 1}")
    else:
        click.echo(f"{jobs.count} job(s) submitted to cluster {jobs.cluster}.")
    if wait:
        sys.exit(await_jobs(pool, [jobs], None)[0])


def _preview(description: Description, as_json: bool) -> None:
    from minipool.languages.classad import format_ad

    cluster = description.build(1, cwd=os.getcwd(), environ=os.environ, dry_run=True)
    warn(*cluster.warnings)
    if as_json:
        print_json_list(preview(cluster))
    else:
        click.echo("\n\n".join(format_ad(job["ad"]) for job in preview(cluster)))
