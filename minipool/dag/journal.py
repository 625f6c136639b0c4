"""`FILE.journal`: a run's plan and then its events, a line of JSON each.

The plan holds the DAG as it was read, so editing the DAG file does not disturb a run. An event is
synced only if the pool could not supply it again.
"""

import fcntl
import os

import msgspec

from minipool.dag.core import DagCore
from minipool.dag.events import DagEvent
from minipool.dag.model import Dag, DagError
from minipool.system import files

JOURNAL_FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


class RunPlan(_Versioned):
    run: str  # tells this run from every other, in any pool
    dag: Dag
    rescue_number: int  # of the file that it writes if it fails


class DagJournal:
    """A run's journal, locked so that only one runs the DAG. `plan` is set unless it `is_empty`."""

    plan: RunPlan

    def __init__(self, dag_path: str) -> None:
        self.dag_path, self._path = dag_path, f"{dag_path}.journal"
        self.is_empty = True
        self._events: list[DagEvent] = []
        self._file = open(self._path, "a+b")  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DagError(f"{dag_path} is already running; wait for it, or remove it") from None
        try:
            self._read()
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DagError(f"{self._path} is damaged ({error}). Restore or delete it.") from None

    def replay(self) -> DagCore:
        """The run as it stood when the journal was opened."""
        core = DagCore(self.plan.dag)
        for event in self._events:
            core.apply(event)
        return core

    def begin(self, plan: RunPlan) -> None:
        self.plan, self._events, self.is_empty = plan, [], False
        self._file.truncate(0)
        self.append(plan, sync=True)
        files.sync_folder(os.path.dirname(self._path))

    def append(self, record: DagEvent | RunPlan, sync: bool) -> None:
        self._file.write(msgspec.json.encode(record) + b"\n")
        self._file.flush()
        if sync:
            files.sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _read(self) -> None:
        self._file.seek(0)
        data = self._file.read()
        whole = data.rfind(b"\n") + 1  # a crash may have torn the last line
        first, _, rest = data[:whole].partition(b"\n")
        if first:
            if msgspec.json.decode(first, type=_Versioned).format > JOURNAL_FORMAT:
                raise DagError(f"{self._path} was written by a newer minipool. Upgrade this one.")
            self.plan, self.is_empty = msgspec.json.decode(first, type=RunPlan), False
            self._events = msgspec.json.Decoder(DagEvent).decode_lines(rest)
        self._file.truncate(whole)
