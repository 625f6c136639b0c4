"""Ends what a starter has left: its successor does this first, and it does so itself at exit."""

import glob
import os
import shutil
import signal
import time
from pathlib import Path

from minipool.daemons.starter.loop import log
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.cgroups import Cgroup, find_cgroups
from minipool.daemons.starter.process.tree import (
    SERIAL_BITS,
    ProcessTable,
    family_prefix,
    send_signal,
)
from minipool.mpi import mpich

FAMILY_BITS = 62 - SERIAL_BITS
PATIENCE_SECONDS = 5.0


def begin_family(record: Path) -> int:
    """Kills the recorded family of tags, then records a new one."""
    if record.exists() and (text := record.read_text()).isdecimal():
        kill_family(int(text))
    family = 1 << FAMILY_BITS | int.from_bytes(os.urandom(8)) % (1 << FAMILY_BITS)
    # Written over the old one, which a full disk still allows. Every family has as many digits.
    with open(os.open(record, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(str(family))
    return family


def kill_family(family: int) -> None:
    """Returns once none is left, or those left are stuck in the kernel and will never run again."""
    cgroups = find_cgroups(family_prefix(family))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while pids := _survivors(family, cgroups):
        for pid in pids:
            mpich.remove_segments(mpich.mapped_segments(pid))
        for cgroup in cgroups:
            cgroup.kill()
        send_signal(pids, signal.SIGKILL)
        if time.monotonic() > deadline:
            log(f"These processes of old jobs were killed, but have not gone: {pids}")
            break
        time.sleep(0.005)
    for cgroup in cgroups:
        cgroup.remove()
    for directory in glob.glob(f"{system.shared_memory_folder()}/{family_prefix(family)}*"):
        shutil.rmtree(directory, ignore_errors=True)


def _survivors(family: int, cgroups: list[Cgroup]) -> list[int]:
    def is_tagged(pid: int) -> bool:
        tags = (system.limit_tag(pid), system.environment_tag(pid))
        return any(tag is not None and tag >> SERIAL_BITS == family for tag in tags)

    own = os.getpid()
    table = [process for process in system.process_table() if process.pid != own]
    confined = {pid for cgroup in cgroups for pid in cgroup.pids()}
    roots = [p for p in table if p.parent == own or p.pid in confined or is_tagged(p.pid)]
    return [p.pid for p in ProcessTable(table).with_descendants(roots) if not p.zombie]
