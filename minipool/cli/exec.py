"""`exec`: a shell or a command inside a running job."""

import sys

import click

from minipool.cli.completion import complete_files, complete_jobs
from minipool.cli.display import say
from minipool.client.jobs import job_id
from minipool.client.pool import Pool
from minipool.client.sessions import run_here
from minipool.client.streams.stdio import fill_closed_streams


@click.command("exec")
@click.argument("job", metavar="ID", shell_complete=complete_jobs)
@click.option("--node", type=click.IntRange(0), default=0, metavar="N", help="Of a gang; else 0.")
@click.option("--pty/--no-pty", default=None, help="Use a terminal; by default, if this is one.")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]", shell_complete=complete_files)
def execute(job: str, node: int, pty: bool | None, command: tuple[str, ...]) -> None:
    """Open a shell, or run COMMAND, inside a running job of yours.

    It has the job's account, folder, environment and limits, and its exit code becomes this
    command's. It ends if the job does; the job goes on when it ends.

    \b
      minipool exec 12
      minipool exec 12 --node 1 -- nvidia-smi
    """
    fill_closed_streams()
    code, why = run_here(Pool.connect(), job_id(job), node, command, pty)
    if why:
        say(f"minipool: {why}")
    sys.exit(code)
