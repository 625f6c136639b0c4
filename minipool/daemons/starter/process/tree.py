"""Process trees: who belongs to which spawn, signalling all of them, and what they have used.

A process belongs to a tree if the starter spawned it there, or it bears the tree's tag, is in one
of its sessions or its cgroup, was seen in it before, or descends from such a process.
"""

import os
import resource
import signal
from collections.abc import Callable, Iterable

from minipool.daemons.starter.loop import Loop, guarded, log
from minipool.daemons.starter.process import dispositions, system
from minipool.daemons.starter.process.cgroups import Cgroup, CgroupPool
from minipool.daemons.starter.process.system import Process
from minipool.protocol.execution import Usage
from minipool.protocol.isolation import Isolation

SERIAL_BITS = 24
KILL_RETRY_SECONDS = (0.001, 0.5)  # the first wait for killed processes to go, and the longest
# Once a program has ended, how long a filter of its output, as in `> >(tee log)`, has to finish.
FILTER_SECONDS = 10.0
FILTER_POLL_SECONDS = 0.05
MAX_STOP_ROUNDS = 10
SHARES_EVERY = 3  # measurements between two of shared memory, while the total does not grow

OnExit = Callable[[int], None]  # gets the exit code, or minus the signal


def send_signal(pids: Iterable[int], number: int) -> set[int]:
    """Signals each pid, or group if negative. Returns those that are not ours to signal."""
    refused = set()
    for pid in pids:
        try:
            os.kill(pid, number)
        except PermissionError:
            refused.add(pid)
        except OSError:
            continue
    return refused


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


def name_prefix(starter_id: int) -> str:
    """The start of the name of whatever a starter makes outside its own directory."""
    return f"minipool-{starter_id:x}-"


