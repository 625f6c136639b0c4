"""Progress bars on stderr, drawn only on a terminal and only for work that takes a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from minipool.client.jobs import Progress
from minipool.client.pool import Pool
from minipool.wording import duration

QUIET_SECONDS = 0.3
EXPLAIN_SECONDS = 1.0
RIGHT_MARGIN = 3  # an echoed ^C must not wrap, or the bar would be left behind

# Takes how much is done, the total if it is known, and a note: its first line goes beside the
# bar, the rest below.
Update = Callable[[int, int | None, str], None]


@contextmanager
def progress_bar() -> Iterator[Update | None]:
    if not sys.stderr.isatty():
        yield None
        return
    began = time.monotonic()
    draw: Update | None = None
    with ExitStack() as stack:

        def update(done: int, total: int | None, note: str) -> None:
            nonlocal draw
            if draw is None and time.monotonic() - began > QUIET_SECONDS:
                draw = _start_drawing(stack)
            if draw is not None:
                draw(done, total, note)

        yield update


@contextmanager
def job_progress(explain: Callable[[], str]) -> Iterator[Callable[[Progress], None] | None]:
    """A bar of finished jobs. While jobs wait and none runs, `explain` says why under it."""
    reason, asked = "", time.monotonic()
    with ExitStack() as drawing:
        update = drawing.enter_context(progress_bar())

        def show(progress: Progress) -> None:
            nonlocal reason, asked
            if progress.running or not progress.idle:
                reason, asked = "", time.monotonic()
            elif time.monotonic() - asked > EXPLAIN_SECONDS:
                reason, asked = explain(), time.monotonic()
            counts = progress._asdict()
            kinds = ("running", "idle", "suspended", "held", "failed", "removed")
            note = ", ".join(f"{counts[kind]} {kind}" for kind in kinds if counts[kind])
            ended = progress.succeeded + progress.failed + progress.removed
            if update is not None:
                update(ended, progress.total, f"{ended}/{progress.total}  {note}\n{reason}")
            if progress.done:  # a transfer's bar may follow
                drawing.close()

        yield show if update else None


@contextmanager
def transfer_progress(verb: str) -> Iterator[Callable[[int], None] | None]:
    """A bar for the files that a user on another host sends to the head, or fetches."""
    with progress_bar() as update:
        yield update and (lambda moved: update(moved, None, f"{moved / 2**20:,.1f} MB {verb}"))


def connect_with_progress() -> Pool:
    pool = Pool.connect()
    pool.session.watch_transfer = transfer_progress
    return pool


def _start_drawing(stack: ExitStack) -> Update:
    from rich.console import Console, Group
    from rich.constrain import Constrain
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    console, began = Console(stderr=True), time.monotonic() - QUIET_SECONDS
    live = stack.enter_context(Live(console=console, transient=True, refresh_per_second=8))
    console.show_cursor()  # or a kill or Ctrl-Z would leave it hidden

    def draw(done: int, total: int | None, note: str) -> None:
        beside, _, below = note.partition("\n")
        words = Text(f"{beside}  ({duration(time.monotonic() - began)})")
        line = Table.grid(Column(), Column(no_wrap=True), padding=(0, 1))
        line.add_row(ProgressBar(total, done, width=min(40, console.width // 3)), words)
        parts = Group(line, Text(below, "dim")) if below else line
        live.update(Constrain(parts, console.width - RIGHT_MARGIN))

    return draw
