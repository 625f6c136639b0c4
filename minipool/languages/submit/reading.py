"""Follows a description line by line, and notes the commands in force at each queue statement.

Nothing is expanded per job here, so that a description past a limit is refused quickly.
"""

import re
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice

from minipool.errors import SubmitError
from minipool.languages.macros import MacroTable, Origin, Template
from minipool.languages.macros.origin import COMMAND_LINE, located
from minipool.languages.spelling import nearest
from minipool.languages.submit.commands import PROC, ROW, STEP, Block, Setting
from minipool.languages.submit.defaults import ARCH, OPSYS
from minipool.languages.submit.notes import Warnings
from minipool.languages.submit.queueing import Following, QueueStatement, parse_queue
from minipool.languages.submit.size import SubmitSize
from minipool.languages.submit.vocabulary import NAMES, command_named, macro_name
from minipool.protocol.codes import NODE_PLACEHOLDER

# These are ordinary macros over the live numbers, so that a file may redefine them.
_JOB_NUMBERS = {"Process": PROC, "ProcId": PROC, "Step": STEP, "Row": ROW, "ItemIndex": ROW}
_FIXED_MACROS = {
    **{name: f"$({number})" for name, number in _JOB_NUMBERS.items()},
    **dict.fromkeys((PROC, STEP, ROW), "0"),
    "JobId": "$(ClusterId).$(ProcId)",
    "Item": "",
    "ARCH": ARCH,
    "OPSYS": OPSYS,
    "IsLinux": "true" if OPSYS == "LINUX" else "false",
    "IsWindows": "false",
}
_CANDIDATES = 1000  # names to compare a misspelt one with
_QUOTED = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r"(?:^|\s)#")
_UNIVERSE_FAMILIES = ("vm_", "xen_", "vmware_", "ec2_", "gce_", "azure_", "cloud_label_")


