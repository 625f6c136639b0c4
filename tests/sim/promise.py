"""The pool's promise, checked from outside: against the processes, the disk and the users.

Nothing here looks inside a core. Each method is told of one fact, at the moment when it comes true.
"""

import re
from collections import Counter

from minipool.daemons.schedd.model.records import JobRecord
from minipool.protocol.codes import Hold, Status, Universe
from minipool.protocol.ids import JobId, RunId
from tests.sim.programs import Rank
from tests.sim.storage import CORRUPT, Disk
from tests.sim.work import Work
from tests.sim.world import Violation, World

# A joined host that wakes past its lease runs its jobs until its starter's next timer.
WAKING_SECONDS = 1.1

_EVENT = re.compile(rb"^(\d{3}) \((\d+)\.(\d+)\.\d+\) ", re.MULTILINE)
SUBMITTED, EXECUTING, TERMINATED, ABORTED, NODE_EXECUTING = 0, 1, 5, 9, 14


def require(condition: object, text: str) -> None:
    if not condition:
        raise Violation(text)


class Promise:
    def __init__(self, world: World, disk: Disk, sizes: dict[str, tuple[int, int]]) -> None:
        """`sizes` has each machine's CPUs and memory."""
        self._world, self._disk, self._sizes = world, disk, sizes
        self.works: dict[str, Work] = {}
        self.acknowledged: dict[int, Work] = {}
        self.removals: set[JobId] = set()  # what users have asked to remove
        self.corrupted: set[JobId] = set()
        self.being_lost: Counter[str] = Counter()  # machines with a `node lost` on its way
        self.disowned: set[RunId] = set()  # what those had when it was answered
        self.live: list[Rank] = []
        self.spawns: set[tuple[RunId, int]] = set()
        self._attempts: dict[JobId, dict[int, set[int]]] = {}  # and which of their nodes ran
        self._finishes: set[tuple[JobId, int]] = set()  # attempts that did all of their steps
        self._ended: dict[JobId, int] = {}  # with the status
        self.staged: set[str] = set()  # the sandboxes that have their inputs
        self._saved: dict[JobId, int] = {}  # the steps in the newest checkpoint that counts

    def work_of(self, cluster: int) -> Work:
        record = self._disk.reader.cluster(cluster)
        if record is None:
            raise Violation(f"cluster {cluster} is in use, but not on the disk")
        return self.works[record.token]

    def on_acknowledged(self, cluster: int, work: Work) -> None:
        require(self.work_of(cluster) is work, f"{work.name} was given another's number")
        self.acknowledged[cluster] = work

    def on_spawn(self, rank: Rank) -> None:
        run, job, work = rank.run, JobId(*rank.run[:2]), self.work_of(rank.run.cluster)
        record = self._disk.reader.job(run.cluster, run.proc)
        require(record and record.attempts >= run.attempt, f"{run} started before its commit")
        require((run, rank.serial) not in self.spawns, f"{run} was started twice")
        is_stale = self._is_disowned(rank)
        require(is_stale or job not in self._ended, f"{run} started after its job's end")
        for other in self.live:
            rival = other.run[:2] == run[:2] and other.run.attempt != run.attempt
            if other.run == run or (rival and not is_stale and not self._is_excused(other)):
                raise Violation(f"{run} started while {other.run} lives on {other.machine}")
        if work.sandbox:
            require(rank.directory in self.staged, f"{run} started without its inputs")
        if job not in self.corrupted and not is_stale:
            saved = self._saved.get(job, 0)
            require(rank.sandbox.saved >= saved, f"{run} did not restore its checkpoint")
        self.spawns.add((run, rank.serial))
        self._attempts.setdefault(job, {}).setdefault(run.attempt, set()).add(run.node)
        self.live.append(rank)
        rank.on_gone = lambda: self.live.remove(rank)
        self._check_room(rank, work)

    def on_files_taken(self, directory: str) -> None:
        for rank in self.live:
            writes = rank.directory == directory and not self._is_excused(rank)
            require(not writes, f"files were taken from {directory} while {rank.run} lives")

    def on_finish(self, run: RunId) -> None:
        self._finishes.add((JobId(*run[:2]), run.attempt))

    def on_commit(self, jobs: list[JobId]) -> None:
        for job in jobs:
            require(job not in self._ended, f"{job} was changed after its end")
            record = self._disk.reader.job(job.cluster, job.proc or 0)
            assert record is not None
            status = record.changes.get("JobStatus")
            if status == Status.HELD:
                self._check_hold(job, record)
            if record.checkpoints:
                self._saved[job] = self.check_checkpoints(job, record)
            if not self._disk.reader.is_queued(*job):
                self._check_end(job, record)

    def check_checkpoints(self, job: JobId, record: JobRecord) -> int:
        """Returns the steps in the newest."""
        nodes, steps = self.work_of(job.cluster).nodes, {0}
        for checkpoint in record.checkpoints:
            parts = self._disk.spool.get(job, {}).get(checkpoint.name, {})
            steps = set(parts.values()) - {CORRUPT}
            whole = len(parts) == nodes and len(steps) <= 1
            require(whole, f"checkpoint {checkpoint.name} of {job} counts, but holds {parts}")
        return min(steps, default=0)

    def check_at_rest(self, undisturbed: bool) -> None:
        """Once the queue is empty. With `undisturbed`, nothing should have cost a job its work."""
        require(not self.live, f"processes are left: {[str(rank.run) for rank in self.live]}")
        events: dict[JobId, list[int]] = {}
        for path, log in self._disk.logs.items():
            require(log.text == log.committed, f"{path} is incomplete")
            for number, cluster, proc in _EVENT.findall(log.text):
                events.setdefault(JobId(int(cluster), int(proc)), []).append(int(number))
        stored = [row[0] for row in self._disk.connection.execute("SELECT id FROM clusters")]
        require(set(stored) >= self.acknowledged.keys(), "an acknowledged cluster is lost")
        for cluster in stored:
            for job in (JobId(cluster, proc) for proc in range(self.work_of(cluster).jobs)):
                require(job in self._ended, f"{job} is lost: it is not queued, and never ended")
                self._check_events(job, events[job])
                # The order to start one of a gang's nodes may be lost, which costs it a launch.
                nodes = self.work_of(cluster).nodes
                launches = sum(len(each) == nodes for each in self._attempts.get(job, {}).values())
                require(launches <= 1 or not undisturbed, f"{job} was run again for no reason")

    def _is_excused(self, rank: Rank) -> bool:
        """The stated limits of "one live attempt"."""
        asleep = self._world.now < rank.host.wakes_at + WAKING_SECONDS and rank.host.joined
        return asleep or self._is_disowned(rank)

    def _is_disowned(self, rank: Rank) -> bool:
        return bool(self.being_lost[rank.machine]) or rank.run in self.disowned

    def _check_room(self, rank: Rank, work: Work) -> None:
        here = [
            self.work_of(each.run.cluster) for each in self.live if each.machine == rank.machine
        ]
        here = [each for each in here if each.universe != Universe.LOCAL]
        used = (sum(each.cpus for each in here), sum(each.memory for each in here))
        for amount, size in zip(used, self._sizes[rank.machine], strict=True):
            require(amount <= size, f"{rank.machine} is overcommitted by {rank.run}: {used}")

    def _check_hold(self, job: JobId, record: JobRecord) -> None:
        code = record.changes["HoldReasonCode"]
        due = code == Hold.USER_REQUEST or (
            code == Hold.CHECKPOINT_FAILED and job in self.corrupted
        )
        require(due, f"{job} is held by no fault of its own: {record.changes['HoldReason']}")

    def _check_end(self, job: JobId, record: JobRecord) -> None:
        work, status = self.work_of(job.cluster), record.changes["JobStatus"]
        self._ended[job] = status
        self._world.seen.update(f"job {entry.code or entry.kind}" for entry in record.story)
        for rank in self.live:
            ours = rank.run[:2] == job and not self._is_excused(rank)
            require(not ours, f"{job} has ended while {rank.run} lives")
        if status == Status.REMOVED:
            asked = job in self.removals or JobId(job.cluster) in self.removals
            require(asked, f"nobody asked for {job} to be removed")
            return
        how = record.changes.get("ExitReason") or record.changes.get("ExitCode")
        require((job, record.attempts) in self._finishes, f"{job} ended unfinished: {how}")
        require(record.changes.get("ExitCode") == work.exit_code, f"{job} got a wrong end: {how}")
        if work.sandbox:
            nodes = 1 if work.universe == Universe.PARALLEL else work.nodes
            writers = {self._disk.outputs.get((job, node)) for node in range(nodes)}
            dropped = work.exit_code and work.ad().get("WhenToTransferOutput") == "ON_SUCCESS"
            wanted = {None if dropped else record.attempts}
            require(writers == wanted, f"{job} has the output of attempts {writers}")

    def _check_events(self, job: JobId, events: list[int]) -> None:
        last = ABORTED if self._ended[job] == Status.REMOVED else TERMINATED
        counts = Counter(events)
        ends = counts[ABORTED] + counts[TERMINATED]
        sound = (events[0], events[-1], counts[SUBMITTED], ends) == (SUBMITTED, last, 1, 1)
        starts = len(self._attempts.get(job, ()))
        sound = sound and counts[EXECUTING] <= starts
        sound = sound and (last == ABORTED or EXECUTING in events or NODE_EXECUTING in events)
        require(sound, f"{job} had {starts} attempts, and its log has the events {events}")
