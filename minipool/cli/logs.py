"""`logs`: a job's output, error or user log."""

import sys
from typing import BinaryIO

import click

from minipool.cli.display import json_option, print_json
from minipool.client.jobs import JobRef, job_id
from minipool.client.output import OutputChangedError, OutputReader, Stream
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId

FIRST_POLL_SECONDS = 0.02
LONGEST_POLL_SECONDS = 0.2

Taps = list[tuple[OutputReader, BinaryIO]]
Changed = dict[str, OutputChangedError]  # by path


@click.command()
@click.argument("job", metavar="ID")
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
    streams: list[Stream] = [only] if only else ["stdout", "stderr"]
    jobs = _members(pool, job_id(job))
    if as_json:
        texts = {s: b"".join(pool.output(member, s) for member in jobs) for s in streams}
        print_json({"job": job} | {s: text.decode(errors="replace") for s, text in texts.items()})
        return
    printed: set[str] = set()
    changed: Changed = {}
    for member in jobs:
        sinks = zip(streams, (sys.stdout.buffer, sys.stderr.buffer), strict=False)
        taps = [(OutputReader(pool, member, stream, printed), sink) for stream, sink in sinks]
        if follow:
            _follow(pool, member, taps, changed)
        else:
            _copy(taps, changed)
    # Of a cluster's jobs that wrote one file, the last has been printed.
    if problems := [str(error) for path, error in changed.items() if path not in printed]:
        raise MinipoolError("\n".join(problems))
    if not printed:
        if only != "log" and "ClientToken" in pool.ads(jobs[0])[0]:
            raise MinipoolError(
                f"The output of job {job} went to the `minipool run` that started it, "
                "and the pool keeps no copy."
            )
        command = "log" if only == "log" else "output or error"
        raise MinipoolError(
            f"Job {job} keeps no such file. Give its submit file a line for {command}."
        )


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
