"""Gets a soft signal through wrapper scripts to the program under them, once.

The signal goes to one process, the job's own or a rank. What that process leaves when it ends gets
the signal next, one generation at a time, and its end is reported when the last of them has gone.

A process that catches the signal may pass it on itself, and many programs take a second one as
"stop now". So its descendants are stopped while it reacts: a signal sent to them stays pending,
where it can be seen.
"""

import functools
import math
import signal
import sys
from collections.abc import Iterator

from minipool.daemons.starter.process import dispositions
from minipool.daemons.starter.process.dispositions import Disposition
from minipool.daemons.starter.process.system import Process, send_signal
from minipool.daemons.starter.process.tracker import ProcessTracker
from minipool.daemons.starter.process.tree import OnExit, ProcessTable, ProcessTree

REACTION_SECONDS = 2.0  # the longest that descendants stay stopped
REACTION_POLL_SECONDS = 0.01
POLL_SECONDS = 0.25
# The longest wait for a process to end without our signal: one that may have had it from its
# parent, or that has the rest of a pipe to read.
GRACE_SECONDS = 5.0

Steps = Iterator[float]  # each is the time to wait before the next


class SoftSignal:
    """Delivers soft signals to `pid` and its descendants, or with `whole_tree` to the tree."""

    def __init__(
        self,
        tracker: ProcessTracker,
        tree: ProcessTree,
        pid: int,
        checkpoint_code: int | None,
        whole_tree: bool,
    ) -> None:
        self._tracker, self._tree, self._pid = tracker, tree, pid
        self._checkpoint_code, self._whole_tree = checkpoint_code, whole_tree
        self._on_exit: OnExit = tracker.children[pid][1]
        tracker.children[pid] = (tree, self._exited)
        self.code: int | None = None  # of `pid` itself
        self._number = 0
        self._deaths: set[int] = set()  # the codes of a process that any of its signals killed
        self._sent, self._seconds = 0.0, 0.0
        self._members: dict[int, Process] = {}
        self._orphans: set[int] = set()  # whose ends it has yet to hear of
        self._present: set[int] = set()  # when an ancestor caught the signal
        self._signalled: set[int] = set()
        self._unaware: set[int] = set()  # signalled, with no way to act on it
        self._deferred: dict[int, float] = {}  # since when nothing else has held them back
        self._stopped: set[int] = set()
        self._commands: dict[int, int] = {}  # signalled past their shells, which are stopped
        self._exit_codes: list[int] = []  # how those that it left ended
        self._steps: Steps | None = None
        self._timer = tracker.loop.after(0, self._step)

    def send(self, number: int, seconds: float) -> None:
        """Sends a signal, on which the processes have `seconds` to act."""
        self._resume()
        if number != self._number or self.code is None:
            self._signalled.clear()
        self._number, self._sent, self._seconds = number, self._now, seconds
        self._deaths |= {-number, 128 + number}
        self._steps = self._follow()
        self._step()

    def leave_stopped(self) -> None:
        """Keeps the processes that it has stopped so, since the job is being suspended."""
        self._stopped.clear()

    def cancel(self) -> None:
        self._steps = None

    @property
    def _now(self) -> float:
        return self._tracker.loop.timers.now

    def _step(self) -> None:
        self._timer.cancel()
        if self._steps is None:
            return
        if (wait := next(self._steps, None)) is None:
            self._steps = None
            self._on_exit(self._result())
        elif wait < math.inf:
            self._timer = self._tracker.loop.after(wait, self._step)

    def _exited(self, code: int) -> None:
        self.code = code
        self._step()

    def _orphan_exited(self, pid: int, code: int) -> None:
        self._orphans.discard(pid)
        if pid in self._signalled or code == self._checkpoint_code:
            self._note_exit(pid, code)
        self._step()

    def _note_exit(self, pid: int, code: int) -> None:
        """Keeps a code, unless its process only happened to end as the signal came."""
        if pid not in self._unaware or code == self._checkpoint_code:
            self._exit_codes.append(code)

    def _follow(self) -> Steps:
        if self.code is None:
            yield from self._signal([self._pid])
        while self.code is None:
            halfway = self._sent + self._seconds / 2 - self._now
            if self._present and (due := self._due()):
                yield from self._signal(due)
            elif self._commands:
                yield POLL_SECONDS
            else:
                yield halfway if halfway > 0 else math.inf
        # No kill follows a checkpoint signal. Where one does follow, it comes first.
        deadline = self._now + self._seconds + GRACE_SECONDS
        while self._now < deadline:
            if due := self._due():
                yield from self._signal(due)
            elif self._is_anyone_awaited():
                yield POLL_SECONDS
            else:
                return
        if self.code != self._checkpoint_code:
            self.code, self._exit_codes = -signal.SIGKILL, []

    def _signal(self, pids: list[int]) -> Steps:
        living = self._scan()
        # Once its writer has gone, nothing shows that a process is a filter with work left.
        self._deferred |= {pid: math.inf for pid in living if self._serves_a_writer(pid)}
        survivors = [pid for pid in pids if not self._disposition(pid).dies]
        if sys.platform == "linux":  # elsewhere, every process seems to die of it
            self._unaware = self._unaware.union(pids).difference(survivors)
        roots = [living[pid] for pid in survivors if pid in living]
        below = {p.pid for p in ProcessTable(living.values()).with_descendants(roots)} - {*pids}
        self._present |= below
        self._stop_shells(pids)
        self._stopped = {pid for pid in below if not self._disposition(pid).stopped}
        send_signal(self._stopped, signal.SIGSTOP)
        deadline = self._now + REACTION_SECONDS
        while self._now < deadline and not all(self._disposition(p).stopped for p in self._stopped):
            yield REACTION_POLL_SECONDS
        self._signalled.update(pids)
        gone = () if self.code is None else (self._pid,)
        send_signal((p for p in pids if p not in gone and not self._is_mpirun(p)), self._number)
        if below:
            yield from self._watch_reaction(survivors, below)

    def _stop_shells(self, pids: list[int]) -> None:
        """Stops their parent shells, which would take an exit code and die without it."""
        for pid in pids:
            shell = self._members[pid].parent if pid in self._members else 0
            if shell in self._members and self._disposition(shell).shell:
                self._commands[pid] = shell
                send_signal([shell], signal.SIGSTOP)

    def _resume_shells(self) -> None:
        for pid in self._commands.keys() - self._members.keys():
            shell = self._commands.pop(pid)
            if (code := dispositions.exit_code(pid)) is not None:
                self._note_exit(pid, code)
            if shell not in self._commands.values():
                send_signal([shell], signal.SIGCONT)

    def _watch_reaction(self, catchers: list[int], below: set[int]) -> Steps:
        """Lets them go on once the catchers have passed the signal on, ended, or gone to sleep."""
        deadline, known, calm = self._now + REACTION_SECONDS, set(self._members), 0
        while calm < 2 and self._now < deadline:
            yield REACTION_POLL_SECONDS
            has_helper = any(
                p.parent in catchers for p in self._scan().values() if p.pid not in known
            )
            busy = has_helper or any(self._disposition(pid).busy for pid in catchers)
            calm = 0 if busy else calm + 1
        passed_on = {pid for pid in below if self._disposition(pid).pending}
        self._signalled |= passed_on
        if passed_on or not self._members.keys().isdisjoint(catchers):
            self._deferred |= {pid: math.inf for pid in below if self._disposition(pid).caught}
        self._resume()

    def _resume(self) -> None:
        send_signal(self._stopped, signal.SIGCONT)
        self._stopped = set()

    def _due(self) -> list[int]:
        """Those whose turn it is to get the signal."""
        living, due = self._scan(), []
        for process in sorted(living.values(), key=lambda p: (p.started, p.pid)):  # writers first
            pid = process.pid
            orphan = process.parent not in living and self.code is not None
            if pid in self._signalled or not (orphan or self._is_kept_from_signal(process)):
                continue
            if self._serves_a_writer(pid):
                self._deferred[pid] = math.inf
                continue
            if orphan and pid in self._deferred:
                self._deferred[pid] = since = min(self._deferred[pid], self._now)
                if self._now < since + min(GRACE_SECONDS, self._seconds / 4):
                    continue
            due.append(pid)
        return due

    def _is_kept_from_signal(self, process: Process) -> bool:
        """Whether its parent has the signal, and will not pass it on in time.

        A shell acts on a signal that it catches only after its foreground command has ended.
        Without a trap that is so for the keyboard's signals. A script with a trap may mean to
        let its present step finish, and has half of the time for that.
        """
        if process.pid not in self._present or process.parent not in self._signalled:
            return False
        if self._is_mpirun(process.parent):
            return True
        own = self._disposition(process.pid)
        if own.background or not self._disposition(process.parent).shell:
            return False
        if self._number in (signal.SIGINT, signal.SIGQUIT):
            return True
        return self._now >= self._sent + self._seconds / 2 and (own.caught or own.shell)

    def _is_mpirun(self, pid: int) -> bool:
        """Whether it is Open MPI's launcher, which kills its ranks a second after a signal."""
        has_ranks = any(process.parent == pid for process in self._members.values())
        return has_ranks and self._disposition(pid).program in dispositions.OPEN_MPI_LAUNCHERS

    def _serves_a_writer(self, pid: int) -> bool:
        """Whether it reads another's pipe: the end of `tee` would kill `app` in `app | tee`."""
        writers = dispositions.writers_to(pid, self._members)
        if writers and self._disposition(pid).caught:
            return any(w in self._deferred or self._disposition(w).caught for w in writers)
        return bool(writers)

    def _is_anyone_awaited(self) -> bool:
        """Whether to wait on. One that ignores the signal counts only if it may be the program."""
        if self._orphans - self._members.keys():
            return True
        if self._has_died_of_it(self.code) and self._checkpoint_code not in self._exit_codes:
            return bool(self._members)
        return not all(self._disposition(p).ignored for p in self._members)

    def _scan(self) -> dict[int, Process]:
        """Finds its living descendants, and arranges to hear how the orphans among them end."""
        members = self._tree.members()
        if not self._whole_tree:
            roots = [p for p in members if p.session == self._pid or p.pid in self._members]
            members = ProcessTable(members).with_descendants(roots)
        for pid in (p.pid for p in members if self._tree.reaps(p)):
            if pid not in self._tracker.children:
                self._orphans.add(pid)
                self._tree.add(pid, functools.partial(self._orphan_exited, pid))
        self._members = {process.pid: process for process in members if not process.zombie}
        self._resume_shells()
        return self._members

    def _result(self) -> int:
        """The code to report: for a wrapper that the signal killed, that of its program."""
        assert self.code is not None
        codes = [code for code in self._exit_codes if not self._has_died_of_it(code)]
        if self._checkpoint_code in codes and self.code != self._checkpoint_code:
            codes = [code for code in codes if code not in (0, self._checkpoint_code)]
            return codes[0] if codes else self._checkpoint_code
        if codes and self._has_died_of_it(self.code):
            return next((code for code in codes if code), 0)
        return self.code

    def _has_died_of_it(self, code: int | None) -> bool:
        return code in self._deaths and code != self._checkpoint_code

    def _disposition(self, pid: int) -> Disposition:
        return dispositions.of(pid, self._number)
