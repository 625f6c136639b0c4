"""`usage`: what jobs have used, beside what they asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import json_option, print_json, table
from minipool.client.pool import Pool
from minipool.client.usage import advice, figure, node_note
from minipool.wording import duration

if TYPE_CHECKING:
    from minipool.protocol.replies import RunningNode, UsageReport, UsageRow
    from minipool.protocol.requests import Grouping


@click.command()
@click.argument("job", metavar="[ID]", required=False, shell_complete=complete_jobs)
@click.option("--since", metavar="TIME", help="Only this period: 2h, 7d, or from 2026-03-01 on.")
@click.option("--by", type=click.Choice(["user", "cluster", "machine"]), help="Sum it up this way.")
@json_option
def usage(job: str | None, since: str | None, by: "Grouping | None", as_json: bool) -> None:
    """Show what jobs use, beside what they asked for.

    By itself it shows your running jobs. With an ID, it sums up that job or cluster, and names the
    request that would have sufficed. Each pair is used/requested.
    """
    report = Pool.connect().usage(job, since=since, by=by)
    if as_json:
        print_json(report)
    elif parts := list(filter(None, _parts(report, job))):
        click.echo("\n\n".join(parts))
    elif job or since or by:
        click.echo(
            f"{f'Nothing of {job}' if job else 'Nothing'} has run{' since then' * bool(since)}."
        )
    else:
        click.echo(
            "None of your jobs is running. For those that have ended: minipool usage --since 1d"
        )


def _parts(report: "UsageReport", job: str | None) -> list[str]:
    rows, by = report["rows"], report["by"]
    return [
        _layout([_running_cells(row) for row in report["running"]]),
        _layout([_total_cells(row, by, shows_enough=job is None) for row in rows]),
        *(map(advice, rows) if job else ()),
    ]


def _running_cells(row: "RunningNode") -> dict[str, Any]:
    return {
        "ID": row["job"],
        "OWNER": row["owner"],
        "NODE": row["node"],
        "MACHINE": row["machine"],
        "RUN TIME": duration(row["seconds"]),
        "CPUS NOW": figure(row["cpus_now"]),
        "CPUS": f"{figure(row['cpus'])}/{row['requested_cpus']:g}",
        "MB NOW": figure(row["memory_now_mb"], 0),
        **_memory_and_gpus(row),
        "NOTE": node_note(row) or None,
    }


def _total_cells(row: "UsageRow", by: str, shows_enough: bool) -> dict[str, Any]:
    cells = {"ID" if by == "cluster" else by.upper(): row["name"], "JOBS": row["jobs"]}
    cells |= {
        "SLOT TIME": duration(row["seconds"]),
        "CPU HOURS": _hours(row["cpu_seconds"], row["requested_cpu_seconds"]),
        "CPUS": f"{figure(row['cpus'])}/{row['requested_cpus']:g}",
        **_memory_and_gpus(row),
        "GPU HOURS": _hours(row["gpu_seconds"], row["requested_gpu_seconds"]),
        "ENOUGH": None,
    }
    if shows_enough and (enough := row["sufficient"]):
        cells["ENOUGH"] = f"--cpus {enough['request_cpus']} --memory {enough['request_memory']}M"
    elif shows_enough and row["stopped_at_limit"]:
        cells["ENOUGH"] = f"unknown: {row['stopped_at_limit']} stopped at a limit"
    return cells


def _memory_and_gpus(row: "UsageRow | RunningNode") -> dict[str, Any]:
    gpus = row["requested_gpus"]
    return {
        "PEAK MB": f"{figure(row['memory_mb'], 0)}/{figure(row['requested_memory_mb'], 0)}",
        "GPUS": f"{figure(row['gpus'])}/{gpus:g}" if gpus else None,
        "GPU MB": row["gpu_memory_mb"],
    }


def _hours(used: float | None, requested: float) -> str | None:
    digits = 4 if requested < 360 else 2
    pair = (figure(seconds and seconds / 3600, digits) for seconds in (used, requested))
    return "/".join(pair) if used or requested else None


def _layout(rows: Sequence[Mapping[str, Any]]) -> str:
    """A table without the columns that are empty."""
    if not rows:
        return ""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return table(names, ([row[name] for name in names] for row in rows))
