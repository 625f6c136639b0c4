"""Runs nodes' PRE, POST and HOLD scripts, each with a thread that waits for it."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

from minipool.dag.model import Node, ScriptKind
from minipool.languages.submit.programs import find_on_path

CANNOT_START = 127


class ScriptExit(NamedTuple):
    node: int
    kind: ScriptKind
    code: int  # a signal is its negated number
    problem: str = ""  # why it could not start


def find_program(name: str, folder: str) -> str:
    """A script's path: in the node's folder, as DAGMan has it, or else on PATH."""
    path = os.path.join(folder, name)
    if "/" in name or os.path.exists(path):
        return path
    return find_on_path(name, os.environ.get("PATH", os.defpath), folder) or path


class Scripts:
    def __init__(self, log: IO[Any], on_exit: Callable[[ScriptExit], None]) -> None:
        """`on_exit` may be called from any thread. Pass its argument to `collect`."""
        self._log, self._on_exit = log, on_exit
        self.running: dict[tuple[int, ScriptKind], subprocess.Popen[bytes] | None] = {}

    def start(self, index: int, node: Node, kind: ScriptKind, macros: Mapping[str, object]) -> None:
        program, *words = node.scripts[kind].words
        arguments = [str(macros.get(word.upper(), word)) for word in words]
        self.running[index, kind] = None
        try:
            process = self._spawn([find_program(program, node.folder), *arguments], node, kind)
        except OSError as error:
            problem = f"{error.filename or program}: {error.strerror}"
            self._on_exit(ScriptExit(index, kind, CANNOT_START, problem))
            return
        self.running[index, kind] = process
        threading.Thread(
            target=lambda: self._on_exit(ScriptExit(index, kind, process.wait())), daemon=True
        ).start()

    def collect(self, exit: ScriptExit) -> bool:
        """Notes a script's end. False for one that `kill_all` ended, whose result means nothing."""
        return self.running.pop((exit.node, exit.kind), False) is not False

    def kill_all(self) -> None:
        for process in self.running.values():
            if process is not None and process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        self.running.clear()

    def _spawn(self, command: list[str], node: Node, kind: ScriptKind) -> subprocess.Popen[bytes]:
        with ExitStack() as stack:
            stdout = stderr = self._log
            if debug := node.scripts[kind].debug:
                file = stack.enter_context(open(os.path.join(node.folder, debug[0]), "ab"))
                stdout = stdout if debug[1] == "STDERR" else file
                stderr = stderr if debug[1] == "STDOUT" else file
            return subprocess.Popen(
                command,
                cwd=node.folder,
                env={**os.environ, "PWD": node.folder},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
