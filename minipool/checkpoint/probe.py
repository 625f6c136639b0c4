"""Reads this machine's checkpoint platform.

Only features that a program's own instructions can use are listed. Timers, hypervisors and
mitigations differ between machines that run the same code, and would strand checkpoints.
"""

import os
import subprocess
import sys

from minipool.checkpoint.platform import Platform
from minipool.system.files import read_if_any
from minipool.system.host import arch_name, opsys_name

# Linux's names. Every processor of the architecture has what is left out below these.
_X86 = """pni ssse3 sse4_1 sse4_2 sse4a popcnt cx16 lahf_lm abm movbe aes pclmulqdq rdrand rdseed
    rdtscp rdpid adx fsgsbase xsave xsavec xsaveopt avx f16c fma fma4 xop bmi1 bmi2 avx2 sha_ni
    gfni vaes vpclmulqdq clflushopt clwb movdiri movdir64b rtm"""
_ARM = """fp asimd aes pmull sha1 sha2 sha3 sha512 sm3 sm4 crc32 atomics fphp jscvt fcma lrcpc
    ilrcpc dcpop flagm flagm2 frint paca pacg bti i8mm bf16 mte mops neon vfpv3 vfpv4"""
_FEATURES = frozenset((_X86 + " " + _ARM).split())
_FAMILIES = ("avx512", "avx10", "avx_", "amx_", "asimd", "sve", "sme2")

_DARWIN_NAMES = {"sse3": "pni", "supplementalsse3": "ssse3", "avx1_0": "avx", "avx2_0": "avx2"}


def probe_platform() -> str:
    system = os.uname()
    flags = (
        _darwin_flags() if sys.platform == "darwin" else common_flags(read_if_any("/proc/cpuinfo"))
    )
    return platform_of(system.sysname, system.machine, system.release, flags)


def platform_of(system: str, machine: str, release: str, flags: set[str]) -> str:
    """A platform string. No kernel in use today varies the memory model or the address."""
    features = sorted(flag for flag in flags if flag in _FEATURES or flag.startswith(_FAMILIES))
    name, arch = opsys_name(system), arch_name(machine)
    series = release.partition(".")[0] + ".x"
    return str(Platform(name, arch, series, "normal", "N/A", (*features,)))


def common_flags(cpuinfo: str) -> set[str]:
    """What every processor in /proc/cpuinfo has, since a job may be moved between them."""
    lines = (line.partition(":") for line in cpuinfo.splitlines())
    lists = {flags for name, _, flags in lines if name.strip() in ("flags", "Features")}
    return set.intersection(*(set(flags.split()) for flags in lists)) if lists else set()


def _darwin_flags() -> set[str]:
    listing = subprocess.run(["/usr/sbin/sysctl", "hw.optional"], capture_output=True, text=True)
    lines = (line.partition(": ") for line in listing.stdout.lower().splitlines())
    names = [name.rpartition(".")[2].removeprefix("feat_") for name, _, on in lines if on == "1"]
    return {_DARWIN_NAMES.get(name, name) for name in names}
