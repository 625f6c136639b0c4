"""Adapts a queue whose home has been moved or copied. Every step is safe to repeat."""

import re
from typing import Any

import msgspec

from minipool.daemons.schedd.handlers import lifecycle, runs
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.storage.database import decode_cluster
from minipool.daemons.schedd.storage.store import Store
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold, Status
from minipool.protocol.execution import Fault


def repoint_paths(store: Store, former: str, present: str) -> None:
    """The files of remote submits and the output of `run` are in the home, under absolute paths."""
    inside = re.compile(rf"(?<![^\s,;='\"]){re.escape(former)}(?=/(areas|output)/)")

    def repointed(value: Any) -> Any:
        return inside.sub(lambda _: present, value) if isinstance(value, str) else value

    sql = "SELECT record FROM clusters WHERE instr(record, ?)"
    for (blob,) in store.connection.execute(sql, (former.encode(),)).fetchall():
        record = decode_cluster(blob)
        record.ad = {name: repointed(value) for name, value in record.ad.items()}
        record.columns = {name: [*map(repointed, old)] for name, old in record.columns.items()}
        row = (msgspec.msgpack.encode(record), record.id)
        store.write("UPDATE clusters SET record = ? WHERE id = ?", row)
    store.commit()


def hold_for_original(state: State, original: str) -> None:
    """The pool that this is a copy of runs the same jobs, on the same files and user logs."""
    text = f"This pool is a copy of the one in {original}, which was running and has this job too"
    for cluster in list(state.queue.clusters.values()):
        for job in map(cluster.view, filter(cluster.holds, range(cluster.size))):
            job.unset("UserLog")
            if job.status not in (Status.REMOVED, Status.COMPLETED):
                lifecycle.hold(state, job, Fault(Hold.SYSTEM_POLICY, 0, text))
    for machine, live in list(state.runs.items()):
        for run in list(live):
            runs.lose_run(state, machine, run, Cause(Evicted.HELD, text))
