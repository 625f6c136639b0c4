"""`why`: explains a job that waits or runs, or a node that takes nothing."""

import click

from minipool.cli.completion import complete_jobs_and_nodes
from minipool.cli.display import json_option, print_result, warn
from minipool.client.explanation import explanation
from minipool.client.pool import Pool


@click.command()
@click.argument("subject", metavar="ID|NODE", shell_complete=complete_jobs_and_nodes)
@click.option("--stacks", is_flag=True, help="Show where a running job's Python processes are.")
@json_option
def why(subject: str, stacks: bool, as_json: bool) -> None:
    """Say why a job waits, hangs or was stopped, or why a node takes nothing."""
    pool = Pool.connect()
    is_job = subject.replace(".", "", 1).isdecimal()
    if stacks and not is_job:
        raise click.UsageError("--stacks needs a job's id, not a node's name.")
    answer = pool.why(subject, stacks=stacks) if is_job else pool.why_machine(subject)
    if stacks and "processes" not in answer:
        warn("That job is not running, so it has no stacks. `minipool usage` lists those that are.")
    print_result(answer, explanation(answer), as_json)
