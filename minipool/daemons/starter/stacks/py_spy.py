"""Reads the stacks of a Python process with py-spy, which neither stops nor signals it."""

import functools
import os
import shutil
import subprocess
import tempfile
import time

import msgspec

from minipool.daemons.starter.stacks.memory_proxy import MemoryProxy
from minipool.protocol.replies import Thread

TRIES = 4  # a busy process may change its stack while that is read
MAX_THREADS = 16
MAX_FRAMES = 32
MAX_NAME = 300


class Unreadable(Exception):
    """Says why a process has no stack to show."""


class _Frame(msgspec.Struct):
    filename: str
    line: int
    name: str


class _Trace(msgspec.Struct):
    thread_name: str | None
    frames: list[_Frame]


class PySpy:
    """For a process that does nothing else, since it installs a `MemoryProxy`."""

    def __init__(self, deadline: float) -> None:
        # From PREFIX/lib/python3.X/site-packages/msgspec, however pip was told to install.
        scripts = os.path.realpath(f"{msgspec.__path__[0]}/../../../../bin")
        self._program = shutil.which("py-spy", path=scripts) or shutil.which("py-spy")
        self._deadline = deadline

    def threads(self, pid: int, memory: int | None) -> list[Thread]:
        """`memory` is its /proc/PID/mem, if that could be opened. Empty if Python has ended."""
        if self._program is None:
            raise Unreadable("Python, but py-spy is not installed on its machine")
        if memory is None:
            raise Unreadable("Python, but its machine forbids reading it, or it is one of too many")
        for _ in range(TRIES):
            if traces := self._dump(self._program, pid, memory):
                traces.reverse()  # they come newest first
                traces.sort(key=lambda trace: trace.thread_name != "MainThread")
                return list(map(_thread, traces[:MAX_THREADS]))
        return []

    @functools.cached_property
    def _proxy(self) -> MemoryProxy:
        return MemoryProxy()

    def _dump(self, program: str, pid: int, memory: int) -> list[_Trace]:
        proxy, argv = self._proxy, [program, "dump", "--nonblocking", "--json", f"--pid={pid}"]
        with tempfile.TemporaryFile(dir="/tmp") as output:
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, env={}
            )
            while child.poll() is None:
                if time.monotonic() > self._deadline:
                    child.kill()
                    raise Unreadable("Python, but there was no time left to read it")
                proxy.serve(memory)
            data = os.pread(output.fileno(), os.fstat(output.fileno()).st_size, 0)
        try:
            return [t for t in msgspec.json.decode(data, type=list[_Trace]) if t.frames]
        except (msgspec.DecodeError, UnicodeError):
            return []


def _thread(trace: _Trace) -> Thread:
    """Of a deep stack it keeps both ends."""
    real = [frame for frame in trace.frames if frame.line] or trace.frames  # not Python's shims
    frames = [(f.filename[-MAX_NAME:], f.line, f.name[-MAX_NAME:]) for f in real]
    del frames[MAX_FRAMES - 4 : max(MAX_FRAMES, len(frames)) - 4]
    return {"name": (trace.thread_name or "")[:MAX_NAME], "frames": frames}
