"""Process trees: who belongs to which spawn, signalling all of them, and what they have used.

A process belongs to a tree if the starter spawned it there, or it bears the tree's tag, is in one
of its sessions or its cgroup, was seen in it before, or descends from such a process.
"""

import contextlib
import functools
import os
import resource
import signal
from collections.abc import Callable, Iterable

from minipool.daemons.starter.loop import Loop, guarded, log
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.cgroups import Cgroup, writable_parents
from minipool.daemons.starter.process.system import Process
from minipool.protocol.execution import Usage

SERIAL_BITS = 24
# A tree this young, with this few pids handed out since, is found without reading /proc.
YOUNG_SECONDS = 1.0
MAX_PROBED_PIDS = 1000
SWEEP_SECONDS = (0.001, 0.5)  # the first wait for killed processes to go, and the longest
MAX_STOP_ROUNDS = 10
SHARES_EVERY = 3  # measurements between two of shared memory, while the total does not grow

OnExit = Callable[[int], None]  # gets the exit code, or minus the signal


def send_signal(pids: Iterable[int], number: int) -> set[int]:
    """A negative pid is a process group. Returns those that are not ours to signal."""
    refused = set()
    for pid in pids:
        try:
            os.kill(pid, number)
        except PermissionError:
            refused.add(pid)
        except OSError:
            continue
    return refused


