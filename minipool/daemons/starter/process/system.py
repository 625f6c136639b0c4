"""What the starter asks the kernel about processes: Linux's calls, and psutil elsewhere.

Every process of a spawn bears its tag, a number that survives fork, exec, setsid and `env -i`.
On Linux it is the soft RLIMIT_LOCKS, which has had no effect since 2.4.25. It is also the start
of the job channel's key in the environment, which is all that other systems have.
"""

import contextlib
import ctypes
import os
import resource
import signal
import sys
from collections.abc import Iterable
from typing import NamedTuple

from minipool.system.host import has_small_shared_memory
from minipool.system.job_client import KEY_VARIABLE

LINUX = sys.platform == "linux"
if not LINUX:
    import psutil

RLIMIT_LOCKS = 10
PR_SET_CHILD_SUBREAPER = 36
MAXRSS_PER_KB = 1024 if sys.platform == "darwin" else 1

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE_KB = os.sysconf("SC_PAGE_SIZE") // 1024
_OWN_LIMIT = resource.getrlimit(RLIMIT_LOCKS) if LINUX else (0, 0)
CAN_TAG = _OWN_LIMIT[1] == resource.RLIM_INFINITY


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # with the pid, names one process for good
    zombie: bool
    user_seconds: float  # these two include the children that it has waited for
    system_seconds: float
    resident_kb: int


def adopt_orphans() -> None:
    """Makes this process the parent of every descendant whose own parent has gone."""
    if LINUX:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_title(title: str) -> None:
    """Replaces a fork's command line, so that `ps` does not show it as its parent."""
    start, end = map(int, stat_fields(os.getpid())[45:47] or (0, 0))
    ctypes.memmove(start, title.encode().ljust(end - start, b"\0"), max(0, end - start - 1))


def tag_children(tag: int) -> None:
    """Marks this process, and the children made from now on, with `tag`."""
    if CAN_TAG:
        resource.setrlimit(RLIMIT_LOCKS, (tag, _OWN_LIMIT[1]))


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat, from the state on. Empty for a process that has gone."""
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def descendants(root: int) -> list[int]:
    """A process and its descendants, without reading the whole table. Only Linux lists any."""
    pids = [root]
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                pids += map(int, read_proc(pid, f"task/{thread}/children").split())
    return pids


def limit_tag(pid: int) -> int | None:
    """The tag that a process bears in its RLIMIT_LOCKS."""
    if not CAN_TAG:
        return None
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except ProcessLookupError:
        return None
    except PermissionError:  # another account's process; the file is open to all
        words = read_proc(pid, "limits").partition(b"Max file locks")[2].split(maxsplit=1)
        return int(words[0]) if words and words[0].isdigit() else None


def environment_tag(pid: int) -> int | None:
    if LINUX:
        variables = read_proc(pid, "environ")
        key = variables.partition(f"{KEY_VARIABLE}=".encode())[2][:40].decode("latin1")
    else:
        try:
            key = psutil.Process(pid).environ().get(KEY_VARIABLE, "")
        except psutil.Error:
            return None
    number = key.partition("-")[0]
    return int(number) if number.isdecimal() else None


def tags_of(pid: int) -> tuple[int | None, int | None]:
    return limit_tag(pid), environment_tag(pid)


def send_signal(pids: Iterable[int], number: int) -> set[int]:
    """Signals each pid, or group if negative. Returns those that are not ours to signal."""
    refused = set()
    for pid in pids:
        try:
            os.kill(pid, number)
        except PermissionError:
            refused.add(pid)
        except OSError:
            continue
    return refused


def kill_together(pids: list[int]) -> set[int]:
    """Stops all before it kills any, or a shell could see its command die, and run the next."""
    send_signal(pids, signal.SIGSTOP)
    return send_signal(pids, signal.SIGKILL)


def has_children() -> bool:
    """Whether this process has any, living or dead. Only Linux tells."""
    try:
        next_dead_child()
    except ChildProcessError:
        return False
    return LINUX


def next_dead_child() -> int:
    """A child that has stopped, or can be reaped and still has its tag, or else 0. -1 is any."""
    if not LINUX:
        return -1
    found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
    return found.si_pid if found else 0


def shared_memory_folder() -> str:
    usable = os.access("/dev/shm", os.W_OK) and not has_small_shared_memory()
    return "/dev/shm" if usable else "/tmp"


def has_died(pid: int) -> bool:
    """Whether a process has ended, though its parent may not have said so yet."""
    return LINUX and (not (stat := stat_fields(pid)) or _is_zombie(stat))


def _is_zombie(stat: list[bytes]) -> bool:
    return stat[0] == b"Z" and stat[17] == b"1"  # else its other threads live


def process_table() -> list[Process]:
    if not LINUX:
        return _portable_table()
    table = []
    for name in os.listdir("/proc"):
        if name.isdigit() and (stat := stat_fields(int(name))):
            table.append(
                Process(
                    pid=int(name),
                    parent=int(stat[1]),
                    session=int(stat[3]),
                    started=int(stat[19]),
                    zombie=_is_zombie(stat),
                    user_seconds=(int(stat[11]) + int(stat[13])) / _TICKS,
                    system_seconds=(int(stat[12]) + int(stat[14])) / _TICKS,
                    resident_kb=int(stat[21]) * _PAGE_KB,
                )
            )
    return table


def _portable_table() -> list[Process]:
    table = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError), process.oneshot():
            times = process.cpu_times()
            table.append(
                Process(
                    pid=process.pid,
                    parent=process.ppid(),
                    session=os.getsid(process.pid),
                    started=process.create_time(),
                    zombie=process.status() == psutil.STATUS_ZOMBIE,
                    user_seconds=times.user + times.children_user,
                    system_seconds=times.system + times.children_system,
                    resident_kb=process.memory_info().rss // 1024,
                )
            )
    return table


def proportional_kb(process: Process) -> int:
    """Its memory, with each shared page divided among those who share it."""
    words = read_proc(process.pid, "smaps_rollup").partition(b"\nPss:")[2].split(maxsplit=1)
    if words:
        return int(words[0])
    return 0 if LINUX and not os.path.exists(f"/proc/{process.pid}") else process.resident_kb
