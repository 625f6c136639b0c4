"""The shell around `DagCore`: it starts what the core hands out, and journals what comes of it.

Events of the pool, exits of scripts and signals all arrive on one queue, which one thread serves.
SIGTERM (hold, vacate, down) leaves the nodes' jobs alone, for the next start to pick up. SIGUSR1
(rm) ends the run.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TextIO, TypeVar

from minipool.client.jobs import Ad, Event
from minipool.client.pool import Pool
from minipool.dag import reporting, rescue
from minipool.dag.events import Closed, Code, DagEvent, Ended, Removed, Submitted
from minipool.dag.journal import DagJournal
from minipool.dag.model import Options, ScriptKind
from minipool.dag.node_status import NodeStatusWriter
from minipool.dag.scripts import ScriptExit, Scripts
from minipool.dag.submitting import BATCH_SIZE, UNREACHABLE, NodeSubmitter
from minipool.dag.tracking import NodeTracker
from minipool.errors import MinipoolError
from minipool.languages.classad import quote
from minipool.protocol.codes import Status
from minipool.wording import exit_phrase

T = TypeVar("T")
Inbox = SimpleQueue[Event | ScriptExit | int]

PUBLISH_SECONDS = 0.25
RETRY_SECONDS = 0.5
EXIT_SECONDS = 3.0  # within the default REMOVE_GRACE_TIME, after which SIGKILL comes


def until_reachable(request: Callable[[], T]) -> T:
    """Repeats a request until the pool answers: an outage is never a node's fault."""
    while True:
        try:
            return request()
        except UNREACHABLE:
            time.sleep(RETRY_SECONDS)


def write_line(log: TextIO, text: str) -> None:
    log.write(f"{time.strftime('%m/%d/%y %H:%M:%S')} {text}\n")