def with_descendants(roots: Iterable[Process], table: list[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    found = {process.pid: process for process in roots}
    pending = list(found)
    while pending:
        for child in children.pop(pending.pop(), ()):
            found[child.pid] = child
            pending.append(child.pid)
    return list(found.values())


def family_prefix(family: int) -> str:
    """Begins the name of whatever a starter makes outside its own directory."""
    return f"minipool-{family:x}-"


class Forest:
    """All of the starter's trees and children. Its tags are `family` followed by a serial."""

    def __init__(self, loop: Loop, family: int) -> None:
        self.loop = loop
        self.family = family
        self.trees: dict[int, Tree] = {}
        self.children: dict[int, tuple[Tree | None, OnExit]] = {}
        self._serial = 0
        self._pid = os.getpid()

    @functools.cached_property
    def cgroup_parents(self) -> list[str]:
        return writable_parents()

    def plant(self) -> "Tree":
        while True:
            self._serial = (self._serial + 1) % (1 << SERIAL_BITS)
            tag = self.family << SERIAL_BITS | self._serial
            if tag not in self.trees:
                tree = self.trees[tag] = Tree(self, tag)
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

    def survey(self, trees: Iterable["Tree"]) -> dict["Tree", list[Process]]:
        """The members of each tree, from one reading of the process table."""
        table = system.process_table()
        by_pid = {process.pid: process for process in table}
        foster_parent = self._pid if system.LINUX else 1
        orphans: dict[int | None, list[Process]] = {}
        for process in table:
            if process.parent == foster_parent and process.pid not in self.children:
                for tag in (system.limit_tag(process.pid), system.environment_tag(process.pid)):
                    orphans.setdefault(tag, []).append(process)
        return {tree: tree.identify(table, by_pid, orphans.get(tree.tag, [])) for tree in trees}


class Tree:
    def __init__(self, forest: Forest, tag: int) -> None:
        self.tag = tag
        self.born = forest.loop.timers.now
        self.usage = Usage()
        self.cgroup: Cgroup | None = None
        self._forest = forest
        self._living: set[int] = set()  # the starter's own children, each a session's leader
        self._first_pid = 0
        self._seen: dict[int, float] = {}  # start times by pid
        self._reaped = (0.0, 0.0)
        self._resident_kb = 0  # when shares were last measured
        self._measurements = 0

    def add(self, pid: int, on_exit: OnExit) -> None:
        self._forest.children[pid] = (self, on_exit)
        self._living.add(pid)
        self._first_pid = min(self._first_pid or pid, pid)

    def count_reaped(self, pid: int, used: resource.struct_rusage) -> None:
        self._living.discard(pid)
        self._reaped = (self._reaped[0] + used.ru_utime, self._reaped[1] + used.ru_stime)
        self._raise_cpu(*self._reaped)
        # A child's peak starts at that of the process that spawned it.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.usage.memory_kb = max(self.usage.memory_kb, used.ru_maxrss // system.MAXRSS_PER_KB)

    def identify(
        self, table: list[Process], by_pid: dict[int, Process], orphans: list[Process]
    ) -> list[Process]:
        certain = self._living | self.cgroup.pids() if self.cgroup else self._living
        roots = [by_pid[pid] for pid in certain if pid in by_pid]
        roots += [p for pid, at in self._seen.items() if (p := by_pid.get(pid)) and p.started == at]
        sessions = {process.session for process in roots + orphans} - {os.getsid(0)}
        roots += [process for process in table if process.session in sessions]
        members = with_descendants(roots + orphans, table)
        self._seen = {process.pid: process.started for process in members}
        return members

    def pids(self) -> list[int]:
        if not self._first_pid:
            return []
        if self._forest.loop.timers.now - self.born < YOUNG_SECONDS and not self._seen:
            found = self._probe_recent_pids()
            if found is not None:
                return found
        own = os.getpid()
        members = self._forest.survey([self])[self]
        return [process.pid for process in members if not process.zombie or process.parent == own]

    def signal(self, number: int) -> None:
        members = self._forest.survey([self])[self]  # unlike `pids`, without threads' ids
        send_signal((process.pid for process in members), number)

    def stop(self) -> None:
        """Goes on until no process is left that could have forked another."""
        stopped: set[int] = set()
        for _ in range(MAX_STOP_ROUNDS):
            running = set(self.pids()) - stopped
            if not running:
                return
            send_signal(running, signal.SIGSTOP)
            stopped |= running

    def destroy(self, on_gone: Callable[[], None], wait: float = SWEEP_SECONDS[0]) -> None:
        """Kills every member, and calls back once the last has been reaped."""
        pids = self.pids()
        if self.cgroup is not None:
            self.cgroup.kill()
        refused = send_signal([-pid for pid in self._living] + pids, signal.SIGKILL)
        if self._living.union(pids) - refused:
            longer = min(2 * wait, SWEEP_SECONDS[1])
            self._forest.loop.after(wait, lambda: self.destroy(on_gone, longer))
            return
        if pids:  # made by sudo, say; waiting would hold the slot for good
            log(f"These processes of a job belong to another user, and are left running: {pids}")
        del self._forest.trees[self.tag]
        on_gone()
        if self.cgroup is not None:
            self._remove_cgroup(self.cgroup, tries=10)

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

    def confine(self, members: list[Process], memory_limit_kb: int) -> None:
        if self.cgroup is None:
            if len(members) < 2 and not memory_limit_kb:
                return
            name = f"{family_prefix(self._forest.family)}{self.tag % (1 << SERIAL_BITS)}"
            self.cgroup = Cgroup.create(self._forest.cgroup_parents, name, memory_limit_kb)
        self.cgroup.add({process.pid for process in members} - self.cgroup.pids())

    def _raise_cpu(self, user_seconds: float, system_seconds: float) -> None:
        self.usage.user_seconds = max(self.usage.user_seconds, user_seconds)
        self.usage.system_seconds = max(self.usage.system_seconds, system_seconds)

    def _probe_recent_pids(self) -> list[int] | None:
        """Every member has a later pid than the first. None if there are too many to try."""
        found = list(self._living)
        others = self._forest.children
        probed = self._first_pid
        while (last := system.last_pid()) != probed:  # a member may fork while we look
            if not probed < last <= self._first_pid + MAX_PROBED_PIDS:
                return None
            for pid in range(probed + 1, last + 1):
                if pid not in others and self._owns(pid):
                    found.append(pid)
            probed = last
        return found

    def _owns(self, pid: int) -> bool:
        with contextlib.suppress(ProcessLookupError):
            return os.getsid(pid) == self._first_pid or system.limit_tag(pid) == self.tag
        return False

    def _remove_cgroup(self, cgroup: Cgroup, tries: int) -> None:
        if not cgroup.remove() and tries:
            self._forest.loop.after(0.1, lambda: self._remove_cgroup(cgroup, tries - 1))
