"""Writes a turn's changes to the queue's database, in one transaction."""

import contextlib
import re
import sqlite3
from typing import Any

import msgspec

from minipool.daemons.schedd.model import actions
from minipool.daemons.schedd.model.records import JobRecord
from minipool.daemons.schedd.storage import database
from minipool.protocol.ids import JobId

PRUNED_CLUSTERS_AT_ONCE = 200
PRUNED_JOBS_AT_ONCE = 5000

_encode = msgspec.msgpack.Encoder().encode


class Store(database.QueueReader):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        sql = "SELECT max(departure) FROM jobs WHERE departure IS NOT NULL"
        self.unpruned: actions.PruneHistory | None = None  # to be applied again, to go on
        self._departures: int = connection.execute(sql).fetchone()[0] or 0

    def write(self, sql: str, parameters: tuple[object, ...]) -> sqlite3.Cursor:
        self._begin()
        return self.connection.execute(sql, parameters)

    def apply(self, action: actions.StoreAction) -> None:
        """Writes an action, to be durable at `commit`."""
        match action:
            case actions.SaveJobs(rows):
                self._save_jobs(rows)
            case actions.SaveCluster(record):
                self.write(
                    "INSERT INTO clusters VALUES (?, ?, ?, ?, NULL, ?)",
                    (record.id, record.owner, record.token, record.count, _encode(record)),
                )
            case actions.FinishCluster(cluster, time):
                self.write("UPDATE clusters SET finished = ? WHERE id = ?", (time, cluster))
            case actions.PruneHistory():
                self._prune(action)

    def commit(self) -> None:
        if self.connection.in_transaction:
            self.connection.execute("COMMIT")

    def roll_back(self) -> None:
        """Undoes a failed write, and tries to empty SQLite's log so that its space is reused."""
        self.connection.rollback()
        with contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _begin(self) -> None:
        if not self.connection.in_transaction:
            self.connection.execute("BEGIN IMMEDIATE")

    def _save_jobs(self, rows: list[tuple[int, int, int, bool, JobRecord]]) -> None:
        values = []
        for cluster, proc, stage, left, record in rows:
            self._departures += left
            departure = self._departures if left else None
            values.append((cluster << database.PROC_BITS | proc, stage, departure, _encode(record)))
        self._begin()
        self.connection.executemany("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)", values)

    def _prune(self, limits: actions.PruneHistory) -> None:
        """Deletes some of the oldest finished clusters. In others, a job needs its row."""
        finished = "FROM clusters WHERE finished IS NOT NULL"
        kept = self.connection.execute(f"SELECT total(count) {finished}").fetchone()[0]
        oldest = f"SELECT id, count, finished {finished} ORDER BY finished LIMIT ?"
        rows = self.connection.execute(oldest, (PRUNED_CLUSTERS_AT_ONCE,)).fetchall()
        self.unpruned, room = limits if rows else None, PRUNED_JOBS_AT_ONCE
        for cluster, count, time in rows:
            if kept - count < limits.keep_jobs and time >= limits.keep_since:
                self.unpruned = None
                return
            kept -= count
            some = "SELECT key FROM jobs WHERE key BETWEEN ? AND ? LIMIT ?"
            keys = database.key_range(JobId(cluster))
            room -= self.write(f"DELETE FROM jobs WHERE key IN ({some})", (*keys, room)).rowcount
            if not room:
                return
            self.write("DELETE FROM clusters WHERE id = ?", (cluster,))
            self.cached_cluster.cache_clear()

    def set_last_cluster(self, cluster: int) -> None:
        self.write("DELETE FROM sqlite_sequence WHERE name = 'clusters'", ())
        self.write("INSERT INTO sqlite_sequence VALUES ('clusters', ?)", (cluster,))
        self.commit()

    def repoint_paths(self, former: str, present: str) -> None:
        """Mends the absolute paths into a home that has moved: of remote submits, and of `run`."""
        inside = re.compile(rf"(?<![^\s,;='\"]){re.escape(former)}(?=/(areas|output)/)")

        def repointed(value: Any) -> Any:
            return inside.sub(lambda _: present, value) if isinstance(value, str) else value

        sql = "SELECT record FROM clusters WHERE instr(record, ?)"
        for (blob,) in self.connection.execute(sql, (former.encode(),)).fetchall():
            record = database.decode_cluster(blob)
            record.ad = {name: repointed(value) for name, value in record.ad.items()}
            record.columns = {name: [*map(repointed, old)] for name, old in record.columns.items()}
            row = (_encode(record), record.id)
            self.write("UPDATE clusters SET record = ? WHERE id = ?", row)
        self.commit()
