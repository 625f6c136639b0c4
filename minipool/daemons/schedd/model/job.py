"""A job in the queue. It changes only through its methods, which also mark it for saving."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.records import (
    Checkpoint,
    JobEvent,
    JobRecord,
    NodeUse,
    RunRecord,
    Span,
)
from minipool.daemons.schedd.model.traits import Traits
from minipool.languages.classad import ClassAd
from minipool.protocol.codes import Status
from minipool.protocol.ids import RunId
from minipool.protocol.message import Ad

if TYPE_CHECKING:
    from minipool.daemons.schedd.model.autoclusters import AutoCluster
    from minipool.daemons.schedd.model.queue import Cluster

MAX_STORY_LENGTH = 1000
_ROUTINE_EVENTS = ("checkpointed", "checkpoint_failed")


class Job:
    def __init__(self, cluster: "Cluster", proc: int, record: JobRecord) -> None:
        self.cluster, self.proc, self.record = cluster, proc, record
        self._dirty = cluster.queue.dirty_jobs
        self.changes = record.changes  # to the attributes that it was submitted with
        self.status: int = self.get("JobStatus")
        self.attempt = Attempt.from_record(record.attempt, self._mark) if record.attempt else None
        self.autocluster: AutoCluster | None = None  # set while it waits for a match
        if cluster.shares_traits and not record.changes:
            self.traits = cluster.traits

    def __str__(self) -> str:
        return f"{self.cluster.id}.{self.proc}"

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.ad())

    @property
    def in_queue(self) -> bool:
        return self.cluster.jobs.get(self.proc) is self

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, unevaluated, by its exact spelling: quicker than building the ad."""
        if name in self.changes:
            return self.changes[name]
        record = self.cluster.record
        value = record.columns[name][self.proc] if name in record.columns else record.ad.get(name)
        return default if value is None else value

    def ad(self, proc: int | None = None, overlay: Ad | None = None) -> ClassAd:
        """Its whole ad. A gang has one for each of its procs."""
        changes = self.changes | overlay if overlay else self.changes
        return self.cluster.job_ad(self.proc if proc is None else proc, changes)

    def run_id(self, node: int) -> RunId:
        return RunId(self.cluster.id, self.proc, self.record.attempts, node)

    def prediction_key(self, nodes: int) -> tuple[str, str, int, float | None]:
        """What the predictor of run times tells jobs apart by."""
        traits = self.traits
        return self.cluster.record.owner, traits.executable, traits.cpus * nodes, traits.stated

    def to_record(self) -> JobRecord:
        self.record.attempt = self.attempt.to_record() if self.attempt else None
        return self.record

    def set(self, attributes: Ad | None = None, /, **named: object) -> None:
        """Sets attributes that the schedd keeps. Unlike `edit`, it leaves the traits alone."""
        self._mark()
        self.changes.update(attributes | named if attributes else named)

    def add(self, name: str, amount: float) -> None:
        self._mark()
        self.changes[name] = self.get(name, 0) + amount

    def count(self, name: str, label: str) -> None:
        """Adds one to `label` in an attribute that is a nested ad of counts."""
        counts = dict(re.findall(r"(\w+) = (\d+)", str(self.changes.get(name, ""))))
        counts[label] = int(counts.get(label, 0)) + 1
        self.set({name: {"expr": f"[ {'; '.join(f'{k} = {n}' for k, n in counts.items())} ]"}})

    def edit(self, attributes: Ad) -> None:
        self._mark()
        self.changes.update(attributes)
        self.traits = Traits(self.ad())

    def unset(self, *names: str) -> None:
        self._mark()
        for name in names:
            self.changes.pop(name, None)
            if self.get(name) is not None:
                self.changes[name] = None

    def set_status(self, status: int, stage: int, wall: float) -> None:
        self._mark()
        self.changes["LastJobStatus"] = self.status
        self.changes["JobStatus"] = self.status = status
        self.changes["EnteredCurrentStatus"] = int(wall)
        self.cluster.queue.set_stage(self, stage)

    def begin_attempt(self, runs: list[RunRecord], private: list[str], wall: float) -> Attempt:
        self._mark()
        self.record.attempts = number = self.record.attempts + 1
        restored = self.record.checkpoints[-1].name if self.record.checkpoints else None
        self.attempt = Attempt(self._mark, number, runs, wall, self.traits.lease, restored, private)
        return self.attempt

    def end_attempt(self, wall: float) -> None:
        self._mark()
        self.attempt = None
        self.record.last_ended = None if self.status == Status.COMPLETED else wall

    def set_checkpoints(self, checkpoints: list[Checkpoint]) -> None:
        self._mark()
        self.record.checkpoints = checkpoints

    def set_spans(self, spans: dict[str, Span] | None) -> None:
        self._mark()
        self.record.spans = spans

    def set_uses(self, uses: list[NodeUse]) -> None:
        self._mark()
        self.record.uses = uses

    def add_event(self, event: JobEvent) -> None:
        self._mark()
        story = self.record.story
        story.append(event)
        if len(story) > MAX_STORY_LENGTH:
            # Routine checkpoints go first: the causes of evictions are what people look for.
            del story[next((i for i, old in enumerate(story) if old.kind in _ROUTINE_EVENTS), 0)]

    def _mark(self) -> None:
        """Has it saved at the end of this turn, and materializes it if it was untouched."""
        if self not in self._dirty:
            self._dirty[self] = None
            if self.cluster.is_untouched(self.proc):
                self.cluster.jobs[self.proc] = self
