"""`run`: a command in the pool, as if it ran here."""

import os
import re
from itertools import dropwhile
from typing import BinaryIO

import click

from minipool.cli.completion import complete_files, complete_jobs
from minipool.cli.display import json_option, say, warn
from minipool.client import attached
from minipool.client.commands import CommandJobs
from minipool.client.pool import Pool
from minipool.client.streams.stdio import fill_closed_streams, own_input

SCRIPT_HEAD_BYTES = 8192
_COUNT = click.IntRange(1)
_FILE = click.Path(dir_okay=False, allow_dash=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "ranks", type=_COUNT, metavar="RANKS", help="Run it as an MPI job.")
@click.option("--cpus", type=_COUNT, metavar="C", help="CPUs, for each rank.")
@click.option("--memory", metavar="SIZE", help="Memory for each rank, such as 2G; by default MB.")
@click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs, for each rank.")
@click.option("--time", metavar="TIME", help="Stop it after so long, such as 90s or 2h.")
@click.option("--name", metavar="TEXT", help="A name for listings.")
@click.option(
    "--after",
    multiple=True,
    metavar="ID",
    shell_complete=complete_jobs,
    help="Start once these jobs have succeeded.",
)
@click.option("--set", "settings", multiple=True, metavar="COMMAND=VALUE", help="A submit command.")
@click.option("--pty", is_flag=True, help="Give it a terminal; with no command, run a shell.")
@click.option("--detach", is_flag=True, help="Queue it, print its id, and return.")
@click.option("--each", type=_FILE, metavar="FILE", help="A job for each line, in place of {}.")
@click.option("--array", metavar="1-100", help="A job for each number, in place of {}.")
@click.option(
    "--input", "stdin", type=click.File("rb"), help="Its standard input; - also for a terminal."
)
@click.option(
    "--send",
    multiple=True,
    metavar="PATH",
    shell_complete=complete_files,
    help="Copy only these parts of the folder to another host, whatever their size.",
)
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these out of that copy.")
@json_option
@click.argument("command", nargs=-1, metavar="-- COMMAND...", shell_complete=complete_files)
def run(
    ranks: int | None,
    cpus: int | None,
    memory: str | None,
    gpus: int | None,
    time: str | None,
    name: str | None,
    after: tuple[str, ...],
    settings: tuple[str, ...],
    pty: bool,
    detach: bool,
    each: str | None,
    array: str | None,
    stdin: BinaryIO | None,
    send: tuple[str, ...],
    exclude: tuple[str, ...],
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND in the pool, in this folder and environment.

    It gets piped or redirected input, its output is streamed, and its exit code becomes this
    command's. Ctrl-C removes the job.
    A node without this host's files gets a copy of the folder, and sends its changes back.

    \b
      minipool run -n 4 -- python cpi.py
      minipool run --detach --array 1-100 --memory 2G -- python simulate.py {}
    """
    fill_closed_streams()
    if as_json and not detach:
        raise click.UsageError("--json goes with --detach, since otherwise the job has stdout.")
    flags: dict[str, object] = {
        "machine_count": ranks,
        "request_cpus": cpus,
        "request_memory": int(memory) if memory and re.fullmatch("[0-9]{1,9}", memory) else memory,
        "request_gpus": gpus,
        "allowed_execute_duration": time,
        "batch_name": name and f'"{name.replace("$", "$(DOLLAR)")}"',
        "after": " ".join(after) if after else None,
    }
    commands = _with_settings(flags, settings)
    if pty:
        _check_pty(commands, detach=detach, each=each, array=array, input=stdin)
        command = command or (os.environ.get("SHELL") or "/bin/sh",)
    if not command:
        raise click.UsageError("Missing argument '-- COMMAND...'.")
    if not commands and not array:
        _warn_of_sbatch(command)
    pool = Pool.connect()
    if not (detach or each is not None or array is not None):
        jobs = CommandJobs(pool, command, commands, None, send, exclude)
        if jobs.commands.keys().isdisjoint(("output", "error")):
            _run_attached(pool, jobs, stdin, pty)
    from minipool.cli import run_queued

    items = run_queued.read_items(each, array, (*command, *settings))
    commands |= run_queued.input_command(stdin, reads_items=each == "-")
    batches = run_queued.batches(pool, command, commands, items, send, exclude)
    run_queued.run(pool, batches, detach, as_json, is_sweep=items is not None)


def _run_attached(pool: Pool, jobs: CommandJobs, stdin: BinaryIO | None, pty: bool) -> None:
    count = str(jobs.commands.get("machine_count", ""))
    ranks = int(count) if count.isdecimal() else None
    source = None if "input" in jobs.commands else stdin.fileno() if stdin else own_input(pty)
    attached.run(pool, jobs.build, say, source, ranks, pty, jobs.copy)


def _with_settings(flags: dict[str, object], settings: tuple[str, ...]) -> dict[str, object]:
    """The submit commands that the flags and `--set` stand for."""
    commands = {name: value for name, value in flags.items() if value is not None}
    for name, value in commands.items():
        # Such as --after "$id" when the command that was to set it has failed.
        if name != "batch_name" and not str(value).strip():
            from minipool.protocol.job_ad.advice import FLAGS

            raise click.UsageError(f"{FLAGS.get(name, f'--{name}')} has an empty value.")
    for setting in settings:
        name, equals, text = map(str.strip, setting.partition("="))
        if not equals:
            raise click.UsageError(f"--set takes COMMAND=VALUE, not {setting!r}.")
        from minipool.languages.submit.vocabulary import command_named

        command = command_named(name.lower()) or name
        if flags.get(command) is not None:
            raise click.UsageError(f"--set {name} repeats a flag. Give one of the two.")
        if command in ("after", "after_any"):  # repeated, they add up, as --after does
            name, text = command, f"{commands.get(command, '')} {text}".strip()
        commands[name] = text
    return commands


def _check_pty(commands: dict[str, object], **flags: object) -> None:
    """Refuses what would give the job's streams to anything but one terminal."""
    names = {name.lower() for name in commands}
    if "machine_count" in names:
        raise click.UsageError(
            "--pty is for one process. Ask for --cpus, and start ranks with `minipool mpiexec`."
        )
    others = names & {"input", "output", "error", "stdin", "stdout", "stderr", "universe"}
    given = [f"--{flag}" for flag, value in flags.items() if value not in (None, False)]
    if given := given + [f"--set {name}" for name in sorted(others)]:
        raise click.UsageError(f"--pty cannot go with {given[0]}.")


def _warn_of_sbatch(command: tuple[str, ...]) -> None:
    """Warns of a script's #SBATCH lines, for a command line that asks for nothing itself."""
    if os.path.basename(command[0]) in ("sh", "bash"):
        command = tuple(dropwhile(lambda word: word.startswith("-"), command[1:])) or command
    path, *arguments = command
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            head = file.read(SCRIPT_HEAD_BYTES)
        if b"#SBATCH" in head:
            from minipool.languages.submit.sbatch import run_line_advice

            if advice := run_line_advice(head.decode(errors="replace"), path, arguments):
                warn(advice)
