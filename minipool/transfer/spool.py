"""The spool's layout, and what the schedd's shell does to keep it clean.

    CLUSTER/PROC/checkpoints/NAME/NODE/   one node's part: manifest, files/ and side/
    CLUSTER/PROC/appended/                how much of each run's output has come back
    drafts/                               where each process may have left half-written files

Beside the spool, which only the daemons may enter, is areas/CLUSTER/, for remote submits.

Deleting a large file takes a while, so a folder is only renamed here, and a thread deletes it.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minipool.system.home import LEDGERS, Home
from minipool.system.rights import account_of
from minipool.transfer.drafts import remove_orphans
from minipool.transfer.names import DRAFT_PREFIX

# How long the files of a remote submit wait to be fetched, once its last job has left the queue.
AREA_RETENTION_DAYS = 30
_NOBODY = 65534
_REMOVED = "removed-"
_deleter = ThreadPoolExecutor(1, "delete")


def job_directory(home: Home, cluster: int, proc: int) -> Path:
    return home.spool / f"{cluster}/{proc}"


def checkpoint_directory(home: Home, cluster: int, proc: int, name: str = "") -> Path:
    return job_directory(home, cluster, proc) / "checkpoints" / name


def areas_directory(home: Home) -> Path:
    return home.root / "areas"


def make_job_directory(home: Home, cluster: int, proc: int) -> Path:
    directory = job_directory(home, cluster, proc)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def make_ledger_directory(home: Home, cluster: int, proc: int) -> Path:
    directory = make_job_directory(home, cluster, proc) / LEDGERS
    directory.mkdir(exist_ok=True)
    return directory


def prune_checkpoints(home: Home, cluster: int, proc: int, keep: Collection[str]) -> None:
    """Removes every other checkpoint of the job, one that lacks some nodes' parts included."""
    for path in checkpoint_directory(home, cluster, proc).glob("*"):
        if path.name not in keep and not path.name.startswith(DRAFT_PREFIX):
            _remove(path, home.spool)


def remove_job(home: Home, cluster: int, proc: int) -> None:
    _remove(job_directory(home, cluster, proc), home.spool)


def remove_cluster(home: Home, cluster: int) -> None:
    _remove(home.spool / str(cluster), home.spool)
    _renew_area(home, cluster)


def sweep(home: Home, live: Callable[[int, int | None], bool]) -> None:
    """Clears what crashes left. `live(cluster, None)` asks whether any of its jobs is queued.

    It also ends the retention of remote submits' files, so call it every hour or so.
    """
    remove_orphans(home)
    for top in (home.spool, areas_directory(home)):
        for leftover in top.glob(f"{_REMOVED}*"):
            _delete_later(leftover)
    for cluster in _numbers_in(home.spool):
        if not live(cluster, None):
            remove_cluster(home, cluster)
        for proc in _numbers_in(home.spool / str(cluster)):
            if not live(cluster, proc):
                remove_job(home, cluster, proc)
    expiry = time.time() - AREA_RETENTION_DAYS * 86400
    for cluster in _numbers_in(areas_directory(home)):
        if live(cluster, None):
            _renew_area(home, cluster)
        directory = areas_directory(home) / str(cluster)
        with contextlib.suppress(FileNotFoundError):
            if directory.stat().st_mtime < expiry:
                _remove(directory, directory.parent)


def reown_areas(home: Home) -> None:
    """Gives each user the areas that were stored when all who had no account acted as nobody."""
    for area in areas_directory(home).glob("[0-9]*/*.*") if os.getuid() == 0 else ():
        with contextlib.suppress(OSError):
            if area.lstat().st_uid != _NOBODY:
                continue
            uid, gid, _ = account_of(area.name.rpartition(".")[0])
            # The top goes last, so that the next start finishes what a crash cut short.
            for _, folders, files, folder in os.fwalk(area, topdown=False):
                for name in (*folders, *files):
                    if os.lstat(name, dir_fd=folder).st_uid == _NOBODY:
                        os.chown(name, uid, gid, dir_fd=folder, follow_symlinks=False)
            os.lchown(area, uid, gid)


def _renew_area(home: Home, cluster: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.utime(areas_directory(home) / str(cluster))


def _numbers_in(directory: Path) -> list[int]:
    return [int(path.name) for path in directory.glob("*") if path.name.isdecimal()]


def _remove(directory: Path, top: Path) -> None:
    try:
        _delete_later(directory.rename(top / f"{_REMOVED}{os.urandom(8).hex()}"))
    except FileNotFoundError:
        pass
    except OSError:  # even a rename needs room
        shutil.rmtree(directory, ignore_errors=True)


def _delete_later(directory: Path) -> None:
    _deleter.submit(shutil.rmtree, directory, ignore_errors=True)
