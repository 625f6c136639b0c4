"""Starts the executor's calls from warm parents, which have already paid for starting Python.

A warm parent (minipool.executor.warm_parent) belongs to its user, so it is never waited for: a call
that finds no spare ready is spawned in the ordinary way, and one more spare is ordered. A spare is
believed only on the kernel's word for its pid and uid, and only if it is the starter's own child.
"""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Hashable

from msgspec.structs import replace

from minipool.daemons.starter.process import spawn, system
from minipool.daemons.starter.process.spawn import CannotStart, Launch
from minipool.daemons.starter.process.tree import OnExit, ProcessTracker, ProcessTree

MAX_PARENTS = 8
MAX_SPARES = 32  # for each parent
MAX_ORDER_BYTES = 128 * 1024
IDLE_SECONDS = 60.0
LIFE_SECONDS = 600.0  # so that a change to the installation is picked up even while calls go on
# They differ from job to job, and nothing reads them while Python starts.
PER_JOB = ("_CONDOR_", "MINIPOOL_", "PMI_", "MPI_LOCAL", "TMP", "TEMP")

CONTROL = "MINIPOOL_CONTROL_FD"

_CREDENTIALS = struct.Struct("iII")


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


class WarmParent:
    """One warm parent, and the spare processes that it has forked."""

    def __init__(self, tracker: ProcessTracker, launch: Launch) -> None:
        self._tracker = tracker
        self._loop = tracker.loop
        self._uid = launch.account.uid if launch.account else os.getuid()
        self._spares: dict[socket.socket, int] = {}  # with their pids, or 0 until they are ready
        self._tree = tracker.track()
        self.created = self.used = self._loop.timers.now
        self._control, theirs = _socket_pair()
        # One that cannot start closes its socket, and all its calls then start cold.
        with theirs, contextlib.suppress(CannotStart):
            launch = replace(launch, streams=(None,) * 3, passed={CONTROL: theirs.fileno()})
            spawn.spawn(launch, self._tree, lambda _: None, lambda _: None)

    def start(self, launch: Launch, tree: ProcessTree, on_exit: OnExit) -> int | None:
        """Gives the call to a spare and returns its pid, or None if none is ready."""
        self.used = self._loop.timers.now
        connection, pid = next(((s, pid) for s, pid in self._spares.items() if pid), (None, 0))
        started = connection is not None and self._hand_over(connection, pid, launch, tree)
        if connection is not None:
            self._drop(connection)
        if started:
            tree.add(pid, on_exit)
        self._order_spare()
        return pid if started else None

    def close(self) -> None:
        self._control.close()
        for connection in list(self._spares):
            self._drop(connection)
        self._tree.destroy(lambda: None)

    def _order_spare(self) -> None:
        if len(self._spares) >= MAX_SPARES:
            return
        ours, theirs = _socket_pair()
        try:
            with theirs:
                socket.send_fds(self._control, [b"\0"], [theirs.fileno()])
        except OSError:
            ours.close()
            return
        self._spares[ours] = 0
        self._loop.watch(ours.fileno(), lambda: self._on_readable(ours))

    def _on_readable(self, connection: socket.socket) -> None:
        """Notes that a spare is ready. One that says more, or ends, is dropped."""
        try:
            data, extras, _, _ = connection.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
        except BlockingIOError:
            return
        except OSError:
            data, extras = b"", []
        is_first_word = data and not self._spares[connection]
        if is_first_word and extras and extras[0][1] == socket.SCM_CREDENTIALS:
            pid, uid, _ = _CREDENTIALS.unpack(extras[0][2])
            if uid == self._uid:
                self._spares[connection] = pid
                return
        self._drop(connection)

    def _is_free(self, pid: int) -> bool:
        try:
            ours = not system.has_died(pid) and system.limit_tag(pid) == self._tree.tag
        except ChildProcessError:
            return False
        return ours and pid not in self._tracker.children

    def _hand_over(
        self, connection: socket.socket, pid: int, launch: Launch, tree: ProcessTree
    ) -> bool:
        """Makes a spare the job's process. From its parent it has all isolation but the cgroup."""
        order = {
            "limit": system.RLIMIT_LOCKS,
            "tag": (tree.tag, -1),
            "directory": launch.directory,
            "environment": launch.environment,
            "passed": list(launch.passed),
            "arguments": launch.argv[4:],
        }
        data = json.dumps(order).encode()
        if len(data) > MAX_ORDER_BYTES or not self._is_free(pid):
            return False
        # If this fails, spawning will say what is wrong.
        with contextlib.suppress(CannotStart, OSError), spawn.closing_descriptors() as opened:
            with spawn.acting_for(launch):
                descriptors = [*spawn.open_streams(launch, opened), *launch.passed.values()]
            if tree.cgroup is not None:
                tree.cgroup.add([pid])
            return socket.send_fds(connection, [data], descriptors) > 0
        return False

    def _drop(self, connection: socket.socket) -> None:
        del self._spares[connection]
        self._loop.unwatch(connection.fileno())
        connection.close()


class WarmParents:
    """A warm parent for each recent interpreter, directory, environment and isolation."""

    def __init__(self, tracker: ProcessTracker) -> None:
        self._tracker = tracker
        self._parents: dict[Hashable, WarmParent] = {}

    def start(self, launch: Launch, tree: ProcessTree, on_exit: OnExit) -> int | None:
        """Starts a `PythonCall` and returns its pid, or None if it must be spawned.

        Its command is `python -P -m minipool.executor.call MARKER [mpi]`.
        """
        if not system.CAN_TAG or spawn.uses_fifo(launch):
            return None
        lasting = {n: v for n, v in launch.environment.items() if not n.startswith(PER_JOB)}
        argv = (*launch.argv[:3], "minipool.executor.warm_parent", *launch.argv[5:])
        where = (launch.executable, launch.directory, launch.isolation)
        key = (*where, argv, frozenset(lasting.items()))
        if key not in self._parents:
            if len(self._parents) >= MAX_PARENTS:
                self._parents.pop(min(self._parents, key=lambda k: self._parents[k].used)).close()
            parent = WarmParent(self._tracker, replace(launch, argv=argv, environment=lasting))
            self._parents[key] = parent
            self._retire_in_time(key, parent)
        return self._parents[key].start(launch, tree, on_exit)

    def _retire_in_time(self, key: Hashable, parent: WarmParent) -> None:
        if self._parents.get(key) is not parent:
            return
        loop = self._tracker.loop
        left = min(parent.used + IDLE_SECONDS, parent.created + LIFE_SECONDS) - loop.timers.now
        if left > 0:
            loop.after(left, lambda: self._retire_in_time(key, parent))
        else:
            self._parents.pop(key).close()
