"""`why`: explains a job that waits, or a node that takes nothing."""

import click

from minipool.cli.completion import complete_jobs_and_nodes
from minipool.cli.display import json_option, print_result
from minipool.client.explanation import explanation
from minipool.client.pool import Pool


@click.command()
@click.argument("subject", metavar="ID|NODE", shell_complete=complete_jobs_and_nodes)
@json_option
def why(subject: str, as_json: bool) -> None:
    """Say why a job waits or was stopped, or why a node takes nothing."""
    pool = Pool.connect()
    is_job = subject.replace(".", "", 1).isdecimal()
    answer = pool.why(subject) if is_job else pool.why_machine(subject)
    print_result(answer, explanation(answer), as_json)
