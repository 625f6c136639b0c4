"""Process trees: who belongs to which spawn, signalling all of them, and what they have used.

A process belongs to a tree if it was spawned there, is a child of the tree's shepherd, bears the
tree's tag, is in one of its sessions or its cgroup, was seen in it before, or descends from such a
process. The shepherd itself is no member.
"""

import math
import os
import resource
import signal
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minipool.daemons.starter.loop import guarded, log
from minipool.daemons.starter.process import diagnosis, dispositions, system
from minipool.daemons.starter.process.cgroups import Cgroup, GuestCgroup
from minipool.daemons.starter.process.shepherd import Expired, Failed, FromShepherd, Reaped, Started
from minipool.daemons.starter.process.shepherd_link import ShepherdLink
from minipool.daemons.starter.process.spawn import CannotStart, Launch
from minipool.daemons.starter.process.system import Process, send_signal
from minipool.protocol.execution import Fault, Usage
from minipool.protocol.isolation import Isolation

if TYPE_CHECKING:
    from minipool.daemons.starter.process.tracker import ProcessTracker

KILL_RETRY_SECONDS = (0.001, 0.5)  # the first wait for killed processes to go, and the longest
# Once a program has ended, how long a filter of its output, as in `> >(tee log)`, has to finish.
FILTER_SECONDS = 10.0
FILTER_POLL_SECONDS = 0.05
MAX_STOP_ROUNDS = 10
LEAST_PEAK_CPU_SECONDS = 0.01  # in less, a job cannot fill enough memory to matter
SHARES_EVERY = 3  # measurements between two of shared memory, while the total does not grow

OnExit = Callable[[int], None]  # gets the exit code, or minus the signal
OnFault = Callable[[Fault], None]


