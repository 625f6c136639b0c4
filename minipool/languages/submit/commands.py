"""The expanded text of every command for every job, and where each was written."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from minipool.errors import SubmitError
from minipool.languages.macros import Origin, Template
from minipool.languages.macros.origin import located
from minipool.languages.macros.template import Columns
from minipool.languages.submit.columns import Column, RowError, Values, collapsed, each
from minipool.languages.submit.notes import Warnings
from minipool.languages.submit.queueing import QueueStatement

PROC, STEP, ROW = "live/0", "live/1", "live/2"
"""The per-job numbers, under names that no file would use or misspell."""


class Setting(NamedTuple):
    """A command as it stands at a queue statement, under the name that the user wrote."""

    name: str
    value: str | Template
    origin: Origin | None


class Block(NamedTuple):
    """The jobs of one queue statement, from job number `first` on."""

    first: int
    queue: QueueStatement
    settings: dict[str, Setting]

    def variables(self) -> Columns:
        queue = self.queue
        procs = range(self.first, self.first + queue.jobs)
        rows = queue.per_job(queue.rows)
        steps = (
            range(queue.steps) if len(queue.rows) == 1 else [*range(queue.steps)] * len(queue.rows)
        )
        numbers = {PROC: procs, STEP: steps, ROW: rows}
        return numbers | {name: queue.per_job(field) for name, field in queue.fields.items()}


class Commands:
    """Each job's text of every command: stripped, and empty for a job that does not set it."""

    def __init__(self, blocks: Sequence[Block], notes: Warnings) -> None:
        self.count = blocks[-1].first + blocks[-1].queue.jobs
        self.notes = notes
        self._blocks = blocks
        self._firsts = [block.first for block in blocks]
        self._texts = _texts(blocks)

    def __contains__(self, command: str) -> bool:
        """Whether any job gives the command a value."""
        return bool(self._texts.get(command))

    def __iter__(self) -> Iterator[str]:
        """Every command that is written, with a value or not."""
        return iter(self._texts)

    def text(self, command: str) -> Values:
        return self._texts.get(command, "")

    def convert(self, command: str, convert: Callable[[str], Any]) -> Values:
        """The command's converted value, None for a job that does not set it."""
        text = self._texts.get(command)
        return self.each(command, lambda t: convert(t) if t else None, text) if text else None

    def each(self, command: str, function: Callable[..., Any], *arguments: Values) -> Values:
        """Call `function` for each job, and report any mistake at the line of `command`."""
        try:
            return each(function, *arguments)
        except RowError as error:
            raise self.error(command, error.cause, error.proc) from None

    def setting(self, command: str, proc: int | None = None) -> Setting:
        """Where and how a command was written: for job `proc`, or else for the first with it."""
        own = [] if proc is None else [self._blocks[bisect_right(self._firsts, proc) - 1]]
        for blocks in (own, self._blocks):
            for block in blocks:
                if command in block.settings:
                    return block.settings[command]
        return Setting(command, "", None)

    def by_block(self, function: Callable[[dict[str, Setting]], Any]) -> Values:
        """A value for each job, worked out from the settings of its queue statement."""
        results = [function(block.settings) for block in self._blocks]
        if results.count(results[0]) == len(results):
            return results[0]
        column = Column()
        for block, result in zip(self._blocks, results, strict=True):
            column += [result] * block.queue.jobs
        return column

    def error(self, command: str, cause: str, proc: int | None = None) -> SubmitError:
        return SubmitError(located(*self._message(command, cause, proc)))

    def warn(self, command: str, cause: str, proc: int | None = None) -> None:
        self.notes.warn(*self._message(command, cause, proc))

    def refuse(self, command: str, cause: str, proc: int | None = None) -> None:
        self.notes.refuse(*self._message(command, cause, proc))

    def _message(self, command: str, cause: str, proc: int | None) -> tuple[str, Origin | None]:
        name, _, origin = self.setting(command, proc)
        job = "" if proc is None else f" of job {proc}"
        return f"{name}{job}: {cause}", origin


def _texts(blocks: Sequence[Block]) -> dict[str, Values]:
    rendered = [_rendered(block) for block in blocks]
    if len(blocks) == 1:
        return rendered[0]
    texts: dict[str, Values] = {}
    for command in {command: None for own in rendered for command in own}:
        pieces = [own.get(command, "") for own in rendered]
        if type(pieces[0]) is str and pieces.count(pieces[0]) == len(pieces):
            texts[command] = pieces[0]
            continue
        column = texts[command] = Column()
        for block, piece in zip(blocks, pieces, strict=True):
            column += piece if type(piece) is Column else [piece] * block.queue.jobs
    return texts


def _rendered(block: Block) -> dict[str, Values]:
    texts: dict[str, Values] = {}
    variables = None
    for command, (_, value, _) in block.settings.items():
        if isinstance(value, str):
            texts[command] = value
        else:
            variables = variables or block.variables()
            column = value.render_column(variables, block.queue.jobs)
            texts[command] = collapsed(Column(map(str.strip, column)))
    return texts
