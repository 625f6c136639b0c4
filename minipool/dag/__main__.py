"""The program of a DAG's job: `python -m minipool.dag FILE OPTIONS [RUN]`."""

import os
import signal
import sys
from queue import SimpleQueue
from typing import TextIO

import msgspec

from minipool.client import editing  # noqa: F401  (`Pool.edit` would load it late)
from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.dag import rescue
from minipool.dag.engine import Engine, Inbox, until_reachable, write_line
from minipool.dag.journal import JOURNAL_FORMAT, DagJournal, RunPlan
from minipool.dag.launch import refuse_second_run, run_name
from minipool.dag.model import Options
from minipool.dag.reader import read_dag
from minipool.errors import MinipoolError


def main(path: str, options_text: str, run: str = "") -> int:
    inbox: Inbox = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: inbox.put(number))
    options = msgspec.json.decode(options_text, type=Options)
    pool, job = Pool.connect(), os.environ["MINIPOOL_JOB"]
    [own] = until_reachable(lambda: pool.query(job))
    try:
        with open(f"{path}.dagman.out", "a", 1, "utf-8", "backslashreplace") as log:
            return _run(pool, own, path, options, run or run_name(pool, own), inbox, log)
    except (MinipoolError, OSError) as error:
        # A full disk, say. Nothing is lost by waiting until somebody has put it right.
        reason = f"The DAG cannot go on: {error}"[:4000]
        until_reachable(lambda: pool.hold(job, reason))
        return _exit_by_signal()


def _run(
    pool: Pool, own: Ad, path: str, options: Options, run: str, inbox: Inbox, log: TextIO
) -> int:
    journal = DagJournal(path)
    if journal.is_empty or journal.plan.run != run:
        until_reachable(lambda: refuse_second_run(pool, path, before=own["ClusterId"]))
        journal.begin(_plan(path, own["Iwd"], options, run))
        write_line(log, f"Running {len(journal.plan.dag.nodes)} nodes as job {own['ClusterId']}.")
    else:
        write_line(log, f"Carrying on as job {own['ClusterId']}.")
    os.environ.update(journal.plan.dag.environment)
    code = Engine(pool, own, journal, options, inbox, log).run()
    if code is None:
        return _exit_by_signal()
    write_line(log, f"EXITING WITH STATUS {code}")
    return code


def _plan(path: str, cwd: str, options: Options, run: str) -> RunPlan:
    dag = read_dag(path, cwd, options)
    rescue.resume(dag, path, options)
    if options.force or options.rescue_from is not None:
        rescue.rename_old(path, above=options.rescue_from or 0)
    return RunPlan(JOURNAL_FORMAT, run, dag, rescue.next_number(path))


def _exit_by_signal() -> int:
    """Ends this process so that its job stays in the queue, whoever asked it to stop."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
