"""Adds up how large a submit will be, before any of it is expanded."""

from minipool.errors import SubmitError
from minipool.languages.macros import Template
from minipool.languages.submit.commands import Block, Setting
from minipool.languages.submit.limits import (
    MAX_EXPANDED_CHARACTERS,
    MAX_QUEUE_STATEMENTS,
    check_job_count,
)

# What a column's entry and a queue statement's copy of a command cost beyond their text.
_ENTRY_BYTES = 8
_SETTING_BYTES = 200


class SubmitSize:
    """The jobs and text of the queue statements so far, held against the limits."""

    def __init__(self) -> None:
        self.jobs = 0
        self._statements = 0
        self._characters = 0
        self._previous: dict[str, Setting] = {}
        self._changing: set[str] = set()

    def add(self, block: Block) -> None:
        """Count one queue statement, and refuse it if the submit then passes a limit."""
        self.jobs += block.queue.jobs
        check_job_count(self.jobs)
        self._statements += 1
        if self._statements > MAX_QUEUE_STATEMENTS:
            raise SubmitError(
                f"more than {MAX_QUEUE_STATEMENTS:,} queue statements; "
                "put what differs in a file, and write `queue x from FILE`"
            )
        for command, setting in block.settings.items():
            self._characters += _SETTING_BYTES
            if isinstance(setting.value, Template):
                self._characters += _expanded_size(setting.value, block)
            if self._statements > 1 and self._previous.get(command) != setting:
                self._changing.add(command)
        self._previous = block.settings
        columns = len(self._changing) * self.jobs * _ENTRY_BYTES
        if self._characters + columns > MAX_EXPANDED_CHARACTERS:
            raise SubmitError(
                f"these jobs expand to more than {MAX_EXPANDED_CHARACTERS >> 20:,} MB of text, "
                "the limit of one submit; split it up"
            )


def _expanded_size(template: Template, block: Block) -> int:
    queue = block.queue
    fields = [queue.fields.get(name, ()) for name in template.variables]
    longest = max((sum(map(len, field)) for field in fields), default=0)
    per_reference = longest * queue.steps + queue.jobs * len(str(queue.jobs))
    return (template.length + _ENTRY_BYTES) * queue.jobs + template.cost * per_reference