class ProcessTable:
    """One reading of some processes, indexed for finding relatives."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self.by_pid = {process.pid: process for process in processes}
        self.by_parent: dict[int, list[Process]] = {}
        self.by_session: dict[int, list[Process]] = {}
        for process in self.by_pid.values():
            self.by_parent.setdefault(process.parent, []).append(process)
            self.by_session.setdefault(process.session, []).append(process)

    def with_descendants(self, roots: Iterable[Process]) -> list[Process]:
        found = {process.pid: process for process in roots}
        pending = list(found)
        while pending:
            for child in self.by_parent.get(pending.pop(), ()):
                if child.pid not in found:
                    found[child.pid] = child
                    pending.append(child.pid)
        return list(found.values())


class ProcessTree:
    """The processes of one spawn."""

    # Called when the job cannot go on: with a fault, or with None if its lease has passed.
    on_lost: Callable[[Fault | None], None]

    def __init__(self, tracker: "ProcessTracker", tag: int) -> None:
        self.tag = tag
        self.created = tracker.loop.timers.now
        self.usage = Usage()
        self.cgroup: Cgroup | None = None
        self.guests: list[ProcessTree] = []  # those that end with it, and are no part of it
        self._tracker = tracker
        self._shepherd: ShepherdLink | None = None
        self._lease = math.inf
        self._is_shepherded = False  # whether every member descends from a living shepherd
        self._on_answer: Callable[[Started | Failed], None] | None = None
        self._on_faults: dict[int, OnFault] = {}
        self._living: set[int] = set()  # whose ends will be heard of
        self._seen: dict[int, float] = {}  # start times by pid
        self._reaped = (0.0, 0.0)
        self._file_bytes = 0  # read and written by those reaped
        self._resident_kb = 0  # when shares were last measured
        self._measurements = 0
        self._spares_filters = True
        self.has_cut_filters = False  # for `stop_waiting`, so that some output may be lost

    def take(self, shepherd: ShepherdLink) -> None:
        self._shepherd, self.cgroup, self._is_shepherded = shepherd, shepherd.cgroup, True
        shepherd.on_message = self._on_message

    def prepare(self, isolation: Isolation, lease: float, cgroup: Cgroup | None = None) -> None:
        """Makes sure that it has its cgroup and shepherd. Raises CannotStart."""
        self._lease = lease
        if self._shepherd is None:
            try:
                self.take(self._tracker.new_shepherd(self.tag, isolation, cgroup))
            except OSError as error:
                raise CannotStart(diagnosis.isolation_fault(error)) from None

    def prepare_beside(self, host: "ProcessTree", isolation: Isolation, lease: float) -> None:
        """The same for one of `host.guests`, which has no cgroup but its host's."""
        cgroup = host.cgroup and GuestCgroup(host.cgroup)
        self.prepare(replace(isolation, cgroups=False), lease, cgroup)

    @property
    def has_shepherd(self) -> bool:
        return self._shepherd is not None and not dispositions.is_dying(self._shepherd.pid)

    def renew(self, lease: float) -> None:
        self._lease = lease
        if self._shepherd is not None:
            self._shepherd.renew(lease)

    def spawn(self, launch: Launch, on_exit: OnExit, on_fault: OnFault) -> int:
        """Starts a process and returns its pid, or raises CannotStart. One callback follows."""
        if self.is_starting and self._shepherd and (earlier := self._shepherd.await_answer()):
            self._on_message(earlier)
        answer = self._order(launch, urgent=True).await_answer()
        if not isinstance(answer, Started):
            raise CannotStart(answer.fault if answer else diagnosis.shepherd_fault())
        self._adopt(answer.pid, on_exit, on_fault)
        return answer.pid

    def spawn_soon(
        self, launch: Launch, on_start: Callable[[int], None], on_exit: OnExit, on_fault: OnFault
    ) -> None:
        """The same without waiting. `on_start` gets the pid, unless `on_fault` is called first."""

        def on_answer(answer: Started | Failed) -> None:
            if isinstance(answer, Failed):
                on_fault(answer.fault)
            else:
                self._adopt(answer.pid, on_exit, on_fault)
                on_start(answer.pid)

        self._order(launch, urgent=False)
        self._on_answer = on_answer

    @property
    def is_starting(self) -> bool:
        """Whether `spawn_soon` has yet to call back."""
        return self._on_answer is not None

    def catch_up(self) -> None:
        """Hears all that the shepherd has said."""
        if self._shepherd is not None:
            self._shepherd.catch_up()

    def add(self, pid: int, on_exit: OnExit) -> None:
        """Asks to hear of the end of a member that it `reaps`."""
        self._tracker.children[pid] = (self, on_exit)
        self._living.add(pid)

    def add_fork(self, pid: int, on_exit: OnExit) -> None:
        """Makes a member of a process that the starter has forked itself."""
        self._is_shepherded = False
        self.renew(self._lease)
        self.add(pid, on_exit)

    def reaps(self, process: Process) -> bool:
        """Whether its parent is the starter or the shepherd."""
        return process.parent in (os.getpid(), self._shepherd and self._shepherd.pid)

    def count_reaped(self, reaped: Reaped) -> None:
        self._living.discard(reaped.pid)
        user, kernel = self._reaped
        self._reaped = (user + reaped.user_seconds, kernel + reaped.system_seconds)
        self._raise_cpu(*self._reaped)
        self._file_bytes += 512 * reaped.blocks
        # A child's peak starts at that of the process that spawned it, which the starter's bounds.
        if reaped.max_rss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.usage.memory_kb = max(self.usage.memory_kb, reaped.max_rss // system.MAXRSS_PER_KB)

    def on_shepherd_exit(self, code: int) -> None:
        """What the shepherd leaves is the starter's to reap now, but for what it had reaped."""
        self._is_shepherded = False
        for pid in self._living - {p.pid for p in self.members() if self.reaps(p)}:
            self._living.remove(pid)
            del self._tracker.children[pid]
        self._on_answer = None
        self.on_lost(diagnosis.shepherd_fault(code))

    def identify(self, table: ProcessTable, orphans: list[Process]) -> list[Process]:
        """Picks its members from `table`, and remembers them."""
        by_pid, shepherd = table.by_pid, self._shepherd.pid if self._shepherd else -1
        certain = self._living | self.cgroup.pids() if self.cgroup else self._living
        for guest in self.guests:
            if guest._shepherd is not None:
                theirs = (process.pid for process in guest.identify(table, []))
                certain = certain - {guest._shepherd.pid, *theirs}
        roots = orphans + [by_pid[pid] for pid in certain - {shepherd} if pid in by_pid]
        roots += table.by_parent.get(shepherd, ())
        roots += [p for pid, at in self._seen.items() if (p := by_pid.get(pid)) and p.started == at]
        for session in {process.session for process in roots} - {os.getsid(0), shepherd}:
            roots += table.by_session[session]
        members = table.with_descendants(roots)
        self._seen = {process.pid: process.started for process in members}
        return members

    def members(self) -> list[Process]:
        return self._tracker.scan([self])[self]

    def pids(self) -> list[int]:
        """Of the members that live, or whose ends have yet to be heard of."""
        if system.LINUX and self._is_shepherded and not self._is_shepherd_busy():
            return []  # most ends need no scan of /proc
        return [p.pid for p in self.members() if not p.zombie or self.reaps(p)]

    def signal(self, number: int) -> None:
        send_signal((process.pid for process in self.members()), number)

    def stop(self) -> None:
        """Stops every member, in rounds, until none is left that could have forked another."""
        stopped: set[int] = set()
        for _ in range(MAX_STOP_ROUNDS):
            running = set(self.pids()) - stopped
            if not running:
                return
            send_signal(running, signal.SIGSTOP)
            stopped |= running

    def wind_up(self, on_gone: Callable[[], None], stdin: int | str | None) -> None:
        """As `destroy`, but what reads a pipe other than `stdin` may first write out the rest."""
        loop = self._tracker.loop
        deadline = loop.timers.now + FILTER_SECONDS

        def is_filter(process: Process) -> bool:
            pipe = dispositions.input_pipe(process.pid)
            if pipe and isinstance(stdin, int):
                return not os.path.samestat(pipe, os.fstat(stdin))
            return pipe is not None

        def kill_all_but_filters() -> None:
            members = [process for process in self.members() if not process.zombie]
            readers = list(filter(is_filter, members))
            self.has_cut_filters = bool(readers) and not self._spares_filters
            if not readers or self.has_cut_filters or loop.timers.now > deadline:
                self.destroy(on_gone)
                return
            others = set(members).difference(ProcessTable(members).with_descendants(readers))
            system.kill_together([process.pid for process in others])
            loop.after(FILTER_POLL_SECONDS, kill_all_but_filters)

        if self.pids():  # one that was only just forked does not have its pipe yet
            loop.after(FILTER_POLL_SECONDS, kill_all_but_filters)
        else:
            self.destroy(on_gone)

    def stop_waiting(self) -> None:
        """Gives the filters of `wind_up` no more time."""
        self._spares_filters = False

    def destroy(self, on_gone: Callable[[], None], wait: float = KILL_RETRY_SECONDS[0]) -> None:
        """Kills every member, and calls back once the last has been reaped."""
        if self.is_starting and self._shepherd:  # it may hang, in opening a file or the program
            self._shepherd.kill()
        pids = self.pids()
        if pids and self.cgroup is not None and wait == KILL_RETRY_SECONDS[0]:
            guarded(self.cgroup.stop_forks)
        refused = system.kill_together([-pid for pid in self._living] + pids)
        unheard = self._is_shepherd_busy() and wait < KILL_RETRY_SECONDS[1]
        if self._living.union(pids) - refused or self.is_starting or unheard:
            longer = min(2 * wait, KILL_RETRY_SECONDS[1])
            self._tracker.loop.after(wait, lambda: self.destroy(on_gone, longer))
            return
        if pids:  # made by sudo, say; waiting would hold the slot for good
            log(f"These processes of a job belong to another user, and are left running: {pids}")
        self._release(is_clean=wait == KILL_RETRY_SECONDS[0] and not pids)
        on_gone()

    def _release(self, is_clean: bool) -> None:
        del self._tracker.trees[self.tag]
        shepherd, cgroup = self._shepherd, self.cgroup
        self._shepherd = self.cgroup = None
        if shepherd is None:
            return
        shepherd.on_message = lambda _: None
        if cgroup is not None and sum(self._reaped) >= LEAST_PEAK_CPU_SECONDS:
            peak = cgroup.take_peak(self._file_bytes) // 1024
            self.usage.memory_kb = max(self.usage.memory_kb, peak)
        is_clean = is_clean and self._is_shepherded and shepherd.is_open
        if is_clean and not shepherd.has_failed and (cgroup is None or cgroup.is_reusable()):
            self._tracker.shepherds.keep_spare(shepherd)
        else:
            self._tracker.shepherds.dismiss(shepherd)

    def _is_shepherd_busy(self) -> bool:
        shepherd = self._shepherd
        return shepherd is not None and (shepherd.is_starting or shepherd.has_children)

    def _order(self, launch: Launch, urgent: bool) -> ShepherdLink:
        if self._shepherd is None or not self._shepherd.is_open:
            raise CannotStart(diagnosis.shepherd_fault())
        try:
            self._shepherd.start(launch, self._lease, urgent)
        except OSError as error:
            raise CannotStart(diagnosis.execution_fault(launch.executable, error)) from None
        return self._shepherd

    def _adopt(self, pid: int, on_exit: OnExit, on_fault: OnFault) -> None:
        self._on_faults[pid] = on_fault
        self.add(pid, on_exit)

    def _on_message(self, message: FromShepherd) -> None:
        if isinstance(message, Reaped):
            on_fault = self._on_faults.pop(message.pid, None)
            if on_fault and message.fault:
                fault = message.fault
                self._tracker.children[message.pid] = (self, lambda _: on_fault(fault))
            self._tracker.on_reaped(message, self)
        elif isinstance(message, Expired):
            self.on_lost(None)
        elif self._on_answer is not None:
            on_answer, self._on_answer = self._on_answer, None
            on_answer(message)
        elif isinstance(message, Failed):
            self.on_lost(message.fault)

    def measure(self, members: list[Process]) -> None:
        self._raise_cpu(
            self._reaped[0] + sum(process.user_seconds for process in members),
            self._reaped[1] + sum(process.system_seconds for process in members),
        )
        memory = self.usage.memory_now_kb = sum(process.resident_kb for process in members)
        if memory <= self.usage.memory_kb:
            return
        if len(members) > 1:
            self._measurements += 1
            if memory < 1.05 * self._resident_kb and self._measurements % SHARES_EVERY:
                return
            self._resident_kb = memory
            memory = sum(map(system.proportional_kb, members))
        self.usage.memory_kb = max(self.usage.memory_kb, memory)

    def _raise_cpu(self, user_seconds: float, system_seconds: float) -> None:
        self.usage.user_seconds = max(self.usage.user_seconds, user_seconds)
        self.usage.system_seconds = max(self.usage.system_seconds, system_seconds)
