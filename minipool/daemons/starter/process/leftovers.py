"""Ends what a starter has left: its successor does this first, and it does so itself at exit."""

import glob
import os
import shutil
import time
from pathlib import Path

from minipool.daemons.starter.loop import log
from minipool.daemons.starter.process import system, tree
from minipool.daemons.starter.process.cgroups import Cgroup, find_cgroups
from minipool.daemons.starter.process.tracker import SERIAL_BITS, name_prefix
from minipool.mpi import mpich

ID_BITS = 62 - SERIAL_BITS
KILL_WAIT_SECONDS = 5.0


def new_starter_id(record: Path) -> int:
    """Kills what the starter in `record` has left, and records a new id for this one."""
    if record.exists() and (text := record.read_text()).isdecimal():
        kill_leftovers(int(text))
    starter_id = 1 << ID_BITS | int.from_bytes(os.urandom(8)) % (1 << ID_BITS)
    # Written over the old one, which a full disk still allows. Every id has as many digits.
    with open(os.open(record, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(str(starter_id))
    return starter_id


def kill_leftovers(starter_id: int) -> None:
    """Kills every process of a starter's jobs, and waits until they are gone or stuck for good."""
    cgroups = find_cgroups(name_prefix(starter_id))
    deadline = time.monotonic() + KILL_WAIT_SECONDS
    while pids := _survivors(starter_id, cgroups):
        for pid in pids:
            mpich.remove_segments(mpich.mapped_segments(pid))
        for cgroup in cgroups:
            cgroup.stop_forks()
        system.kill_together(pids)
        if time.monotonic() > deadline:
            log(f"These processes of old jobs were killed, but have not gone: {pids}")
            break
        time.sleep(0.005)
    for cgroup in cgroups:
        cgroup.remove()
    for directory in glob.glob(f"{system.shared_memory_folder()}/{name_prefix(starter_id)}*"):
        shutil.rmtree(directory, ignore_errors=True)


def _survivors(starter_id: int, cgroups: list[Cgroup]) -> list[int]:
    def is_tagged(pid: int) -> bool:
        tags = system.tags_of(pid)
        return any(tag is not None and tag >> SERIAL_BITS == starter_id for tag in tags)

    own = os.getpid()
    table = [process for process in system.process_table() if process.pid != own]
    confined = {pid for cgroup in cgroups for pid in cgroup.pids()}
    roots = [p for p in table if p.parent == own or p.pid in confined or is_tagged(p.pid)]
    return [p.pid for p in tree.ProcessTable(table).with_descendants(roots) if not p.zombie]
