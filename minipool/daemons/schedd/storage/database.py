"""The queue's SQLite file: its schema, its version, and reading it."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import msgspec

from minipool.daemons.schedd.model.actions import PastJob, StoredCluster
from minipool.daemons.schedd.model.records import ClusterRecord, JobRecord
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId

# The n-th turns a queue of format n + 1 into the next format. It must not commit. A field that is
# added at the end of a record, with a default, needs none.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = []
QUEUE_FORMAT = len(MIGRATIONS) + 1
PROC_BITS = 24  # a job's key is its cluster, then its proc
PROC_MASK = (1 << PROC_BITS) - 1
MAX_CLUSTER = 2**31
CACHED_CLUSTERS = 16
MAX_SORTED_JOBS = 20_000  # a larger cluster's history is found sooner by going through the whole

SCHEMA = f"""
BEGIN;
CREATE TABLE clusters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    token TEXT NOT NULL,
    count INTEGER NOT NULL,
    finished REAL,
    record BLOB NOT NULL,
    UNIQUE (owner, token)
);
CREATE INDEX clusters_by_end ON clusters (finished, count);
CREATE TABLE jobs (
    key INTEGER PRIMARY KEY,
    stage INTEGER NOT NULL,
    departure INTEGER,
    record BLOB NOT NULL
);
CREATE INDEX jobs_by_departure ON jobs (departure) WHERE departure IS NOT NULL;
CREATE TABLE unsynced_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    path TEXT NOT NULL,
    start INTEGER NOT NULL,
    text BLOB NOT NULL
);
PRAGMA user_version = {QUEUE_FORMAT};
COMMIT;
"""

decode_job = msgspec.msgpack.Decoder(JobRecord).decode
decode_cluster = msgspec.msgpack.Decoder(ClusterRecord).decode


def open_database(path: Path | str, create: bool = True) -> sqlite3.Connection:
    """Opens the queue in the present format. With `create`, a blank file gets the tables."""
    connection = sqlite3.connect(path, isolation_level=None)
    [(version,)] = connection.execute("PRAGMA user_version")
    if version > QUEUE_FORMAT:
        raise MinipoolError(f"{path} was written by a newer minipool. Upgrade this one.")
    if version == 0 and not create:
        raise sqlite3.DatabaseError("it has no queue's tables")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # which only macOS needs
    connection.execute("PRAGMA journal_size_limit = 16777216")
    if version == 0:
        connection.executescript(SCHEMA)
    elif version < QUEUE_FORMAT:
        _migrate(connection, version, f"{path}.format-{version}")
    return connection


def _migrate(connection: sqlite3.Connection, version: int, backup: str) -> None:
    """Updates an older queue wholly or not at all, and keeps a copy for the older release."""
    with closing(sqlite3.connect(backup)) as copy:
        connection.backup(copy)
    with connection:
        connection.execute("BEGIN")
        for migration in MIGRATIONS[version - 1 :]:
            migration(connection)
        connection.execute(f"PRAGMA user_version = {QUEUE_FORMAT}")


def key_range(job: JobId) -> tuple[int, int]:
    first = job.cluster << PROC_BITS
    return (first, first | PROC_MASK) if job.proc is None else (first | job.proc,) * 2


class QueueReader:
    """The `Archive` that the core reads, and the file server's view of live attempts."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.cached_cluster = lru_cache(CACHED_CLUSTERS)(self._load_cluster)

    def last_cluster(self) -> int:
        row = self.connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'clusters'")
        return int((row.fetchone() or (0,))[0])

    def queued_clusters(self) -> Iterator[StoredCluster]:
        query = self.connection.execute
        for number, blob in query("SELECT id, record FROM clusters WHERE finished IS NULL"):
            keys = key_range(JobId(number))
            within = "FROM jobs WHERE key BETWEEN ? AND ?"
            stages = query(f"SELECT key & {PROC_MASK}, stage {within}", keys).fetchall()
            live = query(f"SELECT key & {PROC_MASK}, record {within} AND departure IS NULL", keys)
            jobs = {proc: decode_job(record) for proc, record in live}
            yield StoredCluster(decode_cluster(blob), stages, jobs)

    def submitted(self, owner: str, token: str) -> tuple[int, int] | None:
        sql = "SELECT id, count FROM clusters WHERE owner = ? AND token = ?"
        row: tuple[int, int] | None = self.connection.execute(sql, (owner, token)).fetchone()
        return row

    def cluster(self, cluster: int) -> ClusterRecord | None:
        try:
            return self.cached_cluster(cluster) if 0 < cluster < MAX_CLUSTER else None
        except KeyError:
            return None

    def job(self, cluster: int, proc: int) -> JobRecord | None:
        if not (0 < cluster < MAX_CLUSTER and 0 <= proc <= PROC_MASK):
            return None
        key = cluster << PROC_BITS | proc
        row = self.connection.execute("SELECT record FROM jobs WHERE key = ?", (key,)).fetchone()
        return decode_job(row[0]) if row else None

    def is_queued(self, cluster: int, proc: int | None) -> bool:
        """Whether a job is still in the queue, or with `proc` None, any job of the cluster."""
        if not (0 < cluster < MAX_CLUSTER and 0 <= (proc or 0) <= PROC_MASK):
            return False
        query = self.connection.execute
        sql = "SELECT 1 FROM clusters WHERE id = ? AND finished IS NULL"
        live = query(sql, (cluster,)).fetchone() is not None
        if not live or proc is None:
            return live
        sql = "SELECT 1 FROM jobs WHERE key = ? AND departure IS NOT NULL"
        return query(sql, (cluster << PROC_BITS | proc,)).fetchone() is None

    def records_since(self, time: float) -> Iterator[bytes]:
        """The clusters that have had a job in the queue since then, as they are stored."""
        sql = "SELECT record FROM clusters WHERE finished IS NULL OR finished >= ?"
        return (row[0] for row in self.connection.execute(sql, (time,)))

    def clusters_since(self, time: float) -> list[int]:
        sql = "SELECT id FROM clusters WHERE finished IS NULL OR finished >= ?"
        return sorted(number for (number,) in self.connection.execute(sql, (time,)))

    def departures(self, job: JobId | None, before: int | None, limit: int) -> dict[int, int]:
        where, values = "departure < ?", [2**62 if before is None else before]
        index = "INDEXED BY jobs_by_departure"
        if job is not None:
            if not 0 <= (job.proc or 0) <= PROC_MASK:
                return {}
            where += " AND key BETWEEN ? AND ?"
            values += key_range(job)
            # Left to choose, SQLite reads all of history in order rather than sort a few rows.
            if job.proc is not None or self.cached_cluster(job.cluster).count <= MAX_SORTED_JOBS:
                index = "NOT INDEXED"
        sql = f"SELECT departure, stage FROM jobs {index} WHERE {where} ORDER BY departure DESC"
        rows = self.connection.execute(f"{sql} LIMIT ?", (*values, limit))
        return dict(rows)

    def past_job(self, order: int) -> PastJob | None:
        sql = "SELECT key, record FROM jobs WHERE departure = ?"
        for key, blob in self.connection.execute(sql, (order,)).fetchall():
            cluster = self.cached_cluster(key >> PROC_BITS)
            return PastJob(order, cluster, key & PROC_MASK, decode_job(blob))
        return None

    def history(self, ids: list[JobId], before: int | None, limit: int) -> list[PastJob]:
        found = {order for job in ids or (None,) for order in self.departures(job, before, limit)}
        return list(filter(None, map(self.past_job, sorted(found, reverse=True)[:limit])))

    def stage_counts(self, job: JobId) -> dict[int, int]:
        sql = "SELECT stage, count(*) FROM jobs WHERE key BETWEEN ? AND ? GROUP BY stage"
        return dict(self.connection.execute(sql, key_range(job)))

    def _load_cluster(self, cluster: int) -> ClusterRecord:
        sql = "SELECT record FROM clusters WHERE id = ?"
        if (row := self.connection.execute(sql, (cluster,)).fetchone()) is None:
            raise KeyError(cluster)  # so that absence is not cached
        return decode_cluster(row[0])
