"""Tells hosts apart. Commands load this, so it stays light.

No one fact does. Names change. Clones share a machine id, and containers may have none. The boot
and the pid namespace are never shared, but they last only until the next start.
"""

import os
import sys
from typing import NamedTuple

from minipool.system.files import read_if_any

FIRST_PID_NAMESPACE = "pid:[4026531836]"

if sys.platform == "darwin":
    import ctypes

    def _macos_boot() -> str:
        boot, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        ctypes.CDLL(None).sysctlbyname(
            b"kern.bootsessionuuid", boot, ctypes.byref(size), None, None
        )
        return boot.value.decode()


class HostId(NamedTuple):
    """What identifies a host. A fact that is not known is empty."""

    name: str
    machine: str = ""
    processes: str = ""  # equal only where a pid means the same process

    def is_other_machine(self, other: "HostId") -> bool:
        return bool(self.machine and other.machine) and self.machine != other.machine

    def shares_pids(self, other: "HostId") -> bool:
        return self.processes == other.processes and not self.is_other_machine(other)

    def is_same_host(self, other: "HostId") -> bool:
        """Whether `other` is this host, perhaps after a reboot or a new name, but not both."""
        rebooted = self.name == other.name and not self.is_other_machine(other)
        return rebooted or self.shares_pids(other)

    def likeness(self, other: "HostId") -> tuple[bool, ...]:
        """A sort key: the greater, the likelier that they are one host."""
        same_machine = bool(self.machine) and self.machine == other.machine
        same_name = self.name == other.name
        return self.shares_pids(other), self.is_same_host(other), same_machine, same_name


def this_host() -> HostId:
    if sys.platform == "darwin":
        return HostId(os.uname().nodename, "", _macos_boot())
    # Half of it: the whole id is not to leave the machine, and a home may be on a network.
    machine = read_if_any("/etc/machine-id").strip()[:16]
    boot = read_if_any("/proc/sys/kernel/random/boot_id").strip()
    return HostId(os.uname().nodename, machine, f"{boot} {_pid_namespace()}")


def _pid_namespace() -> str:
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
    if namespace == FIRST_PID_NAMESPACE:
        return namespace
    # A dead container's number is given out again, so add when its first process started.
    return " ".join([namespace, *read_if_any("/proc/1/stat").rpartition(")")[2].split()[19:20]])
