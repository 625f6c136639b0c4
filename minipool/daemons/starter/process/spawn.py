"""Starts one process of a job, in a session of its own and with only the descriptors asked for.

`start_program` uses vfork, and is the quick way. `fork_program` is for a process that must isolate
itself, or wait for the other end of a FIFO while its parent goes on.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import stat
import termios
from collections.abc import Iterator, Sequence
from typing import NoReturn

import msgspec

from minipool.daemons.starter.process import diagnosis, entrance, isolation, system
from minipool.protocol.execution import Fault
from minipool.protocol.ids import Account
from minipool.protocol.isolation import Isolation
from minipool.system.files import open_making_folders, using_umask
from minipool.system.processes import close_descriptors_except, start_process
from minipool.system.rights import rights_of

MAX_FAULT_BYTES = 4096  # so that writing one to a pipe never blocks

# Stdin, stdout or stderr: a descriptor, a path, or None for /dev/null.
Stream = int | str | None

_ALL_SIGNALS = signal.valid_signals()
_null = os.open(os.devnull, os.O_RDWR)
# Catching a fault of its own would only repeat it.
_CATCHABLE = _ALL_SIGNALS - {
    signal.SIGKILL,
    signal.SIGSTOP,
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
}


def _can_spawn() -> bool:
    """Whether `os.posix_spawn` can make a session, which conda's and uv's builds cannot."""
    try:
        os.posix_spawn("", ["none"], {}, setsid=True)
    except NotImplementedError:
        return False
    except OSError:
        pass
    return True


CAN_SPAWN = _can_spawn()


class CannotStart(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Launch(msgspec.Struct):
    """Everything that a launcher needs to start one process."""

    executable: str
    argv: Sequence[str]
    environment: dict[str, str]
    directory: str
    streams: Sequence[Stream]
    append: bool
    isolation: Isolation
    passed: dict[str, int] = {}  # more descriptors, each by the variable that gives its number
    terminal: bool = False  # its stdin becomes its controlling terminal, which takes a fork
    container: entrance.Entrance | None = None  # so does entering this

    @property
    def account(self) -> Account | None:
        return self.isolation.account

    def descriptors(self) -> list[int]:
        return [stream for stream in self.streams if type(stream) is int] + [*self.passed.values()]

    def renumber(self, descriptors: list[int]) -> None:
        """Takes these in place of its `descriptors`, after it was sent to another process."""
        numbers = dict(zip(self.descriptors(), descriptors, strict=True))
        self.streams = [numbers[s] if type(s) is int else s for s in self.streams]
        self.passed = {name: numbers[number] for name, number in self.passed.items()}
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)

    def variables(self) -> dict[str, str]:
        if not self.passed:
            return self.environment
        return self.environment | {name: str(number) for name, number in self.passed.items()}


def uses_fifo(launch: Launch) -> bool:
    for stream in launch.streams:
        if type(stream) is str:
            try:
                if stat.S_ISFIFO(os.stat(os.path.join(launch.directory, stream)).st_mode):
                    return True
            except (OSError, ValueError):
                continue
    return False


def change_directory(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(diagnosis.directory_fault(directory, error)) from None


@contextlib.contextmanager
def acting_for(launch: Launch) -> Iterator[None]:
    """Lets the starter open a job's files as the job would. Never wait or yield inside."""
    try:
        with rights_of(launch.account), using_umask(launch.isolation.umask):
            change_directory(launch.directory)
            yield
    finally:
        os.chdir("/")


