"""`run`: a command in the pool, as if it ran here."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

import click

from minipool.cli.display import say, warn
from minipool.cli.logs import follow_output
from minipool.cli.run_folder import folder_copy, folder_options, report_on_copy
from minipool.client import file_systems
from minipool.client.jobs import Jobs, Progress
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.submit.command import command_cluster

# A job that has waited this long says why.
QUIET_SECONDS = 1.0
STOP_SECONDS = 15.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "ranks", type=click.IntRange(1), metavar="RANKS", help="Run it as an MPI job.")
@click.option("--cpus", type=click.IntRange(1), metavar="C", help="CPUs, for each rank.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="Memory, for each rank.")
@click.option(
    "--input", "stdin", type=click.File("rb"), help="Its standard input; - for this one's."
)
@folder_options
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(
    ranks: int | None,
    cpus: int | None,
    memory: int | None,
    stdin: BinaryIO | None,
    send: tuple[str, ...],
    exclude: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Run COMMAND in the pool, in this folder and environment.

    Its output is streamed, and its exit code becomes this command's. Ctrl-C removes the job.
    A node without this host's files gets a copy of the folder, and sends its changes back.
    """
    pool = Pool.connect()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with _stream_files(pool, stdin) as files:
        extra = files | {"StreamOut": True, "StreamErr": True}
        build = partial(
            command_cluster,
            command,
            cwd=os.getcwd(),
            environ=os.environ,
            ranks=ranks,
            cpus=cpus,
            memory=memory,
        )
        alone = file_systems.is_one_host(pool.session)
        copy = None if alone else folder_copy(pool, build(1).ad, command, send, exclude)
        extra |= copy.attributes() if copy else {"ShouldTransferFiles": "NO"}
        # A signal between the commit and its answer would leave a job that nobody removes.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        jobs = pool.submit_cluster(partial(build, extra=extra))
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            code = _attend(pool, jobs)
            if copy:
                report_on_copy(pool, jobs, copy, failed=bool(code))
        except BaseException:
            with suppress(MinipoolError, TimeoutError):
                pool.remove(jobs, "minipool run was stopped")
                jobs.wait(STOP_SECONDS)
            raise
    sys.exit(code)


def _attend(pool: Pool, jobs: Jobs) -> int:
    for warning in jobs.warnings:
        warn(warning)
    explain_at = time.monotonic() + QUIET_SECONDS

    def explain_once(progress: Progress) -> None:
        nonlocal explain_at
        if progress.idle and time.monotonic() > explain_at:
            explain_at = float("inf")
            for reason in pool.why(jobs)["reasons"]:
                say(f"Job {jobs.cluster}.0 waits: {reason['message']} {reason.get('fix') or ''}")

    out, err = pool.output_reader(jobs, "stdout"), pool.output_reader(jobs, "stderr")
    taps = [(out, sys.stdout.buffer), (err, sys.stderr.buffer)]
    progress = follow_output(pool, jobs, taps, explain_once)
    if not pool.session.on_head:
        pool.fetch(jobs, only_due=True)
    if progress.ok:
        return 0
    [ad] = jobs.ads()
    if reason := ad.get("HoldReason") or ad.get("RemoveReason"):
        raise MinipoolError(f"Job {jobs.cluster}.0 did not finish: {reason}")
    if ad.get("ExitReason"):
        say(f"minipool: {ad['ExitReason']}")
    return int(128 + ad["ExitSignal"] if ad["ExitBySignal"] else ad["ExitCode"])


@contextmanager
def _stream_files(pool: Pool, stdin: BinaryIO | None) -> Iterator[dict[str, object]]:
    folder = pool.home.make_output_folder()
    files: dict[str, object] = {"Out": f"{folder}/out", "Err": f"{folder}/err"}
    try:
        if stdin is not None:
            import shutil

            files["In"] = f"{folder}/in"
            with open(f"{folder}/in", "wb") as copy:
                shutil.copyfileobj(stdin, copy)
        yield files
    finally:
        for name in os.listdir(folder):
            os.unlink(f"{folder}/{name}")
        os.rmdir(folder)
