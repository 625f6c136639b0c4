"""A `run` that waits for its job, and carries its standard streams."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NoReturn

from minipool.cli.display import say, warn
from minipool.client import file_systems
from minipool.client.commands import CommandJobs
from minipool.client.jobs import Jobs, Progress
from minipool.client.pool import Pool
from minipool.client.streams.stdio import Stdio
from minipool.errors import MinipoolError
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

if TYPE_CHECKING:
    from minipool.client.portable import FolderCopy

# A job that has waited this long says why.
QUIET_SECONDS = 1.0
CHECK_SECONDS = 0.5
STOP_SECONDS = 15.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(pool: Pool, command: CommandJobs, stdin: BinaryIO | None) -> NoReturn:
    ranks = str(command.commands.get("machine_count", ""))
    source = None if "input" in command.commands else stdin.fileno() if stdin else own_input()
    hold_back_signals()  # the threads of `Stdio` keep this mask, so signals come to the main one
    with Stdio(pool, source, int(ranks) if ranks.isdecimal() else None) as stdio:
        jobs = pool.submit_cluster(partial(command.build, extra=stdio.attributes))
        with removing_on_failure(pool, [jobs]):
            code = _follow_job(pool, jobs, stdio)
            if command.copy:
                _report_on_copy(pool, jobs, command.copy, bool(code) and not stdio.is_cut_short)
    os._exit(code)  # all is written, and taking Python down in good order would add 3 ms


def own_input() -> int | None:
    """The stdin to pass to the job, if any.

    Reading a terminal would stop `run &`, and nohup leaves a /dev/null that cannot be read.
    """
    is_null = os.path.samestat(os.fstat(0), os.stat(os.devnull))
    return None if is_null or os.isatty(0) else 0


def hold_back_signals() -> None:
    """Until `removing_on_failure`: one between a commit and its answer would leave a job behind."""
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


@contextmanager
def removing_on_failure(pool: Pool, jobs: list[Jobs]) -> Iterator[None]:
    """Removes the jobs if this command fails or is stopped.

    A job that cannot be removed now is, once its node finds that nobody waits for it.
    """
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        yield
    except NoPoolError:
        first = jobs[0].cluster
        raise MinipoolError(f"Job {first}.0 did not finish: the pool was stopped.") from None
    except UnreachableError:
        raise
    except BaseException:
        with suppress(MinipoolError, TimeoutError):
            pool.remove(jobs, "minipool run was stopped")
            pool.wait(jobs, STOP_SECONDS)
        raise


def wait_explaining(pool: Pool, jobs: Jobs, is_enough: Callable[[Progress], object]) -> Progress:
    """Waits until the jobs are done, or it `is_enough`. Says once why they are slow to start."""
    explain_at = time.monotonic() + QUIET_SECONDS
    while not (progress := pool.progress(jobs, CHECK_SECONDS)).done and not is_enough(progress):
        if progress.idle and time.monotonic() > explain_at:
            explain_at = float("inf")
            for reason in pool.why(jobs)["reasons"]:
                say(f"Job {jobs.cluster}.0 waits: {reason['message']} {reason.get('fix') or ''}")
    return progress


def _follow_job(pool: Pool, jobs: Jobs, stdio: Stdio) -> int:
    warn(*jobs.warnings)
    progress = wait_explaining(pool, jobs, lambda _: stdio.check())
    if not pool.session.on_head:
        pool.fetch(jobs, only_due=True)
    stdio.finish()
    if progress.ok:
        return 128 + signal.SIGPIPE if stdio.is_cut_short else 0
    from minipool.protocol.job_ad.advice import in_flags

    [ad] = jobs.ads()
    if reason := ad.get("HoldReason") or ad.get("RemoveReason"):
        raise MinipoolError(f"Job {jobs.cluster}.0 did not finish: {in_flags(reason)}")
    code = int(128 + ad["ExitSignal"] if ad["ExitBySignal"] else ad["ExitCode"])
    if ad.get("ExitReason") and not (stdio.is_cut_short and code == 128 + signal.SIGPIPE):
        say(f"minipool: {in_flags(ad['ExitReason'])}")
    return code


def _report_on_copy(pool: Pool, jobs: Jobs, copy: "FolderCopy", failed: bool) -> None:
    ad = jobs.ads()[0]
    if note := ad.get("TransferNote"):
        say(f"note: {note}")
    if (failed or copy.outside) and (machines := file_systems.foreign_machines(pool.session, ad)):
        got = "it got a copy of this folder"
        got += f", but not {copy.outside[0]}, which is outside it" if copy.outside else ""
        say(f"note: the job ran on {', '.join(machines)}, away from this host's files: {got}.")
