"""What can be detected about this host quickly: no name look-up, and no heavy import."""

import os

from minipool.languages.config.catalog import SUBSYSTEMS
from minipool.languages.config.cgroup_limits import cpu_limits, memory_limits
from minipool.languages.macros.conditions import HTCONDOR_VERSION
from minipool.system.home import login_name
from minipool.system.host import arch_name, opsys_name, usable_cpus


def detect_facts(local_dir: str) -> dict[str, str]:
    """The host's macros. `local_dir` is on the disk that will hold the sandboxes."""
    system = os.uname()
    cpus = str(min([usable_cpus(), *cpu_limits()]))
    return {
        "FULL_HOSTNAME": system.nodename,
        "HOSTNAME": system.nodename.partition(".")[0],
        "IP_ADDRESS": "127.0.0.1",
        "ARCH": arch_name(system.machine),
        "OPSYS": opsys_name(system.sysname),
        "UNAME_ARCH": system.machine,
        "UNAME_OPSYS": system.sysname,
        "UTSNAME_SYSNAME": system.sysname,
        "UTSNAME_NODENAME": system.nodename,
        "UTSNAME_RELEASE": system.release,
        "UTSNAME_MACHINE": system.machine,
        "DETECTED_CPUS": cpus,
        "DETECTED_CPUS_LIMIT": "$(DETECTED_CPUS)",
        "DETECTED_CORES": "$(DETECTED_CPUS)",
        "DETECTED_PHYSICAL_CPUS": "$(DETECTED_CPUS)",
        "DETECTED_MEMORY": str(_memory_bytes() >> 20),
        "DETECTED_DISK": str(_free_bytes(local_dir) >> 10),
        "LOCAL_DIR": local_dir,
        "USERNAME": login_name(),
        "REAL_UID": str(os.getuid()),
        "REAL_GID": str(os.getgid()),
        "PID": str(os.getpid()),
        "PPID": str(os.getppid()),
    }


def subsystem_facts(subsystem: str) -> dict[str, str]:
    """The macros by which a file tells which program is reading it."""
    reader = subsystem.upper() or "TOOL"
    return {
        "SUBSYSTEM": reader,
        "CONDOR_VERSION": ".".join(map(str, HTCONDOR_VERSION)),
        "IsWindows": "false",
        **{f"Is{name.title()}": str(name == reader).lower() for name in SUBSYSTEMS},
    }


def _memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *memory_limits()])


def _free_bytes(folder: str) -> int:
    folder = os.path.abspath(folder)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize
