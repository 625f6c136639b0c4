"""Lets a child read another process's memory through a descriptor that this process was given.

With Yama's ptrace_scope = 1, as on Ubuntu, only an ancestor may read a process. The starter is one,
and opens /proc/PID/mem; py-spy is not, and calls process_vm_readv. A seccomp filter sends those
calls here, to be answered from the descriptor. See seccomp_unotify(2).
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct

WAIT_MILLISECONDS = 5
MAX_READ_BYTES = 256 * 1024 * 1024

_CALLS = {"x86_64": (317, 310), "aarch64": (277, 270)}  # seccomp and process_vm_readv
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QI20x6Q")  # its id, the caller, and the call's arguments
_RESPONSE = struct.Struct("QqiI")  # that id, the result, minus an errno, and flags
_IOVEC = struct.Struct("QQ")


class MemoryProxy:
    """Filters this process and its children for good. Where it cannot, they read for themselves."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._listener = _install_filter()
        if self._listener >= 0:
            self._poll.register(self._listener, select.POLLIN)

    def serve(self, memory: int) -> None:
        """Answers one call from `memory`, if one comes soon."""
        if not self._poll.poll(WAIT_MILLISECONDS):
            return
        with contextlib.suppress(FileNotFoundError):  # the caller has died
            notification = bytearray(_NOTIFICATION.size)
            fcntl.ioctl(self._listener, _RECEIVE, notification)
            number, caller, _, local, _, remote, _, _ = _NOTIFICATION.unpack(notification)
            try:
                result = _copy(memory, caller, local, remote), 0
            except (OSError, OverflowError):
                result = 0, -errno.EFAULT
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(number, *result, 0))


def _copy(memory: int, caller: int, local: int, remote: int) -> int:
    """Copies the first range of each of the two vectors, which is all that py-spy passes."""
    with open(f"/proc/{caller}/mem", "r+b", buffering=0) as file:
        target, room = _IOVEC.unpack(os.pread(file.fileno(), _IOVEC.size, local))
        source, size = _IOVEC.unpack(os.pread(file.fileno(), _IOVEC.size, remote))
        data = os.pread(memory, min(room, size, MAX_READ_BYTES), source)
        return os.pwrite(file.fileno(), data, target)


def _install_filter() -> int:
    """Returns its listener, or -1."""
    if (calls := _CALLS.get(os.uname().machine)) is None:
        return -1
    steps = [
        (_LOAD, 0, 0, 0),  # the call's number
        (_JUMP_IF_EQUAL, 0, 1, calls[1]),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return int(libc.syscall(calls[0], _SET_MODE_FILTER, _NEW_LISTENER, program))
