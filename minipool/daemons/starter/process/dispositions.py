"""What a signal would do to a process, and to its pipeline. Only Linux's /proc tells."""

import contextlib
import os
import signal
import stat
from collections.abc import Iterable
from typing import NamedTuple

from minipool.daemons.starter.process.system import has_died, read_proc, stat_fields

SHELLS = frozenset(("sh", "ash", "bash", "busybox", "dash", "ksh", "ksh93", "mksh", "zsh"))
OPEN_MPI_LAUNCHERS = ("orterun", "prte", "prterun")  # what its mpirun is, or becomes


class Disposition(NamedTuple):
    caught: bool = False  # or blocked, as by a program that waits for it
    ignored: bool = False
    pending: bool = False
    stopped: bool = False  # or gone
    busy: bool = False  # running, or waiting for a disk
    program: str = ""  # the name of its executable
    background: bool = False  # a script's `command &`, for which the shell ignores SIGQUIT

    @property
    def dies(self) -> bool:
        return not (self.caught or self.ignored)

    @property
    def shell(self) -> bool:
        return self.program in SHELLS


def of(pid: int, number: int) -> Disposition:
    fields = dict(line.partition(b":\t")[::2] for line in read_proc(pid, "status").split(b"\n"))
    if b"SigCgt" not in fields:
        return Disposition(stopped=True)

    def has(mask: bytes, number: int = number) -> bool:
        return bool(int(fields[mask], 16) >> (number - 1) & 1)

    state = fields[b"State"][:1]
    return Disposition(
        caught=has(b"SigCgt") or has(b"SigBlk"),
        ignored=has(b"SigIgn"),
        pending=has(b"ShdPnd"),
        stopped=state in b"TtZX",
        busy=state in b"RD",
        program=_program_name(pid),
        background=has(b"SigIgn", signal.SIGQUIT),
    )


def _program_name(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return ""


def is_dying(pid: int) -> bool:
    """Whether it has been sent SIGKILL, or has ended."""
    pending = read_proc(pid, "status").partition(b"\nShdPnd:")[2].split(maxsplit=1)
    return not pending or bool(int(pending[0], 16) >> (signal.SIGKILL - 1) & 1) or has_died(pid)


def exit_code(zombie: int) -> int | None:
    """The exit code of another's dead child, or minus its signal. None once it is reaped."""
    fields = stat_fields(zombie)
    return os.waitstatus_to_exitcode(int(fields[49])) if fields[:1] == [b"Z"] else None


def input_pipe(pid: int) -> os.stat_result | None:
    """The pipe that is its standard input, if that is one."""
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO((pipe := os.stat(f"/proc/{pid}/fd/0")).st_mode):
            return pipe
    return None


def writers_to(pid: int, candidates: Iterable[int]) -> list[int]:
    """Those that have the pipe which is its standard input open for writing."""
    pipe = input_pipe(pid)
    return [other for other in candidates if pipe and other != pid and _writes_to(other, pipe)]


def _writes_to(pid: int, pipe: os.stat_result) -> bool:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for link in descriptors:
            with contextlib.suppress(OSError):
                writable = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if writable and os.path.samestat(link.stat(), pipe):
                    return True
    return False