@contextlib.contextmanager
def closing_descriptors() -> Iterator[list[int]]:
    """A list for descriptors that are needed only until a process has been started with them."""
    descriptors: list[int] = []
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def open_stream(number: int, path: str, append: bool, may_wait: bool = False) -> int:
    # Output is always O_APPEND, so that stdout and stderr may be one file under any two names.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    flags = (writing if number else os.O_RDONLY) | os.O_NOCTTY | (0 if may_wait else os.O_NONBLOCK)
    try:
        if not number and os.path.isdir(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        descriptor = open_making_folders(path, flags)
    except OSError as error:
        raise CannotStart(diagnosis.stream_fault(number, path, error)) from None
    os.set_blocking(descriptor, True)
    return descriptor


def open_streams(launch: Launch, opened: list[int], may_wait: bool = False) -> list[int]:
    """The descriptors for stdin, stdout and stderr. Those that it opens are added to `opened`."""
    descriptors = []
    for number, stream in enumerate(launch.streams):
        if isinstance(stream, str):
            opened.append(open_stream(number, stream, launch.append, may_wait))
            descriptors.append(opened[-1])
        else:
            descriptors.append(_null if stream is None else stream)
    return descriptors


def shield_from_signals() -> int:
    """Lets no signal disturb this process, in a way that no program inherits.

    Returns a descriptor that is readable after a SIGCHLD.
    """
    if CAN_SPAWN and system.LINUX:  # they stay blocked, which is the quickest
        signal.pthread_sigmask(signal.SIG_SETMASK, _CATCHABLE)
        mask = (ctypes.c_ulong * 32)(1 << signal.SIGCHLD - 1)
        if (woken := int(ctypes.CDLL(None).signalfd(-1, mask, os.O_CLOEXEC))) >= 0:
            return woken
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in _CATCHABLE:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return woken


def start_program(launch: Launch) -> int:
    """Starts it with the caller's own isolation, and returns its pid. Raises CannotStart."""
    opened: list[int] = []
    try:
        change_directory(launch.directory)
        streams, passed = open_streams(launch, opened), launch.passed.values()
        if not CAN_SPAWN:
            return start_process(
                launch.executable, launch.argv, launch.variables(), streams, passed
            )
        for descriptor in passed:
            os.set_inheritable(descriptor, True)
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        path, argv, variables = launch.executable, list(launch.argv), launch.variables()
        return os.posix_spawn(
            path, argv, variables, file_actions=actions, setsid=True, setsigmask=()
        )
    except (OSError, ValueError) as error:
        raise CannotStart(diagnosis.execution_fault(launch.executable, error)) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)
        os.chdir("/")


def fork_detached(keep: Sequence[int], may_signal: bool = True) -> int:
    """Forks a child with its own session, default signals, and only the descriptors to `keep`.

    Without `may_signal`, the child has every signal blocked.
    """
    # Until then, a signal meant for the child would reach the starter through its wake-up pipe.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _detach(keep)
            mask = set() if may_signal else {*_ALL_SIGNALS}
        return pid
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _detach(keep: Sequence[int]) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in _ALL_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    close_descriptors_except({*keep, _null})


def fork_program(launch: Launch) -> tuple[int, int]:
    """Forks a child that becomes the program. Returns its pid, and a pipe for `read_fault`."""
    with closing_descriptors() as pipe:
        try:
            pipe += os.pipe()
            pid = fork_detached([pipe[1], *launch.descriptors()])
        except OSError as error:
            raise CannotStart(diagnosis.execution_fault(launch.executable, error)) from None
        if pid:
            return pid, pipe.pop(0)
        try:
            _execute(launch)
        except CannotStart as failure:
            failure.fault.message = failure.fault.message[: MAX_FAULT_BYTES // 5]
            os.write(pipe[1], msgspec.msgpack.encode(failure.fault))
        finally:
            os._exit(127)


def read_fault(pipe: int) -> Fault | None:
    """Why a forked child did not become its program, if it did not. Waits until that is known."""
    with open(pipe, "rb") as file:
        data = file.read()
    return msgspec.msgpack.decode(data, type=Fault) if data else None


def _execute(launch: Launch) -> NoReturn:
    try:
        isolation.enter(launch.isolation, cgroup=None)
        change_directory(launch.container.directory if launch.container else launch.directory)
        for number, descriptor in enumerate(open_streams(launch, [], may_wait=True)):
            os.dup2(descriptor, number)
        if launch.container:
            entrance.enter(launch.container, launch.directory)
        if launch.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for descriptor in launch.passed.values():
            os.set_inheritable(descriptor, True)
        os.execve(launch.executable, list(launch.argv), launch.variables())
    except (OSError, ValueError) as error:
        fault = diagnosis.execution_fault(launch.executable, error, bool(launch.container))
        raise CannotStart(fault) from None
