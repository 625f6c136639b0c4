"""Opens a home's queue, and tells a new pool from one whose queue has been lost.

The schedd deletes what the spool holds for jobs that are not queued. It must therefore never run
on a queue that has forgotten its jobs.
"""

import logging
import os
import sqlite3

from minipool.daemons.schedd.storage.database import open_database
from minipool.daemons.schedd.storage.reserve import ReserveFile
from minipool.daemons.schedd.storage.store import Store
from minipool.errors import MinipoolError
from minipool.system.files import sync_folder
from minipool.system.home import Home
from minipool.transfer import spool

_CLUSTERS = "[0-9]*"
_MAGIC = b"SQLite format 3\0"

log = logging.getLogger(__name__)


def open_queue(home: Home, reserve: ReserveFile) -> Store:
    """Opens or makes the queue. Raises, changing nothing, if it is missing, emptied or damaged."""
    try:
        if not _has_had_queue(home, reserve):
            _create(home)
        _check_file(home)
        store = Store(_connect(home, reserve))
    except (sqlite3.OperationalError, OSError) as error:
        raise MinipoolError(f"Cannot open the queue in {home.queue_file}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise _lost_queue_error(home, f"is damaged ({error})") from None
    _move_unknown_spools(home, store.last_cluster())
    return store


def _lost_queue_error(home: Home, problem: str) -> MinipoolError:
    return MinipoolError(
        f"The queue in {home.queue_file} {problem}. Nothing was deleted. Restore it from a "
        f"backup. Or, to start with no jobs, move the folders state, spool and areas out of "
        f"{home.root}."
    )


def _has_had_queue(home: Home, reserve: ReserveFile) -> bool:
    write_ahead_log = home.queue_file.with_suffix(".db-wal")
    traces = (home.queue_file, write_ahead_log, reserve.path, spool.areas_directory(home))
    return any(path.exists() for path in traces) or any(home.spool.glob(_CLUSTERS))


def _create(home: Home) -> None:
    """Makes the queue under another name first, so that an empty one always means a loss."""
    draft = home.queue_file.with_name("new-queue.db")
    open_database(draft).close()
    draft.rename(home.queue_file)
    sync_folder(home.queue_file.parent)


def _check_file(home: Home) -> None:
    """Refuses a bad file before SQLite, which deletes the write-ahead log of an empty one."""
    try:
        with open(home.queue_file, "rb") as file:
            start = file.read(len(_MAGIC))
    except FileNotFoundError:
        raise _lost_queue_error(home, "is missing") from None
    if start != _MAGIC:
        raise _lost_queue_error(home, "is not a database" if start else "is empty")


def _connect(home: Home, reserve: ReserveFile) -> sqlite3.Connection:
    """Opens the database, with room from the reserve if SQLite's index of its log needs it."""
    while True:
        try:
            return open_database(home.queue_file, create=False)
        except sqlite3.OperationalError:
            if not reserve.give_piece():
                raise


def _move_unknown_spools(home: Home, last_cluster: int) -> None:
    """Keeps the checkpoints of jobs that are newer than this copy of the queue."""
    kept = home.spool / f"unknown-jobs-{os.urandom(4).hex()}"
    for folder in list(home.spool.glob(_CLUSTERS)):
        if folder.name.isdecimal() and int(folder.name) > last_cluster:
            kept.mkdir(0o700, exist_ok=True)
            folder.rename(kept / folder.name)
            log.warning("The queue has no cluster %s. Its files are kept in %s", folder.name, kept)
