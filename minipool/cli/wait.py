"""`wait`, and the waiting that `submit --wait` shares with it."""

import signal
import sys
from collections.abc import Sequence

import click

from minipool.cli.display import json_option, print_json, say
from minipool.cli.progress import connect_with_progress, job_progress
from minipool.client.jobs import JobRef, Progress, id_text
from minipool.client.listing import cell
from minipool.client.pool import Pool
from minipool.protocol.codes import Status
from minipool.wording import plural

TIMED_OUT = 124
MOST_FAILURES_SHOWN = 5
MOST_JOBS_SEARCHED = 1000  # for notes on their files, which the user log has in any case
_UNSUCCESSFUL = f"JobStatus != {Status.COMPLETED} || ExitCode =!= (JobSuccessExitCode ?: 0)"


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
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
        _explain_failures(pool, jobs, progress.total - progress.succeeded)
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


def _explain_failures(pool: Pool, jobs: Sequence[JobRef], count: int) -> None:
    shown = min(count, MOST_FAILURES_SHOWN)
    wanted = (jobs, _UNSUCCESSFUL, ["ClusterId", "ProcId", "JobSuccessExitCode"])
    ads = pool.query(*wanted, limit=shown)
    ads += pool.history(*wanted, limit=shown - len(ads))
    answers = (pool.why(id_text(ad)) for ad in ads)
    for answer in {answer["job"]: answer for answer in answers}.values():
        for reason in answer["reasons"][:1]:
            say(f"Job {answer['job']} {reason['code']}: {reason['message']}")
    if count > shown:
        say(f"... and {plural(count - shown, 'other job')}. See `minipool history`.")
