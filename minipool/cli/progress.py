"""Progress bars on stderr, drawn only on a terminal and only for work that takes a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from minipool.client.jobs import Progress

QUIET_SECONDS = 0.3

# Takes how much is done, the total, and a note to show beside them.
Update = Callable[[int, int, str], None]


@contextmanager
def progress_bar() -> Iterator[Update | None]:
    if not sys.stderr.isatty():
        yield None
        return
    began = time.monotonic()
    draw: Update | None = None
    with ExitStack() as stack:

        def update(done: int, total: int, note: str) -> None:
            nonlocal draw
            if draw is None and time.monotonic() - began > QUIET_SECONDS:
                draw = _start_drawing(stack)
            if draw is not None:
                draw(done, total, note)

        yield update


@contextmanager
def job_progress() -> Iterator[Callable[[Progress], None] | None]:
    with progress_bar() as update:

        def show(progress: Progress) -> None:
            counts = progress._asdict()
            kinds = ("running", "idle", "suspended", "held", "failed", "removed")
            note = ", ".join(f"{counts[kind]} {kind}" for kind in kinds if counts[kind])
            ended = progress.succeeded + progress.failed + progress.removed
            if update is not None:
                update(ended, progress.total, f"{ended}/{progress.total}  {note}")

        yield show if update else None


def _start_drawing(stack: ExitStack) -> Update:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.BarColumn(),
        rich.TimeElapsedColumn(),
        rich.TextColumn("{task.description}", markup=False),
    )
    bar = stack.enter_context(rich.Progress(*columns, console=Console(stderr=True), transient=True))
    task = bar.add_task("")
    return lambda done, total, note: bar.update(task, completed=done, total=total, description=note)
