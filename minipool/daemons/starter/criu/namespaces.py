"""The private namespaces in which a program can be dumped on one node and restored on another.

Its pids are free on every node, and its run directory always has the same path. Unless it is
root's, it also gets a user namespace in which CRIU has privileges that mean nothing outside. So
a forged image can do no more than its owner could. Linux only, and only for a forked process.
"""

import ctypes
import os
from pathlib import Path

from minipool.system.namespaces import (
    CLONE_NEWNS,
    CLONE_NEWPID,
    CLONE_NEWUSER,
    HOLDER,
    MS_BIND,
    MS_NODEV,
    MS_NOEXEC,
    MS_NOSUID,
    MS_REC,
    MS_SLAVE,
    call,
    libc,
    mount,
)

RUN_DIRECTORY = f"{HOLDER}/minipool"
FIRST_PID = 1000  # those below are left for CRIU and its helpers at a restore

PR_SET_DUMPABLE, PR_CAP_AMBIENT, AMBIENT_RAISE = 4, 47, 2
CAP_SETGID, CAP_SETUID = 6, 7
CAPABILITY_VERSION_3 = 0x20080522


def unshare() -> None:
    """Makes the namespaces. The next child of this process is the first in them."""
    uid, gid = os.getuid(), os.getgid()
    call("unshare", CLONE_NEWNS | CLONE_NEWPID | (CLONE_NEWUSER if uid else 0))
    if uid:
        call("prctl", PR_SET_DUMPABLE, 1, 0, 0, 0)  # after setuid, /proc/self is root's
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)


def mount_private_folders(run_directory: str) -> None:
    """Mounts a /proc and the run's directory. Call it in that first child."""
    mount("none", "/", "", MS_REC | MS_SLAVE)
    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    source = os.open(run_directory, os.O_RDONLY)
    mount("tmpfs", HOLDER, "tmpfs", MS_NOSUID | MS_NODEV)
    os.mkdir(RUN_DIRECTORY)
    mount(f"/proc/self/fd/{source}", RUN_DIRECTORY, "", MS_BIND)
    os.close(source)


def reserve_low_pids() -> None:
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(FIRST_PID - 1))


def pass_on_capabilities() -> None:
    """Lets the programs that this process runs from now on keep its user namespace's rights."""
    if os.getuid() == 0:
        return
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, in two halves
    call("capget", header, sets)
    sets[2], sets[5] = sets[1], sets[4]
    call("capset", header, sets)
    # Given the right to change ids, CRIU tries to become a root that this namespace lacks.
    for capability in set(range(64)) - {CAP_SETGID, CAP_SETUID}:  # those unknown here just fail
        libc.prctl(PR_CAP_AMBIENT, AMBIENT_RAISE, capability, 0, 0)
