"""`q` and `history`."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from minipool.cli.display import (
    clock,
    constraint_option,
    date,
    json_option,
    print_json_list,
    table,
)
from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.protocol.codes import NODE_PLACEHOLDER, STATUS_NAMES, Status
from minipool.wording import exit_phrase, plural

WATCH_SECONDS = 1.0
LONGEST_COMMAND = 48
SHOWN = [
    *("ClusterId", "ProcId", "Owner", "QDate", "RemoteWallClockTime", "JobStatus", "JobBatchName"),
    *("Cmd", "Args", "Arguments", "WaitReason", "ExpectedStartDate", "HoldReason", "RemoveReason"),
    *("RemoteHost", "RemoteHosts", "ExitCode", "ExitSignal", "ExitReason"),
]

ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")
limit_option = click.option("--limit", type=click.IntRange(1), metavar="N", help="At most N jobs.")


@click.command()
@ids_argument
@constraint_option
@limit_option
@click.option("--watch", is_flag=True, help="Keep the list up to date until Ctrl-C.")
@json_option
def q(
    ids: tuple[str, ...], constraint: str | None, limit: int | None, watch: bool, as_json: bool
) -> None:
    """List the jobs in the queue, with why each one waits."""
    pool = Pool.connect()
    if watch and as_json:
        raise click.UsageError("--json prints one document, so it cannot go with --watch.")
    if as_json:
        print_json_list(pool.iterate(ids or None, constraint, limit=limit))
    elif watch:
        _watch(lambda rows: pool.query(ids or None, constraint, SHOWN, limit=limit or rows), pool)
    else:
        ads = pool.query(ids or None, constraint, SHOWN, limit=limit)
        click.echo(
            f"{_table(ads)}\n\n{_summary(Counter(STATUS_NAMES[ad['JobStatus']] for ad in ads))}"
        )


@click.command()
@ids_argument
@constraint_option
@limit_option
@json_option
def history(ids: tuple[str, ...], constraint: str | None, limit: int | None, as_json: bool) -> None:
    """List the jobs that have left the queue, newest first."""
    attributes = None if as_json else SHOWN
    ads = Pool.connect().iterate(ids or None, constraint, attributes, limit=limit, history=True)
    if as_json:
        print_json_list(ads)
    else:
        click.echo(_table(list(ads)))


def _table(ads: list[Ad]) -> str:
    rows = (
        (
            f"{ad['ClusterId']}.{ad['ProcId']}",
            ad["Owner"],
            date(ad["QDate"]),
            clock(ad["RemoteWallClockTime"]),
            STATUS_NAMES[ad["JobStatus"]],
            _command(ad),
            _note(ad),
        )
        for ad in ads
    )
    return table(("ID", "OWNER", "SUBMITTED", "RUN TIME", "STATUS", "COMMAND", "NOTE"), rows)


def _command(ad: Ad) -> str:
    words = (
        f"{str(ad.get('Cmd', '')).rpartition('/')[2]} {ad.get('Arguments') or ad.get('Args') or ''}"
    ).replace(NODE_PLACEHOLDER, "$(Node)")
    text = f"[{ad['JobBatchName']}] {words}" if ad.get("JobBatchName") else words
    return text.strip() if len(text) <= LONGEST_COMMAND else f"{text[: LONGEST_COMMAND - 3]}..."


def _note(ad: Ad) -> Any:
    status = ad["JobStatus"]
    if status == Status.COMPLETED:
        known = ad.get("ExitCode") is not None or ad.get("ExitSignal") is not None
        return (
            ad.get("ExitReason")
            or (known and exit_phrase(ad.get("ExitCode"), ad.get("ExitSignal")))
            or ""
        )
    if status in (Status.HELD, Status.REMOVED):
        return ad.get("HoldReason" if status == Status.HELD else "RemoveReason")
    if expected := ad.get("ExpectedStartDate"):
        return f"{ad['WaitReason']}; expected start {date(expected)}"
    return ad.get("WaitReason") or ad.get("RemoteHosts") or ad.get("RemoteHost")


def _summary(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return f"{plural(counts.total(), 'job')}{': ' if parts else ''}{parts}"


def _watch(fetch: Callable[[int | None], list[Ad]], pool: Pool) -> None:
    """On a terminal it redraws one screenful; in a pipe it prints the list whenever it changes."""
    import shutil

    terminal, shown = sys.stdout.isatty(), ""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            width, height = shutil.get_terminal_size()
            counts: Counter[str] = Counter()
            for cluster in pool.totals():
                counts.update(
                    {kind: cluster[kind] for kind in ("running", "idle", "suspended", "held")}
                )
            lines = _table(fetch(max(1, height - 4) if terminal else None)).splitlines()
            text = "\n".join(line[:width] if terminal else line for line in lines)
            text += f"\n\nThe whole queue has {_summary(counts)}"
            if text != shown:
                click.clear()
                click.echo(shown := text)
            time.sleep(WATCH_SECONDS)
