"""Keeps a queue that was put back from a copy from issuing job ids a second time.

Nothing says how many were issued after the copy was made, so it skips more than can have been. A
copy is told by a file's change time, which no program that copies files can preserve.
"""

import contextlib
import logging
import math
import os
import time

from minipool.daemons.schedd.storage.database import MAX_CLUSTER
from minipool.daemons.schedd.storage.store import Store
from minipool.system.home import Home, read_document, write_document

LEAST_SKIPPED = 1_000_000
# Times the root of the copy's age in seconds. A copy that is restored twice thus starts higher the
# second time, and one that is years old still leaves most of the numbers.
SKIPPED_BY_AGE = 10_000

log = logging.getLogger(__name__)


def skip_if_copied(home: Home, store: Store) -> bool:
    """Moves the next cluster number on if the queue is not the latest one. Returns whether."""
    try:
        seal = read_document(home.seal_file)
    except FileNotFoundError:
        return False
    last = store.last_cluster()
    with contextlib.suppress(FileNotFoundError, KeyError):
        changed = home.seal_file.with_name(seal["stamp"]).stat().st_ctime_ns
        if changed == seal["changed"] and last >= seal["last_cluster"]:
            return False
    last, age = max(last, seal["last_cluster"]), max(0.0, time.time() - seal["time"])
    skipped = LEAST_SKIPPED + round(SKIPPED_BY_AGE * math.sqrt(age))
    last += min(skipped, (MAX_CLUSTER - last) // 2)
    store.set_last_cluster(last)
    log.info("The queue is a copy, which may be out of date. The next cluster is %d", last + 1)
    return True


def seal(home: Home, store: Store) -> None:
    """Marks the queue as the latest. A crash leaves either the old mark or the new."""
    stamp = home.seal_file.with_name(f"stamp-{os.urandom(6).hex()}")
    with contextlib.suppress(OSError):  # on a full disk, the old one stays
        write_document(stamp, {})
        facts = {"stamp": stamp.name, "changed": stamp.stat().st_ctime_ns, "time": time.time()}
        write_document(home.seal_file, facts | {"last_cluster": store.last_cluster()})
        for old in set(stamp.parent.glob("stamp-*")) - {stamp}:
            old.unlink()
