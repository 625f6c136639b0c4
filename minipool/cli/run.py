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
from minipool.cli.run_folder import folder_copy, report_on_copy
from minipool.client import file_systems
from minipool.client.jobs import Jobs, Progress
from minipool.client.pool import Pool
from minipool.client.streams.stdio import Stdio
from minipool.errors import MinipoolError
from minipool.languages.submit.command import command_cluster
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

# A job that has waited this long says why.
QUIET_SECONDS = 1.0
CHECK_SECONDS = 0.5
STOP_SECONDS = 15.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "ranks", type=click.IntRange(1), metavar="RANKS", help="Run it as an MPI job.")
@click.option("--cpus", type=click.IntRange(1), metavar="C", help="CPUs, for each rank.")
@click.option("--memory", type=click.IntRange(1), metavar="MB", help="Memory, for each rank.")
@click.option(
    "--input", "stdin", type=click.File("rb"), help="Its standard input; - also for a terminal."
)
@click.option(
    "--send",
    multiple=True,
    metavar="PATH",
    help="Copy only these parts of the folder to another host, whatever their size.",
)
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these out of that copy.")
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

    It gets piped or redirected input, its output is streamed, and its exit code becomes this
    command's. Ctrl-C removes the job.
    A node without this host's files gets a copy of the folder, and sends its changes back.
    """
    _fill_closed_streams()
    pool = Pool.connect()
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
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
    extra = copy.attributes() if copy else {"ShouldTransferFiles": "NO"}
    # A signal between the commit and its answer would leave the job in the queue. The threads of
    # `Stdio` keep this mask, so that signals come to the main one.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    with Stdio(pool, stdin.fileno() if stdin else _own_input(), ranks) as stdio:
        jobs = pool.submit_cluster(partial(build, extra=extra | stdio.attributes))
        with _removing_on_failure(pool, jobs):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            code = _follow_job(pool, jobs, stdio)
            if copy:
                report_on_copy(pool, jobs, copy, failed=bool(code) and not stdio.is_cut_short)
    os._exit(code)  # all is written, and taking Python down in good order would add 3 ms


def _fill_closed_streams() -> None:
    """Opens any closed standard stream, or a socket would get its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _own_input() -> int | None:
    """The stdin to pass to the job, if any.

    Reading a terminal would stop `run &`, and nohup leaves a /dev/null that cannot be read.
    """
    is_null = os.path.samestat(os.fstat(0), os.stat(os.devnull))
    return None if is_null or os.isatty(0) else 0


@contextmanager
def _removing_on_failure(pool: Pool, jobs: Jobs) -> Iterator[None]:
    """Removes the job if this command fails.

    A job that cannot be removed now is, once its node finds that nobody waits for it.
    """
    try:
        yield
    except NoPoolError:
        raise MinipoolError(f"Job {jobs.cluster}.0 did not finish: the pool was stopped.") from None
    except UnreachableError:
        raise
    except BaseException:
        with suppress(MinipoolError, TimeoutError):
            pool.remove(jobs, "minipool run was stopped")
            jobs.wait(STOP_SECONDS)
        raise


def _follow_job(pool: Pool, jobs: Jobs, stdio: Stdio) -> int:
    warn(*jobs.warnings)
    progress = _wait(pool, jobs, stdio)
    if not pool.session.on_head:
        pool.fetch(jobs, only_due=True)
    stdio.finish()
    if progress.ok:
        return 128 + signal.SIGPIPE if stdio.is_cut_short else 0
    [ad] = jobs.ads()
    if reason := ad.get("HoldReason") or ad.get("RemoveReason"):
        raise MinipoolError(f"Job {jobs.cluster}.0 did not finish: {reason}")
    code = int(128 + ad["ExitSignal"] if ad["ExitBySignal"] else ad["ExitCode"])
    if ad.get("ExitReason") and not (stdio.is_cut_short and code == 128 + signal.SIGPIPE):
        say(f"minipool: {ad['ExitReason']}")
    return code


def _wait(pool: Pool, jobs: Jobs, stdio: Stdio) -> Progress:
    explain_at = time.monotonic() + QUIET_SECONDS
    while not (progress := pool.progress(jobs, CHECK_SECONDS)).done:
        stdio.check()
        if progress.idle and time.monotonic() > explain_at:
            explain_at = float("inf")
            for reason in pool.why(jobs)["reasons"]:
                say(f"Job {jobs.cluster}.0 waits: {reason['message']} {reason.get('fix') or ''}")
    return progress
