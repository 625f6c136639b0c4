"""`wait`, and the waiting that `submit --wait` shares with it."""

import signal
import sys
from collections.abc import Sequence
from itertools import islice

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import json_option, print_json, say
from minipool.cli.progress import connect_with_progress, job_progress
from minipool.client.jobs import JobRef, Progress, id_text, job_id
from minipool.client.listing import cell
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.wording import plural

TIMED_OUT = 124
MOST_FAILURES_SHOWN = 5
MOST_COMMANDS_SHOWN = 10  # of those that failed alike
LONGEST_LINE = 300
MOST_JOBS_SEARCHED = 1000  # for notes on their files, which the user log has in any case


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=complete_jobs)
@click.option("--timeout", type=click.FloatRange(0), metavar="S", help="Give up after S seconds.")
@json_option
def wait(ids: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait until jobs have ended.

    Exits 0 if all of them exited 0; 1 if one failed, was removed or is held; 124 on time-out.
    """
    code, progress = await_jobs(connect_with_progress(), ids, timeout)
    if as_json:
        print_json(progress._asdict())
    sys.exit(code)


def await_jobs(pool: Pool, jobs: Sequence[JobRef], timeout: float | None) -> tuple[int, Progress]:
    try:
        with job_progress(lambda: _why_idle(pool, jobs)) as show:
            progress = pool.wait(jobs, timeout, show)
    except TimeoutError as error:
        say(f"Timed out: {error}. `minipool why` explains a job that waits.")
        return TIMED_OUT, pool.progress(jobs)
    except KeyboardInterrupt:
        say("\nStopped waiting. The jobs go on; `minipool rm` removes them.")
        # Dying of the signal tells a shell's loop to stop, and cannot pass for a failed job.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    if progress.total <= MOST_JOBS_SEARCHED:
        _tell_of_files(pool, jobs)
    if progress.ok and sys.stderr.isatty():
        say(f"{plural(progress.total, 'job')} succeeded.")
    if not progress.ok:
        _explain_failures(pool, jobs, progress)
    return 0 if progress.ok else 1, progress


def _why_idle(pool: Pool, jobs: Sequence[JobRef]) -> str:
    ads, _ = pool.page(jobs, None, ["ClusterId", "ProcId", "WaitReason"], size=1, stage="idle")
    if not ads or "WaitReason" not in ads[0]:
        return ""
    return f"Job {id_text(ads[0])} waits: {cell(ads[0]['WaitReason'])}"


def _tell_of_files(pool: Pool, jobs: Sequence[JobRef]) -> None:
    wanted = ("TransferNote =!= undefined", ["ClusterId", "ProcId", "TransferNote"])
    for ad in pool.history(jobs, *wanted, limit=MOST_FAILURES_SHOWN):
        say(f"note: job {id_text(ad)}: {ad['TransferNote']}")


def _explain_failures(pool: Pool, jobs: Sequence[JobRef], progress: Progress) -> None:
    untold = progress.total - progress.succeeded
    for failure in pool.failures(jobs)[:MOST_FAILURES_SHOWN]:
        first, count = next(iter(failure.commands)), len(failure.commands)
        untold -= count
        who = f"Job {first}" + (f" and {plural(count - 1, 'other')}" if count > 1 else "")
        try:
            why = pool.why(first)["reasons"][0]["message"]
        except (MinipoolError, IndexError):  # it is another user's, or has just been released
            why = f"see `minipool why {first}`"
        say(f"{who} {failure.status}: {why}")
        for job, command in islice(failure.commands.items(), MOST_COMMANDS_SHOWN):
            say(f"  {job}  {_shortened(cell(command))}")
        if count > MOST_COMMANDS_SHOWN:
            say(f"  ... and {count - MOST_COMMANDS_SHOWN} more")
        if failure.stderr and failure.stderr[-1].strip() not in why:
            say(f"  The end of {first}'s stderr:")
            say("\n".join(f"    {_shortened(line)}" for line in failure.stderr))
    if untold > 0:
        say(f"... and {plural(untold, 'other job')}. See `minipool history`.")
    if progress.failed and len(jobs) == 1 and progress.total > 1:
        say(f"To run the failed jobs again: minipool rerun {job_id(jobs[0])} --failed")


def _shortened(line: str) -> str:
    """It keeps both ends, since a sweep's commands mostly differ in their last word."""
    half = LONGEST_LINE // 2
    return line if len(line) <= LONGEST_LINE else f"{line[:half]} ... {line[-half:]}"