class SubmitTable(MacroTable):
    """The macros of one submit, and the blocks of jobs queued so far."""

    def __init__(
        self, cluster_id: int, file: str, cwd: str, environ: Mapping[str, str], notes: Warnings
    ) -> None:
        super().__init__(environ=environ, cwd=cwd, on_undefined=self._warn_undefined)
        self.blocks: list[Block] = []
        self.statements = 0
        self.notes = notes
        self._cwd = cwd
        self._commands: dict[str, None] = {}
        self._since_queue: dict[str, Origin] = {}
        self._variables: Collection[str] = ()
        self._size = SubmitSize()
        self._undefined: set[tuple[str, Origin | None]] = set()
        for name, text in _built_in_macros(cluster_id, file).items():
            super().set(name, text)

    def set(self, name: str, text: str, origin: Origin | None = None) -> None:
        if origin and origin != COMMAND_LINE:
            self._warn_if_given(name, text, origin)
        super().set(name, text, origin)
        if command := command_named(name.lower()):
            self._commands[command] = None
            if origin:
                self._since_queue[name] = origin
            if ("#" in text or not text.isascii()) and command != "shell":
                self._warn_of_typos(name, text, origin)

    def queue_statement(self, text: str, origin: Origin, following: Following) -> None:
        try:
            queue = parse_queue(self.expand(text, origin).strip(), following, self._cwd)
        except SubmitError as error:
            raise SubmitError(located(f"queue: {error}", origin)) from None
        self.add_jobs(queue, origin)
        for warning in queue.warnings():
            self.notes.warn(f"queue: {warning}", origin)

    def add_jobs(self, queue: QueueStatement, origin: Origin | None) -> None:
        self.statements += 1
        self._since_queue.clear()
        spelt = {macro_name(name).lower(): macro_name(name) for name in queue.fields}
        self._variables = spelt.values()
        settings = self._settings(spelt, origin)
        queue = queue._replace(fields=dict(zip(spelt, queue.fields.values(), strict=True)))
        block = Block(self._size.jobs, queue, settings)
        try:
            self._size.add(block)
        except SubmitError as error:
            raise SubmitError(located(str(error), origin)) from None
        if queue.jobs:
            self.blocks.append(block)
        else:
            self.notes.warn("this queues no jobs: it has no items, or a count of 0", origin)

    def warn_of_unused_lines(self) -> None:
        for name, origin in self._since_queue.items():
            self.notes.warn(f"{name} comes after the last `queue`, so no job gets it", origin)
        for macro in self:
            name = macro.name.lower()
            if macro.used or not macro.origin or command_named(name) or self.notes.full:
                continue
            if name.startswith(_UNIVERSE_FAMILIES):
                self.notes.warn(f"{name} is for a universe that minipool lacks", macro.origin)
            elif command := _nearest_command(name):
                message = f"{macro.name} is not a command; did you mean {command}?"
                self.notes.warn(message, macro.origin)
            elif macro.origin != COMMAND_LINE:  # a workflow passes every file the same variables
                message = f"{macro.name} is not a command, and nothing uses $({macro.name})"
                self.notes.warn(message, macro.origin)

    def _settings(self, variables: dict[str, str], origin: Origin | None) -> dict[str, Setting]:
        live = {PROC, STEP, ROW, *variables}
        self._define_node(live)
        settings = {}
        for command in (*self._commands, *filter(None, map(command_named, variables))):
            for name in NAMES.get(command, (command,)):
                macro = self.get(name)
                if name in variables:
                    value = self._compiled(f"$({name})", origin, live)
                    settings[command] = Setting(variables[name], value, origin)
                    break
                if macro and (macro.raw or command not in settings):
                    value = self._compiled(macro.raw, macro.origin, live)
                    settings[command] = Setting(macro.name, value, macro.origin)
                    if macro.raw:
                        break
        return settings

    def _compiled(self, raw: str, origin: Origin | None, live: Collection[str]) -> str | Template:
        if "$" not in raw:
            return raw.strip()
        template = self.compile(raw, origin, live)
        return template if template.constant is None else template.constant.strip()

    def _define_node(self, live: Collection[str]) -> None:
        if "Node" not in self and "universe" in self._commands:
            templates = [self.template(name, live) for name in NAMES["universe"]]
            names = {each.constant.strip().lower() for each in templates if each and each.constant}
            if names & {"parallel", "mpi", "8", "11"}:
                self.set("Node", NODE_PLACEHOLDER)

    def _warn_undefined(self, name: str, origin: Origin | None) -> None:
        if self.notes.full or (name, origin) in self._undefined:
            return
        self._undefined.add((name, origin))
        message = f"$({name}) is not defined, so it expands to nothing"
        if name.lower() == "node":
            message += "; it numbers the nodes of the parallel and mpi universes"
        elif meant := nearest(
            name, [*self._variables, *(m.name for m in islice(self, _CANDIDATES))]
        ):
            message += f"; did you mean $({meant})?"
        self.notes.warn(message, origin)

    def _warn_if_given(self, name: str, text: str, origin: Origin) -> None:
        given = self.get(name)
        if not given or given.origin != COMMAND_LINE or given.used or self.statements:
            return
        if given.raw != text and f"({name.lower()}" not in text.lower():
            fix = f"to make it a default, write {name} = $({name}:VALUE)"
            self.notes.warn(f"this overrides the {name} that the submit was given; {fix}", origin)

    def _warn_of_typos(self, name: str, text: str, origin: Origin | None) -> None:
        bare = _QUOTED.sub('""', text)
        if _COMMENT.search(bare):
            typo = "`#` starts a comment only at the start of a line, so it is part of this value"
            self.notes.warn(f"{name}: {typo}", origin)
        if "\u201c" in bare or "\u201d" in bare:
            typo = 'typographic quotes (\u201c \u201d) are ordinary characters; to quote, type "'
            self.notes.warn(f"{name}: {typo}", origin)


@lru_cache(maxsize=1024)
def _nearest_command(name: str) -> str | None:
    """The command that `name` may misspell. Cached, since a DAG asks for thousands of nodes."""
    return nearest(name, NAMES)


def _built_in_macros(cluster_id: int, file: str) -> dict[str, str]:
    now = time.time()
    year, month, day = time.strftime("%Y %m %d", time.localtime(now)).split()
    return {
        **_FIXED_MACROS,
        "Cluster": str(cluster_id),
        "ClusterId": str(cluster_id),
        "SUBMIT_FILE": file.replace("$", "$(DOLLAR)"),
        "SUBMIT_TIME": str(int(now)),
        "YEAR": year,
        "MONTH": month,
        "DAY": day,
    }