class Engine:
    def __init__(
        self, pool: Pool, own: Ad, journal: DagJournal, options: Options, inbox: Inbox, log: TextIO
    ) -> None:
        """`own` is the ad of the DAG's job, and `journal` holds the plan of its run."""
        self._pool, self._journal, self._inbox, self._log = pool, journal, inbox, log
        self._path, self._plan = journal.dag_path, journal.plan
        self._core = core = journal.replay()
        self._job: int = own["ClusterId"]
        self._tracker = NodeTracker(pool, core)
        self._submitter = NodeSubmitter(pool, core, own, self._plan.run, options)
        self._scripts = Scripts(log, inbox.put)
        file = core.dag.status_file
        self._status = file and NodeStatusWriter(pool, core, file, self._path, self._job)
        self._stops_served = 0
        self._removed = self._pausing = False
        self._exit_at = float("inf")
        self._published: dict[str, object] = {}
        self._publish_at = 0.0

    def run(self) -> int | None:
        """The DAG's exit code, or None if the run is to go on in another start or job."""
        events = until_reachable(self._pool.events)
        threading.Thread(target=self._forward, args=(events,), daemon=True).start()
        core, busy = self._core, True
        while not core.finished and time.monotonic() < self._exit_at:
            self._receive(0 if busy else self._timeout())
            if self._pausing and not self._removed:
                if not self._scripts.running:
                    break
                busy = False
                continue
            until_reachable(self._settle)
            if self._removed and core.final_is_ahead:
                self._hand_over()
                return None
            busy = self._start_steps()
            if time.monotonic() >= self._publish_at:
                self._publish()
            if self._status and time.monotonic() >= self._status.due:
                self._write_status(last=False)
        if not core.finished and not self._removed:
            write_line(self._log, "Pausing. The nodes' jobs carry on.")
            return None
        return self._close()

    def _forward(self, events: Iterator[Event]) -> None:
        while True:
            with suppress(MinipoolError):
                for event in events:
                    self._inbox.put(event)
            time.sleep(RETRY_SECONDS)
            events = until_reachable(self._pool.events)
            self._inbox.put(Event(None, "missed", time.time()))

    def _timeout(self) -> float | None:
        times = [self._exit_at]
        if not self._pausing:
            times.append(self._core.wake_time or float("inf"))
            if self._status:
                times.append(self._status.due)
            if reporting.job_attributes(self._core) != self._published:
                times.append(self._publish_at)
        return None if min(times) == float("inf") else max(0, min(times) - time.monotonic())

    def _receive(self, timeout: float | None) -> None:
        with suppress(Empty):
            self._handle(self._inbox.get(timeout=timeout))
        for _ in range(self._inbox.qsize()):
            self._handle(self._inbox.get())

    def _handle(self, message: Event | ScriptExit | int) -> None:
        if isinstance(message, Event):
            self._tracker.note(message)
            if message.kind == "held" and (node := self._tracker.node_of(message)) is not None:
                self._log_node(node, f"job {message.job} is held; see `minipool why {message.job}`")
                if (node, "HOLD") not in self._scripts.running:
                    self._start_script(node, "HOLD")
        elif isinstance(message, ScriptExit):
            if self._scripts.collect(message):
                self._end_script(message)
        elif message == signal.SIGUSR1:
            self._remove()
        else:
            self._pausing = True
            self._exit_at = min(self._exit_at, time.monotonic() + EXIT_SECONDS)

    def _record(self, event: DagEvent, sync: bool = True) -> None:
        stops = self._core.stops
        self._journal.append(event, sync)
        self._core.apply(event)
        if self._core.stops > stops:
            self._scripts.kill_all()

    def _end_step(self, ending: Ended, sync: bool) -> None:
        core, node = self._core, ending.node
        self._record(ending, sync)
        if ending.why:
            self._log_node(node, ending.why)
        if node not in core.attempts:
            self._log_node(node, "done" if node in core.done else "failed")

    def _remove(self) -> None:
        if not self._removed:
            self._removed, self._exit_at = True, time.monotonic() + EXIT_SECONDS
            self._record(Removed())
            self._write_rescue()

    def _settle(self) -> None:
        """Brings the core up to date with the pool, and removes jobs that the core has dropped."""
        self._remove_node_jobs()
        for ending in self._tracker.endings():
            # `rm --all` reaches the nodes before the signal reaches this process.
            is_first_removal = ending.code == Code.REMOVED and not self._core.stops
            if is_first_removal and until_reachable(self._is_removed):
                self._remove()
            self._end_step(ending, sync=False)
        self._remove_node_jobs()

    def _is_removed(self) -> bool:
        return bool(self._pool.query(self._job, f"JobStatus == {Status.REMOVED}", ["JobStatus"]))

    def _remove_node_jobs(self) -> None:
        core = self._core
        if self._stops_served < core.stops:
            constraint = f"DAGManJobId =?= {self._job} && JobStatus != {Status.COMPLETED}"
            if core.dag.final is not None and not self._removed:
                constraint += f" && DAGNodeName =!= {quote(core.dag.nodes[core.dag.final].name)}"
            reason = f"its DAG, job {self._job}, was {core.status.name.lower()}"
            self._pool.act("remove", None, constraint, reason)
            self._stops_served = core.stops

    def _start_steps(self) -> bool:
        """Starts what is ready, jobs in one batch. True if there may be more to do at once."""
        core, submitter = self._core, self._submitter
        node, alone = None, []
        for _ in range(BATCH_SIZE):
            idle = self._tracker.idle_jobs + submitter.jobs_in_batch
            if (node := core.take(time.monotonic(), idle)) is None:
                break
            if (step := core.attempts[node].step) != "JOB":
                self._start_script(node, step)
            elif core.dag.nodes[node].noop or not submitter.add_to_batch(node):
                alone.append(node)
                break
        batch = submitter.submit_batch()
        for result in filter(None, batch.values()):
            self._follow(*result)
        for index in (*(index for index, result in batch.items() if not result), *alone):
            if self._stops_served == core.stops:
                self._submit_alone(index)
        return node is not None or None in batch.values() or self._tracker.has_queries

    def _submit_alone(self, node: int) -> None:
        if self._core.dag.nodes[node].noop:
            self._end_step(Ended(node, 0), sync=False)
            return
        try:
            result = until_reachable(lambda: self._submitter.submit(node))
        except (MinipoolError, OSError) as error:
            why = f"its job could not be submitted: {error}"
            self._end_step(Ended(node, Code.NOT_SUBMITTED, why), sync=True)
        else:
            self._follow(*result)

    def _follow(self, submitted: Submitted, is_new: bool) -> None:
        node = submitted.node
        self._record(submitted, sync=False)
        self._tracker.follow(node, submitted.cluster, submitted.count, is_new=is_new)
        retry = f", retry {number}" if (number := self._core.attempts[node].retry) else ""
        self._log_node(node, f"submitted as job {submitted.cluster}{retry}")

    def _start_script(self, index: int, kind: ScriptKind) -> None:
        if kind in (node := self._core.dag.nodes[index]).scripts:
            self._log_node(index, f"running its {kind} script")
            macros = reporting.script_macros(self._core, index, self._job)
            self._scripts.start(index, node, kind, macros)

    def _end_script(self, exit: ScriptExit) -> None:
        node, kind, code, problem = exit
        phrase = exit_phrase(code, -code if code < 0 else None)
        why = f"its {kind} script {f'could not start: {problem}' if problem else phrase}"
        defer = self._core.dag.nodes[node].scripts[kind].defer
        if kind == "HOLD":
            self._log_node(node, why)
        elif defer and code == defer[0]:
            self._log_node(node, f"{why}, and runs again in {defer[1]} s")
            self._core.defer(node, time.monotonic() + defer[1])
        else:
            self._end_step(Ended(node, code, why if code else ""), sync=True)

    def _publish(self, **more: object) -> None:
        attributes = reporting.job_attributes(self._core) | more
        if attributes != self._published:
            until_reachable(lambda: self._pool.edit(self._job, attributes))
            self._published, self._publish_at = attributes, time.monotonic() + PUBLISH_SECONDS

    def _write_status(self, *, last: bool) -> None:
        if status := self._status:
            try:
                until_reachable(lambda: status.write(last=last))
            except OSError as error:  # no reason to stop the DAG
                write_line(self._log, f"Cannot write the NODE_STATUS_FILE: {error}")

    def _write_rescue(self) -> str:
        return rescue.write_rescue(self._path, self._plan.rescue_number, self._core)

    def _hand_over(self) -> None:
        self._write_rescue()
        self._journal.close()
        successor = until_reachable(lambda: self._submitter.submit_successor(self._path))
        write_line(self._log, f"The DAG was removed. Job {successor} runs its FINAL node.")

    def _close(self) -> int:
        until_reachable(self._remove_node_jobs)
        text = reporting.summary(self._core)
        if self._core.needs_rescue:
            text += f" Submit it again to resume from {self._write_rescue()}."
        else:
            rescue.rename_old(self._path)
        self._write_status(last=True)
        self._record(Closed())
        write_line(self._log, text)
        self._publish(DAG_Summary=text)
        return self._core.exit_code

    def _log_node(self, node: int, text: str) -> None:
        write_line(self._log, f"Node {self._core.dag.nodes[node].name}: {text}")
