"""`logs`: a job's output, error or user log."""

import sys
from collections.abc import Iterable
from typing import BinaryIO

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import json_option, print_json
from minipool.client.jobs import JobRef, job_id
from minipool.client.output import OutputChangedError, OutputReader, Stream
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId

FIRST_POLL_SECONDS = 0.02
LONGEST_POLL_SECONDS = 0.2

Sinks = dict[Stream, BinaryIO]
Taps = list[tuple[OutputReader, BinaryIO]]
Changed = dict[str, OutputChangedError]  # by path


@click.command()
@click.argument("job", metavar="ID", shell_complete=complete_jobs)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@click.option("--stdout", "only", flag_value="stdout", help="Only its standard output.")
@click.option("--stderr", "only", flag_value="stderr", help="Only its standard error.")
@click.option("--events", "only", flag_value="log", help="Its user log instead.")
@json_option
def logs(job: str, follow: bool, only: Stream | None, as_json: bool) -> None:
    """Print a job's output, also while it runs.

    Its standard error goes to standard error. For a cluster, each job's is printed in turn.
    """
    pool = Pool.connect()
    if follow and as_json:
        raise click.UsageError("--json prints one document, so it cannot go with --follow.")
    sinks: Sinks = {only or "stdout": sys.stdout.buffer}
    sinks |= {} if only else {"stderr": sys.stderr.buffer}
    jobs = _members(pool, job_id(job))
    if as_json:
        texts = {s: b"".join(pool.output(member, s) for member in jobs) for s in sinks}
        print_json({"job": job} | {s: text.decode(errors="replace") for s, text in texts.items()})
        return
    if not print_output(pool, jobs, sinks, follow):
        if only != "log" and "ClientToken" in pool.ads(jobs[0])[0]:
            raise MinipoolError(
                f"The output of job {job} went to the `minipool run` or executor that started "
                "it, and the pool keeps no copy."
            )
        command = "log" if only == "log" else "output or error"
        raise MinipoolError(
            f"Job {job} keeps no such file. Give its submit file a line for {command}."
        )


def print_output(pool: Pool, jobs: Iterable[JobId], sinks: Sinks, follow: bool) -> bool:
    """Prints each job's streams in turn. Returns whether any has a file."""
    printed: set[str] = set()
    changed: Changed = {}
    for job in jobs:
        taps = [(OutputReader(pool, job, stream, printed), sink) for stream, sink in sinks.items()]
        if follow:
            _follow(pool, job, taps, changed)
        else:
            _copy(taps, changed)
    # Of a cluster's jobs that wrote one file, the last has been printed.
    if problems := [str(error) for path, error in changed.items() if path not in printed]:
        raise MinipoolError("\n".join(problems))
    return bool(printed)


def _follow(pool: Pool, job: JobRef, taps: Taps, changed: Changed) -> None:
    """Copies output as it comes, until the job has ended or is held."""
    patience = FIRST_POLL_SECONDS
    while True:
        progress = pool.progress(job, patience)
        flowing = _copy(taps, changed)
        if progress.done:
            return
        patience = FIRST_POLL_SECONDS if flowing else min(2 * patience, LONGEST_POLL_SECONDS)


def _copy(taps: Taps, changed: Changed) -> bool:
    flowing = False
    for reader, sink in taps:
        try:
            for data in reader.read():
                flowing = True
                sink.write(data)
                sink.flush()
        except OutputChangedError as error:
            changed[error.path] = error
    return flowing


def _members(pool: Pool, job: JobId) -> list[JobId]:
    if job.proc is not None:
        return [job]
    return [JobId(job.cluster, proc) for proc in range(pool.progress(job).total)]