class ProcessTracker:
    """Tracks and reaps the processes of all jobs. A tag is the starter's id and a serial."""

    def __init__(self, loop: Loop, starter_id: int) -> None:
        self.loop = loop
        self.starter_id = starter_id
        self.trees: dict[int, ProcessTree] = {}
        self.children: dict[int, tuple[ProcessTree | None, OnExit]] = {}
        self.cgroups = CgroupPool(loop, name_prefix(starter_id))
        self._serial = 0
        self._pid = os.getpid()

    def track(self, isolation: Isolation | None = None) -> "ProcessTree":
        """A new tree. One with a memory limit has its cgroup before it has any process."""
        while True:
            self._serial = (self._serial + 1) % (1 << SERIAL_BITS)
            tag = self.starter_id << SERIAL_BITS | self._serial
            if tag not in self.trees:
                tree = self.trees[tag] = ProcessTree(self, tag)
                if isolation and isolation.memory_limit_kb:
                    tree.cgroup = self.cgroups.take(isolation.memory_limit_kb)
                return tree

    def reap(self) -> None:
        while True:
            try:
                pid = system.next_dead_child()
                if not pid:
                    return
                orphan = pid > 0 and pid not in self.children
                tree = self.trees.get(system.limit_tag(pid) or 0) if orphan else None
                pid, status, used = os.wait4(pid, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            tree, on_exit = self.children.pop(pid, (tree, None))
            if tree is not None:
                tree.count_reaped(pid, used)
            if on_exit is not None:
                guarded(on_exit, os.waitstatus_to_exitcode(status))

    def scan(self, trees: Iterable["ProcessTree"]) -> dict["ProcessTree", list[Process]]:
        """The members of each tree, from one reading of the process table."""
        table = ProcessTable(system.process_table())
        orphans: dict[int | None, list[Process]] = {}
        for process in table.by_parent.get(self._pid if system.LINUX else 1, ()):
            if process.pid not in self.children:
                for tag in (system.limit_tag(process.pid), system.environment_tag(process.pid)):
                    orphans.setdefault(tag, []).append(process)
        return {tree: tree.identify(table, orphans.get(tree.tag, [])) for tree in trees}

    def may_have_orphans(self, tree: "ProcessTree") -> bool:
        """False if every process that the starter has adopted is clearly another tree's."""
        if (children := system.own_children()) is None:
            return True
        tags = (system.limit_tag(pid) for pid in children if pid not in self.children)
        return any(tag == tree.tag or tag not in self.trees for tag in tags)


class ProcessTree:
    """The processes of one spawn."""

    def __init__(self, tracker: ProcessTracker, tag: int) -> None:
        self.tag = tag
        self.created = tracker.loop.timers.now
        self.usage = Usage()
        self.cgroup: Cgroup | None = None
        self._tracker = tracker
        self._living: set[int] = set()  # the starter's own children, each a session's leader
        self._seen: dict[int, float] = {}  # start times by pid
        self._reaped = (0.0, 0.0)
        self._resident_kb = 0  # when shares were last measured
        self._measurements = 0

    def add(self, pid: int, on_exit: OnExit) -> None:
        self._tracker.children[pid] = (self, on_exit)
        self._living.add(pid)

    def count_reaped(self, pid: int, used: resource.struct_rusage) -> None:
        self._living.discard(pid)
        self._reaped = (self._reaped[0] + used.ru_utime, self._reaped[1] + used.ru_stime)
        self._raise_cpu(*self._reaped)
        # A child's peak starts at that of the process that spawned it.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.usage.memory_kb = max(self.usage.memory_kb, used.ru_maxrss // system.MAXRSS_PER_KB)

    def identify(self, table: ProcessTable, orphans: list[Process]) -> list[Process]:
        """Picks its members from `table`, and remembers them."""
        by_pid = table.by_pid
        certain = self._living | self.cgroup.pids() if self.cgroup else self._living
        roots = orphans + [by_pid[pid] for pid in certain if pid in by_pid]
        roots += [p for pid, at in self._seen.items() if (p := by_pid.get(pid)) and p.started == at]
        for session in {process.session for process in roots} - {os.getsid(0)}:
            roots += table.by_session[session]
        members = table.with_descendants(roots)
        self._seen = {process.pid: process.started for process in members}
        return members

    def members(self) -> list[Process]:
        return self._tracker.scan([self])[self]

    def pids(self) -> list[int]:
        """Of the members that live, or that the starter has yet to reap."""
        # Every member descends from a child of the starter, so most ends need no scan of /proc.
        if not self._living and not self._tracker.may_have_orphans(self):
            return []
        own = os.getpid()
        return [p.pid for p in self.members() if not p.zombie or p.parent == own]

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
            if b"\0minipool.mpi.helpers\0" in system.read_proc(process.pid, "cmdline"):
                return False  # Open MPI's stand-in for rank 0 has a pipe, and waits to be ended
            pipe = dispositions.input_pipe(process.pid)
            if pipe and isinstance(stdin, int):
                return not os.path.samestat(pipe, os.fstat(stdin))
            return pipe is not None

        def kill_all_but_filters() -> None:
            members = [process for process in self.members() if not process.zombie]
            readers = list(filter(is_filter, members))
            if not readers or loop.timers.now > deadline:
                self.destroy(on_gone)
                return
            others = set(members).difference(ProcessTable(members).with_descendants(readers))
            send_signal((process.pid for process in others), signal.SIGKILL)
            loop.after(FILTER_POLL_SECONDS, kill_all_but_filters)

        if self.pids():  # one that was only just forked does not have its pipe yet
            loop.after(FILTER_POLL_SECONDS, kill_all_but_filters)
        else:
            self._release(on_gone, is_empty=True)

    def destroy(self, on_gone: Callable[[], None], wait: float = KILL_RETRY_SECONDS[0]) -> None:
        """Kills every member, and calls back once the last has been reaped."""
        pids = self.pids()
        if pids and self.cgroup is not None:
            self.cgroup.kill()
        refused = send_signal([-pid for pid in self._living] + pids, signal.SIGKILL)
        if self._living.union(pids) - refused:
            longer = min(2 * wait, KILL_RETRY_SECONDS[1])
            self._tracker.loop.after(wait, lambda: self.destroy(on_gone, longer))
            return
        if pids:  # made by sudo, say; waiting would hold the slot for good
            log(f"These processes of a job belong to another user, and are left running: {pids}")
        self._release(on_gone, is_empty=not pids)

    def _release(self, on_gone: Callable[[], None], is_empty: bool) -> None:
        del self._tracker.trees[self.tag]
        if self.cgroup is not None:
            self._tracker.cgroups.give_back(self.cgroup, is_empty)
            self.cgroup = None
        on_gone()

    def measure(self, members: list[Process]) -> None:
        self._raise_cpu(
            self._reaped[0] + sum(process.user_seconds for process in members),
            self._reaped[1] + sum(process.system_seconds for process in members),
        )
        memory = sum(process.resident_kb for process in members)
        if memory <= self.usage.memory_kb:
            return
        if len(members) > 1:
            self._measurements += 1
            if memory < 1.05 * self._resident_kb and self._measurements % SHARES_EVERY:
                return
            self._resident_kb = memory
            memory = sum(map(system.proportional_kb, members))
        self.usage.memory_kb = max(self.usage.memory_kb, memory)

    def gather(self, members: list[Process]) -> None:
        """Moves the members into a cgroup, where they are found whatever they do to hide.

        A job with no limit starts outside one, which is quicker, and needs none while it is alone.
        """
        if self.cgroup is None and len(members) > 1:
            self.cgroup = self._tracker.cgroups.take(memory_limit_kb=0)
        if self.cgroup is not None:
            self.cgroup.add({process.pid for process in members} - self.cgroup.pids())

    def _raise_cpu(self, user_seconds: float, system_seconds: float) -> None:
        self.usage.user_seconds = max(self.usage.user_seconds, user_seconds)
        self.usage.system_seconds = max(self.usage.system_seconds, system_seconds)
