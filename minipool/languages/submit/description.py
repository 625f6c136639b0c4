"""A submit description, from a file, text or a mapping; `build` turns it into a cluster.

Macros, `include` lines and items are read by `build`, which knows the cluster's number, the
submitter's folder and their environment. A description can be built many times.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from minipool.errors import SubmitError
from minipool.languages.macros import Origin
from minipool.languages.macros.origin import COMMAND_LINE, located
from minipool.languages.macros.reader import Reader
from minipool.languages.macros.sources import file_text
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.commands import Commands
from minipool.languages.submit.defaults import default_ad
from minipool.languages.submit.limits import MAX_JOBS, check_job_count
from minipool.languages.submit.notes import Warnings
from minipool.languages.submit.queueing import QueueStatement
from minipool.languages.submit.reading import SubmitTable
from minipool.languages.submit.rules import build_cluster
from minipool.languages.submit.rules.draft import Draft
from minipool.languages.submit.vocabulary import macro_name
from minipool.protocol.job_ad.arguments import join_arguments
from minipool.protocol.job_ad.environment import is_sendable, join_environment
from minipool.wording import excerpt

if TYPE_CHECKING:
    from minipool.languages.config import Config

_QUEUE = re.compile(r"queue(?![\w.])\s*(.*)", re.IGNORECASE | re.DOTALL)
_NAME = re.compile(r"\+?[\w.]+", re.ASCII)

Item = str | Mapping[str, object]


class Description:
    """Jobs as a user described them. `read_file`, `from_text` and `from_mapping` make one."""

    def __init__(self, name: str, read: Callable[[SubmitTable], None]) -> None:
        self._name = name
        self._read = read

    def build(
        self,
        cluster_id: int,
        *,
        cwd: str | os.PathLike[str],
        environ: Mapping[str, str],
        config: "Config | None" = None,
        dry_run: bool = False,
    ) -> Cluster:
        """Make the jobs. A dry run only warns of what a real one refuses, such as missing files.

        A description whose queue statements have no items gives a cluster of no jobs.
        """
        cwd = os.path.abspath(cwd)
        if not is_sendable(cwd):
            raise SubmitError(f"the folder name {excerpt(cwd)} is not UTF-8; rename the folder")
        notes = Warnings(dry_run)
        table = SubmitTable(cluster_id, self._name, cwd, environ, notes)
        self._read(table)
        table.warn_of_unused_lines()
        if not table.blocks:
            return Cluster(0, default_ad(cluster_id, cwd), warnings=notes.warnings)
        draft = Draft(cluster_id, cwd, Commands(table.blocks, notes), environ, self._name)
        return build_cluster(draft, config)


def read_file(
    path: str | os.PathLike[str],
    assignments: Sequence[str] = (),
    *,
    append: Sequence[str] = (),
    queue: str | None = None,
) -> Description:
    """The description in a submit file. The other arguments are those of `from_text`."""
    return from_text(file_text(path), assignments, append=append, queue=queue, name=os.fspath(path))


def from_text(
    text: str,
    assignments: Sequence[str] = (),
    *,
    append: Sequence[str] = (),
    queue: str | None = None,
    name: str = "<text>",
    macros: Mapping[str, str] | None = None,
) -> Description:
    """The description in the text of a submit file.

    As with condor_submit, `NAME=VALUE` assignments come before the text and appended ones just
    before `queue`. `queue` is the statement, such as "3" or "x in a b", for a text without one.
    `macros` are defined like the built-in ones: nothing is said if they go unused.
    """
    leading = [_assignment(line) for line in assignments]
    statements = [line.strip() for line in append if _QUEUE.fullmatch(line.strip())]
    trailing = [_assignment(line) for line in append if line.strip() not in statements]
    if queue is not None:
        statements.append(queue if _QUEUE.fullmatch(queue) else f"queue {queue}")

    def read(table: SubmitTable) -> None:
        reader = Reader(table, job_attributes=True, on_warning=table.notes.warn)
        for key, value in (macros or {}).items():
            table.set(key, value)
        for key, value in leading:
            table.set(key, value, COMMAND_LINE)
        for statement in reader.read_text(text, name):
            if not (match := _QUEUE.fullmatch(statement.text)):
                raise statement.not_understood()
            if queue is not None:
                cause = "the file has its own queue statement, so another cannot be given"
                raise SubmitError(located(cause, statement.origin))
            _append(table, trailing)
            table.queue_statement(match[1], statement.origin, statement.following)
        for given in statements:
            _append(table, trailing)
            first, *rest = given[len("queue") :].splitlines() or [""]
            table.queue_statement(first, COMMAND_LINE, ((line, COMMAND_LINE) for line in rest))
        if not table.statements:
            raise SubmitError(f"{name} has no queue statement; end it with the line `queue`")

    return Description(name, read)


def from_mapping(
    commands: Mapping[str, object],
    count: int = 1,
    itemdata: Iterable[Item] | None = None,
    statement: str = "",
) -> Description:
    """A description from commands by name, for `count` jobs, or for `count` jobs per item.

    An item is a mapping of variables, or the text of `$(Item)`. A list for `arguments` and a
    mapping for `environment` are taken literally. A value of None leaves its command unset.
    A `statement` such as "2 x in a b" takes the place of `count` and `itemdata`.
    """
    texts = {
        _checked_name(name): _command_text(name, value)
        for name, value in commands.items()
        if value is not None
    }
    if "queue" in map(str.lower, texts):
        raise SubmitError("a mapping has no queue statement; pass count and itemdata instead")
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise SubmitError(f"count must be a whole number of jobs, not {count!r}")
    queue = QueueStatement(count) if itemdata is None else _item_queue(count, itemdata)
    origin = Origin("the description")

    def read(table: SubmitTable) -> None:
        for name, text in texts.items():
            table.set(name, text, origin)
        if statement:
            table.queue_statement(statement, origin, iter(()))
        else:
            table.add_jobs(queue, origin)

    return Description("", read)


def joined(parts: Sequence[Description]) -> Description:
    """One cluster of several descriptions, as if they followed each other in a file."""

    def read(table: SubmitTable) -> None:
        for part in parts:
            part._read(table)

    return Description("", read)


def _append(table: SubmitTable, assignments: list[tuple[str, str]]) -> None:
    # One that is still in force is not repeated, or `a = $(a) more` would grow at each queue.
    origin = Origin("an appended command")
    current = {name for name, _ in assignments if (m := table.get(name)) and m.origin == origin}
    for name, value in assignments:
        if name not in current:
            table.set(name, value, origin)


def _assignment(line: str) -> tuple[str, str]:
    name, equals, value = line.partition("=")
    if not equals:
        raise SubmitError(f"{excerpt(line)} is not an assignment; write NAME=VALUE")
    return _checked_name(name.strip()), value.strip()


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise SubmitError(f"{name!r} is not a name: use ASCII letters, digits, _ and . only")
    return macro_name(name)


def _command_text(name: str, value: object) -> str:
    if isinstance(value, Mapping) and name.lower() == "environment":
        return _literally(join_environment({str(key): str(text) for key, text in value.items()}))
    if isinstance(value, list | tuple) and name.lower() == "arguments":
        return _literally(join_arguments(map(str, value)))
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def _literally(words: str) -> str:
    return '"' + words.replace('"', '""').replace("$", "$(DOLLAR)") + '"'


def _item_queue(count: int, itemdata: Iterable[Item]) -> QueueStatement:
    items = list(islice(itemdata, MAX_JOBS + 1))
    check_job_count(len(items) * max(count, 1))
    rows = [item if isinstance(item, Mapping) else {"Item": item} for item in items]
    names = {name: None for row in rows for name in row}
    if len({_checked_name(name).lower() for name in names}) < len(names):
        raise SubmitError("itemdata spells one variable in two ways; letter case is ignored")
    return QueueStatement(
        count, range(len(rows)), {n: [str(r.get(n, "")) for r in rows] for n in names}
    )
