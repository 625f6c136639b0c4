"""The ad of a job that asks for nothing, and the Requirements that follow from an ad."""

import os
from collections.abc import Collection, Iterable

from minipool.languages.submit.cluster import PlainAd
from minipool.protocol.codes import NULL_FILE, SUBMIT_SIDE_UNIVERSES, Universe
from minipool.system.host import arch_name, opsys_name

ARCH = arch_name(os.uname().machine)
OPSYS = opsys_name(os.uname().sysname)
_SHARES_FILES = "TARGET.FileSystemDomain == MY.FileSystemDomain"


def default_ad(cluster_id: int, cwd: str) -> PlainAd:
    """What every job's ad starts as. It lacks only Cmd and Requirements."""
    return {
        "MyType": "Job",
        "ClusterId": cluster_id,
        "JobUniverse": Universe.VANILLA,
        "Iwd": cwd,
        "Environment": "",
        "In": NULL_FILE,
        "Out": NULL_FILE,
        "Err": NULL_FILE,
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
    checkpoints_files: bool = False,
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
        clauses.append(f"({_SHARES_FILES})")
    elif transfer == "IF_NEEDED" and checkpoints_files:
        clauses.append(f"(MY.CheckpointInPlace =!= true || {_SHARES_FILES})")
    return " && ".join(clauses)
