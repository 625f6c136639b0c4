"""`dag`: runs a workflow from a DAGMan file."""

import os
import sys
import time
from typing import Any

import click

from minipool.cli.completion import complete_files
from minipool.cli.display import Option, json_option, print_json, say, warn
from minipool.cli.progress import progress_bar
from minipool.cli.wait import TIMED_OUT
from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.dag.launch import CheckedDag
from minipool.dag.model import Options
from minipool.protocol.codes import Status
from minipool.wording import plural

POLL_SECONDS = 0.25
HOLD_CHECK_SECONDS = 2.0
_COUNTS = {"DAG_NodesQueued": "in the queue", "DAG_NodesFailed": "failed"}


def _throttle(flag: str, name: str, text: str) -> Option:
    return click.option(flag, name, type=click.IntRange(0), metavar="N", help=text)


@click.command()
@click.argument("file", shell_complete=complete_files)
@click.option("--wait", is_flag=True, help="Show progress, and exit 0 only if the DAG succeeds.")
@click.option("--timeout", type=click.FloatRange(0), metavar="S", help="Wait at most S seconds.")
@click.option("--dry-run", is_flag=True, help="Only check the DAG. Needs no pool.")
@click.option("--force", is_flag=True, help="Run every node, whatever rescue files say.")
@click.option("--rescue-from", type=click.IntRange(1), metavar="N", help="Use rescue file N.")
@_throttle("--maxjobs", "max_jobs", "At most N nodes in the queue.")
@_throttle("--maxidle", "max_idle", "Submit no node while N jobs are idle (default 1000).")
@_throttle("--maxpre", "max_pre", "At most N PRE scripts at once (default 20).")
@_throttle("--maxpost", "max_post", "At most N POST scripts at once (default 20).")
@click.option("--always-run-post", is_flag=True, default=None, help="Even after a failed PRE.")
@click.option(
    "--priority",
    type=click.IntRange(-(2**31), 2**31),
    default=0,
    metavar="N",
    help="Add N to each node's priority.",
)
@click.option("--batch-name", metavar="NAME", help="The name of its jobs in the queue.")
@click.option("--usedagdir", "use_dag_dir", is_flag=True, help="Start paths from FILE's folder.")
@click.option("--allow-missing", is_flag=True, help="Trust earlier nodes to write submit files.")
@json_option
def dag(
    file: str, wait: bool, timeout: float | None, dry_run: bool, as_json: bool, **choices: Any
) -> None:
    """Run the workflow in a DAGMan FILE.

    The DAG is a job in the pool, so it outlasts this command: `wait`, `hold` and `rm` take its
    id. After a failure, the same command resumes from the newest rescue file.
    """
    pool = None if dry_run else Pool.connect()
    launch = CheckedDag(pool, file, os.getcwd(), Options(**choices))
    warn(*launch.warnings)
    if launch.resumed_from:
        say(launch.resumption())
    cluster, nodes = launch.submit(pool) if pool else None, len(launch.dag.nodes)
    if as_json:
        about = {"nodes": nodes, "rescue": launch.resumed_from, "warnings": launch.warnings}
        print_json({"cluster": cluster, **about})
    elif cluster is None:
        click.echo(f"{file} is sound: {plural(nodes, 'node')}.")
    else:
        click.echo(f"DAG of {plural(nodes, 'node')} submitted to cluster {cluster}.")
    if pool and cluster and (wait or timeout is not None):
        sys.exit(_await_dag(pool, cluster, timeout))


def _await_dag(pool: Pool, cluster: int, timeout: float | None) -> int:
    began = checked = time.monotonic()
    told: set[int] = set()
    with progress_bar() as update:
        while not (progress := pool.progress(cluster, POLL_SECONDS)).done:
            now = time.monotonic()
            if timeout is not None and now - began >= timeout:
                say(f"Timed out. The DAG goes on; follow it with `minipool wait {cluster}`.")
                return TIMED_OUT
            if now - checked > HOLD_CHECK_SECONDS:
                checked, told = now, _tell_of_holds(pool, cluster, told)
            if update is not None:
                update(*_dag_progress(pool.ads(cluster)[0]))
    ad = pool.ads(cluster)[0]
    otherwise = ad.get("HoldReason" if progress.held else "RemoveReason") or f"see {ad['Err']}"
    for text in (ad.get("DAG_Failures"), ad.get("DAG_Summary") or f"The DAG stopped: {otherwise}"):
        if text:
            say(text)
    return 0 if progress.ok else 1


def _dag_progress(ad: Ad) -> tuple[int, int, str]:
    done, total = ad.get("DAG_NodesDone", 0), ad["DAG_NodesTotal"]
    notes = "".join(f", {ad[name]} {what}" for name, what in _COUNTS.items() if ad.get(name))
    return done, total, f"{done}/{total} nodes{notes}"


def _tell_of_holds(pool: Pool, cluster: int, told: set[int]) -> set[int]:
    """Warns of held nodes, for which a DAG would wait for ever."""
    held = {row["cluster"] for row in pool.totals() if row["held"]}
    constraint = f'JobStatus == {Status.HELD} && JobBatchId =?= "{cluster}.0"'
    ads = pool.query(
        held - told - {cluster}, constraint, ["ClusterId", "DAGNodeName", "HoldReason"]
    )
    for job, ad in {ad["ClusterId"]: ad for ad in ads}.items():
        fix = f"The DAG waits for `minipool release {job}` or `minipool rm {job}`."
        say(f"Node {ad.get('DAGNodeName')} is held: {ad.get('HoldReason')}\n  {fix}")
    return held
