"""The spool's layout, and what the schedd's shell does to keep it clean.

    CLUSTER/PROC/checkpoints/NAME/NODE/   one node's part: manifest.json, files/ and side/
    CLUSTER/PROC/appended/                how much of each run's output has come home
    drafts/                               where each process may have left half-written files

Removing a large file takes a while, so call these off the control loop where that matters.
"""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from minipool.home import Home


def job_directory(home: Home, cluster: int, proc: int) -> Path:
    return home.spool / f"{cluster}/{proc}"


def checkpoint_directory(home: Home, cluster: int, proc: int, name: str = "") -> Path:
    return job_directory(home, cluster, proc) / "checkpoints" / name


def prune_checkpoints(home: Home, cluster: int, proc: int, keep: Collection[str]) -> None:
    """Removes every other checkpoint of the job, one that is still arriving included."""
    directory = checkpoint_directory(home, cluster, proc)
    for name in names_in(directory):
        if name not in keep:
            _remove(directory / name)


def remove_job(home: Home, cluster: int, proc: int) -> None:
    _remove(job_directory(home, cluster, proc))


def remove_cluster(home: Home, cluster: int) -> None:
    _remove(home.spool / str(cluster))


def sweep(home: Home, live: Callable[[int, int | None], bool]) -> None:
    """Clears what crashes left. `live(cluster, None)` asks whether any of its jobs is queued."""
    for cluster in _numbers_in(home.spool):
        if not live(cluster, None):
            remove_cluster(home, cluster)
        for proc in _numbers_in(home.spool / str(cluster)):
            if not live(cluster, proc):
                remove_job(home, cluster, proc)


def names_in(directory: Path | str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _numbers_in(directory: Path) -> list[int]:
    return [int(name) for name in names_in(directory) if name.isdecimal()]


def _remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
