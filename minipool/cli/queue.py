"""`q` and `history`."""

import time
from collections import Counter
from collections.abc import Callable

import click

from minipool.cli import display
from minipool.cli.completion import complete_jobs
from minipool.client.jobs import Ad, id_text, only_failed
from minipool.client.listing import SHOWN, clock, command_line, date, note, status_name
from minipool.client.pool import Pool
from minipool.wording import plural

WATCH_SECONDS = 1.0
WATCH_MARGIN_LINES = 4  # the header, a gap, the summary and the cursor
LONGEST_COMMAND = 48

ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete_jobs)
limit_option = click.option("--limit", type=click.IntRange(1), metavar="N", help="At most N jobs.")


@click.command()
@ids_argument
@display.constraint_option
@limit_option
@click.option("--watch", is_flag=True, help="Keep the list up to date until Ctrl-C.")
@display.json_option
def q(
    ids: tuple[str, ...], constraint: str | None, limit: int | None, watch: bool, as_json: bool
) -> None:
    """List the jobs in the queue, with why each one waits."""
    pool = Pool.connect()
    if watch and as_json:
        raise click.UsageError("--json prints one document, so it cannot go with --watch.")

    def fetch(most: int | None) -> list[Ad]:
        return list(pool.iterate(ids or None, constraint, SHOWN, limit=most, gangs_once=True))

    if as_json:
        display.print_json_list(pool.iterate(ids or None, constraint, limit=limit))
    elif watch:
        _watch(fetch, limit, pool)
    else:
        ads = fetch(limit)
        counts = Counter(map(status_name, ads))
        click.echo(f"{_table(ads)}\n\n{_summary(counts)}")


@click.command()
@ids_argument
@display.constraint_option
@limit_option
@click.option("--failed", is_flag=True, help="Only those that exited with an error or a signal.")
@display.json_option
def history(
    ids: tuple[str, ...], constraint: str | None, limit: int | None, failed: bool, as_json: bool
) -> None:
    """List the jobs that have left the queue, newest first."""
    constraint = only_failed(constraint) if failed else constraint
    attributes = None if as_json else SHOWN
    ads = Pool.connect().iterate(
        ids or None, constraint, attributes, limit=limit, history=True, gangs_once=not as_json
    )
    if as_json:
        display.print_json_list(ads)
    else:
        click.echo(_table(list(ads)))


def _table(ads: list[Ad], wrap: bool = True) -> str:
    screen = display.terminal_size()
    longest = min(LONGEST_COMMAND, screen.columns // 4) if screen else LONGEST_COMMAND
    rows = (
        (
            id_text(ad),
            ad["Owner"],
            date(ad["QDate"]),
            clock(ad["RemoteWallClockTime"]),
            status_name(ad),
            display.cut(command_line(ad), longest),
            note(ad),
        )
        for ad in ads
    )
    header = ("ID", "OWNER", "SUBMITTED", "RUN TIME", "STATUS", "COMMAND", "NOTE")
    return display.table(header, rows, ("SUBMITTED", "OWNER", "RUN TIME", "COMMAND"), wrap)


def _summary(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return f"{plural(counts.total(), 'job')}{': ' if parts else ''}{parts}"


def _watch(fetch: Callable[[int | None], list[Ad]], limit: int | None, pool: Pool) -> None:
    """Keeps listing: redraws a terminal, or prints to a pipe whenever the list changes."""
    shown: object = None
    click.clear()
    try:
        while True:
            screen = display.terminal_size()
            fitting = max(1, screen.lines - WATCH_MARGIN_LINES) if screen else None
            ads = fetch(min(filter(None, (limit, fitting)), default=None))
            summary = _summary(Counter(pool.census()["jobs"]))
            text = f"{_table(ads, wrap=False)}\n\nThe whole queue has {summary}\n"
            if (text, screen) != shown:
                click.echo(_redrawn(text, screen.columns) if screen else text, nl=not screen)
            shown = text, screen
            time.sleep(WATCH_SECONDS)
    except KeyboardInterrupt:
        click.echo()


def _redrawn(text: str, width: int) -> str:
    """Text that overwrites the last screenful, since clearing flickers. No line may wrap."""
    home, erase_line, erase_below = "\x1b[H", "\x1b[2K", "\x1b[J"
    wrap_off, wrap_on = "\x1b[?7l", "\x1b[?7h"
    lines = "".join(f"{erase_line}{display.cut(line, width)}\n" for line in text.splitlines())
    return f"{home}{wrap_off}{lines}{wrap_on}{erase_below}"
