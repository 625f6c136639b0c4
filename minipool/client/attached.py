"""A command such as `run` that waits for its job, and carries its standard streams."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from minipool.client import file_systems
from minipool.client.jobs import Jobs, Progress
from minipool.client.pool import Pool
from minipool.client.streams.stdio import TERMINAL_EVICTED, Stdio
from minipool.errors import MinipoolError
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

if TYPE_CHECKING:
    from minipool.client.portable import FolderCopy
    from minipool.languages.submit.cluster import Cluster, PlainAd

Say = Callable[[str], None]  # tells the user a line

# A job that has waited this long says why.
QUIET_SECONDS = 1.0
CHECK_SECONDS = 0.5
STOP_SECONDS = 15.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(
    pool: Pool,
    build: "Callable[[int, PlainAd], Cluster]",
    say: Say,
    stdin: int | None,
    ranks: int | None = None,
    pty: bool = False,
    copy: "FolderCopy | None" = None,
) -> NoReturn:
    """Exits with the job's code. `build` takes the cluster's number, and attributes to add."""

    def attached(number: int) -> "Cluster":
        cluster = build(number, stdio.attributes)
        if pty:
            cluster.ad.setdefault("KillSig", "SIGHUP")  # a shell with a terminal ignores SIGTERM
        return cluster

    hold_back_signals()  # the threads of `Stdio` keep this mask, so signals come to the main one
    with Stdio(pool, stdin, ranks, pty) as stdio:
        jobs = pool.submit_cluster(attached)
        with removing_on_failure(pool, [jobs]):
            code = _follow_job(pool, jobs, stdio, pty, say)
            if copy:
                _report_on_copy(pool, jobs, copy, bool(code) and not stdio.is_cut_short, say)
    os._exit(code)  # all is written, and taking Python down in good order would add 3 ms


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


def wait_explaining(
    pool: Pool, jobs: Jobs, say: Say, is_enough: Callable[[Progress], object]
) -> Progress:
    """Waits until the jobs are done, or it `is_enough`. Says once why they are slow to start."""
    explain_at = time.monotonic() + QUIET_SECONDS
    while not (progress := pool.progress(jobs, CHECK_SECONDS)).done and not is_enough(progress):
        if progress.idle and time.monotonic() > explain_at:
            explain_at = float("inf")
            for reason in pool.why(jobs)["reasons"]:
                say(f"Job {jobs.cluster}.0 waits: {reason['message']} {reason.get('fix') or ''}")
    return progress


def _follow_job(pool: Pool, jobs: Jobs, stdio: Stdio, pty: bool, say: Say) -> int:
    for warning in jobs.warnings:
        say(f"warning: {warning}")
    had_started = False

    def check(progress: Progress) -> None:
        nonlocal had_started
        if pty and had_started and progress.idle:  # in raw mode, no key could end the wait
            raise MinipoolError(TERMINAL_EVICTED)
        had_started = stdio.has_started
        stdio.check()

    progress = wait_explaining(pool, jobs, say, check)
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


def _report_on_copy(pool: Pool, jobs: Jobs, copy: "FolderCopy", failed: bool, say: Say) -> None:
    ad = jobs.ads()[0]
    if note := ad.get("TransferNote"):
        say(f"note: {note}")
    if (failed or copy.outside) and (machines := file_systems.foreign_machines(pool.session, ad)):
        got = "it got a copy of this folder"
        got += f", but not {copy.outside[0]}, which is outside it" if copy.outside else ""
        say(f"note: the job ran on {', '.join(machines)}, away from this host's files: {got}.")
