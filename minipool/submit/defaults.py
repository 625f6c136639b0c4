"""The ad of a job that asks for nothing, and the Requirements that follow from an ad."""

import os
from collections.abc import Collection, Iterable

from minipool.protocol.codes import SUBMIT_SIDE_UNIVERSES, Universe
from minipool.submit.cluster import PlainAd

GRID, JAVA, VM = 9, 10, 13  # universes that only a dry run accepts
NO_FILE = "/dev/null"

_HOST = os.uname()
_ARCH_NAMES = {"x86_64": "X86_64", "amd64": "X86_64", "i686": "INTEL", "i386": "INTEL"}
ARCH = _ARCH_NAMES.get(_HOST.machine, _HOST.machine)
OPSYS = "MACOS" if _HOST.sysname == "Darwin" else _HOST.sysname.upper()


def default_ad(cluster_id: int, cwd: str) -> PlainAd:
    """Everything but Cmd and Requirements."""
    return {
        "MyType": "Job",
        "ClusterId": cluster_id,
        "JobUniverse": Universe.VANILLA,
        "Iwd": cwd,
        "Environment": "",
        "In": NO_FILE,
        "Out": NO_FILE,
        "Err": NO_FILE,
        "MinHosts": 1,
        "MaxHosts": 1,
        "RequestCpus": 1,
        "RequestMemory": 128,
        "RequestMemoryDefaulted": True,
        "RequestDisk": 1024,
        "Rank": 0.0,
        "JobPrio": 0,
        "ShouldTransferFiles": "IF_NEEDED",
        "WhenToTransferOutput": "ON_EXIT",
        "TransferExecutable": True,
    }


def requirements(
    universe: int,
    transfer: str,
    resources: Iterable[str] = (),
    wanted: str = "",
    mentioned: Collection[str] = (),
) -> str:
    """The user's expression `wanted`, and the clauses that every such job needs.

    `resources` are those requested beside CPUs, memory and disk. `mentioned` holds the
    lower-case names that `wanted` refers to.
    """
    clauses = [f"({wanted})"] if wanted else []
    if universe in SUBMIT_SIDE_UNIVERSES:  # these run outside any slot
        return " && ".join(clauses) or "true"
    if "arch" not in mentioned:
        clauses.append(f'(TARGET.Arch == "{ARCH}")')
    if not any(name.startswith("opsys") for name in mentioned):
        clauses.append(f'(TARGET.OpSys == "{OPSYS}")')
    for name in ("Cpus", "Memory", "Disk", *resources):
        clauses.append(f"(TARGET.{name} >= Request{name})")
    if universe == Universe.STANDARD:
        clauses.append("TARGET.HasCRIU")
    if transfer == "NO" and "filesystemdomain" not in mentioned:
        clauses.append("(TARGET.FileSystemDomain == MY.FileSystemDomain)")
    return " && ".join(clauses)
