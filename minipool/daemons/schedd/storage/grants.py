"""The file server's read-only view of the queue: which runs are live, and what their files are."""

import sqlite3
from pathlib import Path

from minipool.daemons.schedd.model.records import folders_of
from minipool.daemons.schedd.storage.database import QueueReader
from minipool.protocol.grant import FileGrant
from minipool.protocol.ids import RunId


class GrantReader:
    def __init__(self, queue_file: Path) -> None:
        uri = f"{queue_file.as_uri()}?mode=ro"
        self._reader = QueueReader(sqlite3.connect(uri, uri=True, isolation_level=None))

    def grant(self, run: RunId) -> FileGrant | None:
        return grant_of(self._reader, run)


def grant_of(reader: QueueReader, run: RunId) -> FileGrant | None:
    """What a run may transfer, or None if it is over: a run is committed before it starts."""
    job = reader.job(run.cluster, run.proc)
    if job is None or (attempt := job.attempt) is None or attempt.number != run.attempt:
        return None
    if not 0 <= run.node < len(attempt.runs) or (record := attempt.runs[run.node]).over:
        return None
    cluster = reader.cached_cluster(run.cluster)
    ad = cluster.ad | cluster.own_ad(record.proc, job.changes) | record.overlay
    machine, nodes = record.claim.machine, len(attempt.runs)
    return FileGrant(
        machine,
        cluster.owner,
        ad,
        record.sandbox,
        nodes,
        attempt.checkpoint,
        attempt.settled,
        folders_of(attempt.runs),
        attempt.private,
    )
