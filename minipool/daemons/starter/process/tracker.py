"""Keeps the process trees of all jobs, and reaps the starter's own children."""

import os
from collections.abc import Iterable

from minipool.daemons.starter.loop import Loop, guarded
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.daemons.starter.process.shepherd import Reaped
from minipool.daemons.starter.process.shepherd_link import ShepherdLink
from minipool.daemons.starter.process.shepherds import Shepherds
from minipool.daemons.starter.process.system import Process
from minipool.daemons.starter.process.tree import OnExit, ProcessTable, ProcessTree
from minipool.protocol.isolation import Isolation

SERIAL_BITS = 24


def name_prefix(starter_id: int) -> str:
    """The start of the name of whatever a starter makes outside its own directory."""
    return f"minipool-{starter_id:x}-"


class ProcessTracker:
    """Tracks and reaps the processes of all jobs. A tag is the starter's id and a serial."""

    def __init__(self, loop: Loop, starter_id: int) -> None:
        self.loop = loop
        self.starter_id = starter_id
        self.trees: dict[int, ProcessTree] = {}
        self.children: dict[int, tuple[ProcessTree | None, OnExit]] = {}  # and their shepherds'
        self.shepherds = Shepherds(loop, name_prefix(starter_id))
        self._serial = 0
        self._pid = os.getpid()

    def track(self, isolation: Isolation | None = None) -> ProcessTree:
        """A new tree. It has a shepherd already if one with that isolation was spare."""
        spare = self.shepherds.take_spare(isolation)
        tree = ProcessTree(self, spare.tag if spare else self._new_tag())
        if spare is not None:
            tree.take(spare)
        self.trees[tree.tag] = tree
        return tree

    def new_shepherd(self, tag: int, isolation: Isolation, cgroup: Cgroup | None) -> ShepherdLink:
        """Raises OSError."""
        shepherd = self.shepherds.make(tag, isolation, cgroup)
        self.children[shepherd.pid] = (None, lambda code: self._on_shepherd_exit(shepherd, code))
        return shepherd

    def reap(self) -> None:
        while True:
            try:
                pid = system.next_dead_child()
                if not pid:
                    return
                orphan = pid > 0 and pid not in self.children
                tree = self.trees.get(system.limit_tag(pid) or 0) if orphan else None
                pid, status, used = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if not pid:
                return
            if not os.WIFSTOPPED(status):
                code = os.waitstatus_to_exitcode(status)
                self.on_reaped(
                    Reaped(pid, code, used.ru_utime, used.ru_stime, used.ru_maxrss), tree
                )
            elif shepherd := self.shepherds.by_pid.get(pid):
                shepherd.resume()

    def on_reaped(self, reaped: Reaped, likely_tree: ProcessTree | None) -> None:
        tree, on_exit = self.children.pop(reaped.pid, (likely_tree, None))
        if tree is not None:
            tree.count_reaped(reaped)
        if on_exit is not None:
            guarded(on_exit, reaped.code)

    def scan(self, trees: Iterable[ProcessTree]) -> dict[ProcessTree, list[Process]]:
        """The members of each tree, from one reading of the process table."""
        table = ProcessTable(system.process_table())
        orphans: dict[int | None, list[Process]] = {}
        for process in table.by_parent.get(self._pid if system.LINUX else 1, ()):
            if process.pid not in self.children:
                for tag in system.tags_of(process.pid):
                    orphans.setdefault(tag, []).append(process)
        return {tree: tree.identify(table, orphans.get(tree.tag, [])) for tree in trees}

    def _new_tag(self) -> int:
        while True:
            self._serial = (self._serial + 1) % (1 << SERIAL_BITS)
            tag = self.starter_id << SERIAL_BITS | self._serial
            if tag not in self.trees and all(s.tag != tag for s in self.shepherds.by_pid.values()):
                return tag

    def _on_shepherd_exit(self, shepherd: ShepherdLink, code: int) -> None:
        shepherd.catch_up()
        shepherd.close()
        shepherd.is_starting = shepherd.has_children = False
        del self.shepherds.by_pid[shepherd.pid]
        if tree := self.trees.get(shepherd.tag):
            tree.on_shepherd_exit(code)
        else:
            self.shepherds.dismiss(shepherd)
