"""Starts one process in a session of its own, with no descriptor but those asked for.

A process under another account, or one that must wait for the other end of a FIFO, is forked, and
sets itself up while the starter goes on.
"""

import contextlib
import errno
import os
import select
import signal
import stat
from collections.abc import Callable, Sequence
from typing import NoReturn

import msgspec

from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.diagnosis import (
    directory_fault,
    execution_fault,
    stream_fault,
)
from minipool.daemons.starter.process.tree import OnExit, Tree
from minipool.protocol.execution import Fault
from minipool.protocol.ids import Account
from minipool.system.files import open_making_folders, using_umask
from minipool.system.processes import close_descriptors_except, start_process

EXEC_WAIT_SECONDS = 0.05
MAX_FAULT_BYTES = 4096  # so that writing one to a pipe never blocks

# Stdin, stdout or stderr: a descriptor, a path, or None for /dev/null.
Stream = int | str | None

_ALL_SIGNALS = signal.valid_signals()
_null = os.open(os.devnull, os.O_RDWR)


class CannotStart(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Launch(msgspec.Struct):
    executable: str
    argv: Sequence[str]
    environment: dict[str, str]
    directory: str
    streams: Sequence[Stream]
    append: bool
    account: Account | None
    nice: int = 0
    passed: dict[str, int] = {}  # more descriptors, each by the variable that gives its number
    umask: int | None = None  # None: the starter's own

    def variables(self) -> dict[str, str]:
        if not self.passed:
            return self.environment
        return self.environment | {name: str(number) for name, number in self.passed.items()}


def spawn(launch: Launch, tree: Tree, on_exit: OnExit, on_fault: Callable[[Fault], None]) -> int:
    """Raises CannotStart, or returns the pid and later calls one of the two callbacks."""
    system.tag_children(tree.tag)
    try:
        waits = uses_fifo(launch)
        if waits or launch.account is not None:
            return _fork(launch, waits, tree, on_exit, on_fault)
        pid = spawn_directly(launch)
    finally:
        system.tag_children(None)
    tree.add(pid, on_exit)
    return pid


def uses_fifo(launch: Launch) -> bool:
    for stream in launch.streams:
        if type(stream) is str:
            try:
                if stat.S_ISFIFO(os.stat(os.path.join(launch.directory, stream)).st_mode):
                    return True
            except (OSError, ValueError):
                continue
    return False


def become(account: Account) -> None:
    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)


def enter(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(directory_fault(directory, error)) from None


def open_stream(
    number: int, path: str, append: bool, may_wait: bool = False, umask: int | None = None
) -> int:
    # Output is always O_APPEND, so that stdout and stderr may be one file under any two names.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    flags = (writing if number else os.O_RDONLY) | os.O_NOCTTY | (0 if may_wait else os.O_NONBLOCK)
    try:
        if not number and os.path.isdir(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        with using_umask(umask):
            descriptor = open_making_folders(path, flags)
    except OSError as error:
        raise CannotStart(stream_fault(number, path, error)) from None
    os.set_blocking(descriptor, True)
    return descriptor


def open_streams(launch: Launch, opened: list[int], may_wait: bool = False) -> list[int]:
    """Those that it opens are also added to `opened`."""
    descriptors = []
    for number, stream in enumerate(launch.streams):
        if isinstance(stream, str):
            opened.append(open_stream(number, stream, launch.append, may_wait, launch.umask))
            descriptors.append(opened[-1])
        else:
            descriptors.append(_null if stream is None else stream)
    return descriptors


def spawn_directly(launch: Launch) -> int:
    """Under this process's own account."""
    opened: list[int] = []
    try:
        enter(launch.directory)  # relative streams are opened from there
        streams, passed = open_streams(launch, opened), launch.passed.values()
        with using_umask(launch.umask):
            pid = start_process(launch.executable, launch.argv, launch.variables(), streams, passed)
    except (OSError, ValueError) as error:
        raise CannotStart(execution_fault(launch.executable, error)) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)
        os.chdir("/")
    if launch.nice:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PGRP, pid, launch.nice)
    return pid


def fork_detached(keep: Sequence[int]) -> int:
    """The child has its own session, default signals, and only the descriptors to `keep`."""
    # Until then, a signal meant for the child would reach the starter through its wake-up pipe.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _detach(keep)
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


def _execute(launch: Launch) -> NoReturn:
    """In a fork: turns into the program, or raises CannotStart."""
    try:
        if launch.nice:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, 0, launch.nice)
        if launch.account is not None:
            become(launch.account)
        if launch.umask is not None:
            os.umask(launch.umask)
        enter(launch.directory)
        for number, descriptor in enumerate(open_streams(launch, [], may_wait=True)):
            os.dup2(descriptor, number)
        for descriptor in launch.passed.values():
            os.set_inheritable(descriptor, True)
        os.execve(launch.executable, list(launch.argv), launch.variables())
    except (OSError, ValueError) as error:
        raise CannotStart(execution_fault(launch.executable, error)) from None


def _fork(
    launch: Launch, waits: bool, tree: Tree, on_exit: OnExit, on_fault: Callable[[Fault], None]
) -> int:
    try:
        complaints, complain = os.pipe()
    except OSError as error:
        raise CannotStart(execution_fault(launch.executable, error)) from None
    try:
        streams = (stream for stream in launch.streams if isinstance(stream, int))
        pid = fork_detached([complain, *streams, *launch.passed.values()])
        if pid == 0:
            _run_forked(launch, complain)
    except OSError as error:
        os.close(complaints)
        raise CannotStart(execution_fault(launch.executable, error)) from None
    finally:
        os.close(complain)

    def complaint() -> Fault | None:
        with open(complaints, "rb") as pipe:
            data = pipe.read()
        return msgspec.msgpack.decode(data, type=Fault) if data else None

    def on_late_exit(code: int) -> None:
        if fault := complaint():
            on_fault(fault)
        else:
            on_exit(code)

    poll = select.poll()
    poll.register(complaints)
    if waits or not poll.poll(EXEC_WAIT_SECONDS * 1000):
        tree.add(pid, on_late_exit)
    elif fault := complaint():
        raise CannotStart(fault)
    else:
        tree.add(pid, on_exit)
    return pid


def _run_forked(launch: Launch, complain: int) -> NoReturn:
    try:
        _execute(launch)
    except CannotStart as failure:
        failure.fault.message = failure.fault.message[: MAX_FAULT_BYTES // 5]
        os.write(complain, msgspec.msgpack.encode(failure.fault))
    finally:
        os._exit(127)
