"""`minipool simulate`: replay a trace, or the pool's history, under one or more policies."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from minipool.client.pool import Pool
from minipool.scheduling.planning import POLICIES
from minipool.scheduling.replay.engine import replay
from minipool.scheduling.replay.history import from_history, pool_cpus
from minipool.scheduling.replay.metrics import Metrics, measure
from minipool.scheduling.replay.swf import read_swf
from minipool.scheduling.replay.workload import Workload


@click.command()
@click.argument("trace", required=False, type=click.Path(path_type=Path))
@click.option("--history", is_flag=True, help="Replay this pool's completed jobs, not a trace.")
@click.option(
    "--cpus",
    type=click.IntRange(min=1),
    help="The machine's size. [default: from the trace's header, or the pool's]",
)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice(list(POLICIES), case_sensitive=False),
    help="Repeat it to compare policies. [default: default]",
)
@click.option("--compare", is_flag=True, help="Compare all the policies.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in seconds.")
@click.option(
    "--plot",
    "picture",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the schedule to a .png, .svg or .pdf file.",
)
def simulate(
    trace: Path | None,
    history: bool,
    cpus: int | None,
    policies: tuple[str, ...],
    compare: bool,
    as_json: bool,
    picture: Path | None,
) -> None:
    """Replay a workload through the scheduler.

    TRACE is in the Standard Workload Format (.swf or .swf.gz).
    """
    if history == (trace is not None):
        raise click.UsageError("give either a trace file or --history")
    if picture:
        from minipool.scheduling.replay import plot

        plot.check_target(picture)
    workload = read_swf(trace, cpus) if trace else _pool_workload(cpus)
    if workload.skipped:
        click.echo(
            f"Skipped {workload.skipped:,} of {workload.skipped + len(workload.jobs):,} jobs:"
            f" they did not run, or do not fit on {workload.cpus:,} CPUs.",
            err=True,
        )
    names = dict.fromkeys([*policies, *(POLICIES if compare else ())] or ["default"])
    schedules = {name: _replay(workload, name) for name in names}
    results = {name: measure(workload, starts) for name, starts in schedules.items()}
    click.echo(_document(results) if as_json else _table(workload, results))
    if picture:
        plot.plot(workload, schedules, picture)


def _pool_workload(cpus: int | None) -> Workload:
    pool = Pool.connect()
    return from_history(pool.history(), cpus or pool_cpus(pool.status()))


def _replay(workload: Workload, name: str) -> list[float]:
    if not sys.stderr.isatty():
        return replay(workload, POLICIES[name])
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Replaying under {name}", total=len(workload.jobs))
        return replay(workload, POLICIES[name], lambda ended: bar.update(task, completed=ended))


def _document(results: dict[str, Metrics]) -> str:
    """One policy's figures, or an object of them by policy name."""
    figures = {name: asdict(metrics) for name, metrics in results.items()}
    return json.dumps(figures if len(figures) > 1 else figures.popitem()[1], indent=2)


def _table(workload: Workload, results: dict[str, Metrics]) -> str:
    row = "{:<8} {:>10} {:>13} {:>22} {:>12}".format
    lines = [
        f"{len(workload.jobs):,} jobs on {workload.cpus:,} CPUs",
        row("Policy", "Mean wait", "Longest wait", "Mean bounded slowdown", "Utilization"),
    ]
    for name, metrics in results.items():
        waits = _duration(metrics.mean_wait), _duration(metrics.max_wait)
        slowdown = f"{metrics.mean_bounded_slowdown:,.1f}"
        lines.append(row(name, *waits, slowdown, f"{metrics.utilization:.1%}"))
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.1f} s"
