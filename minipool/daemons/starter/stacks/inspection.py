"""Answers `InspectRun`. The stacks are read by a fork, as the job's account but outside its limits.

Nothing is done for a job until it is asked about, and it is never signalled, stopped or written to.
"""

import contextlib
import gc
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import msgspec

from minipool.daemons.starter.execution import Execution
from minipool.daemons.starter.loop import guarded
from minipool.daemons.starter.process import isolation, system
from minipool.daemons.starter.process.spawn import closing_descriptors, fork_detached
from minipool.daemons.starter.stacks.py_spy import PySpy, Unreadable
from minipool.mpi.messages import MAIN_WORLD
from minipool.protocol.execution import STACKS_SECONDS, InspectRun
from minipool.protocol.isolation import Isolation
from minipool.protocol.message import Answer
from minipool.protocol.replies import ProcessState
from minipool.system.rights import rights_of

MAX_PROCESSES = 512
LAST_WORDS_SECONDS = 2.0  # of the node's time, to report what has been read
UNREAD = "its stack could not be read"

_PYTHON = re.compile(rb"(?m)/(lib)?python[^/\n]*$|\.cpython-\d")
_RANK = re.compile(rb"(?:^|\0)(?:PMI_RANK|OMPI_COMM_WORLD_RANK|RANK)=(\d{1,9})\0")


class Subject(NamedTuple):
    """A rank, or a serial job's program, with all of its processes, parents first."""

    state: ProcessState
    pids: list[int]


def inspect(execution: Execution, question: InspectRun, report: Callable[[Answer], None]) -> None:
    ranks = _ranks(execution)
    if not question.stacks:
        report(question.answer([rank.state for rank in ranks]))
        return
    if execution.program.gang is None:
        program = ProcessState(role="process", number=execution.pid, state="running")
        ranks.insert(0, Subject(program, [execution.pid] if execution.pid else []))
    _add_other_processes(execution, ranks)
    own = system.read_proc(os.getpid(), "cmdline")
    for rank in ranks if own else ():  # a keeper is the starter's fork, and none of the job's
        rank.pids[:] = [pid for pid in rank.pids if system.read_proc(pid, "cmdline") != own]

    def on_read(found: list[ProcessState] | None) -> None:
        if found is None:
            found = [rank.state | {"detail": UNREAD} if rank.pids else rank.state for rank in ranks]
        report(question.answer(found))

    try:
        _read_in_a_fork(execution, ranks, on_read)
    except OSError:
        on_read(None)


def _ranks(execution: Execution) -> list[Subject]:
    found, gang = [], execution.program.gang
    for number, world in execution.gang_member.worlds.items() if execution.gang_member else ():
        for rank in world.local:
            state = world.state_of(rank)
            if number == MAIN_WORLD and gang and not gang.mpi:
                state["role"] = "node"
            found.append(Subject(state, [world.pids[rank]] if rank in world.pids else []))
    return found


def _add_other_processes(execution: Execution, subjects: list[Subject]) -> None:
    """Gives each subject its descendants and orphans. A serial job also gets its daemons."""
    owners = {subject.pids[0]: subject for subject in subjects if subject.pids}
    has_all = execution.gang_member is None  # else the rest are Open MPI's own
    for process in sorted(execution.tree.members(), key=lambda p: (p.started, p.pid)):
        owner = owners.get(process.parent) or owners.get(process.session)
        owner = owner or (subjects[0] if has_all else None)
        if owner and process.pid not in owners and not process.zombie:
            owners[process.pid] = owner
            owner.pids.append(process.pid)


def _read_in_a_fork(
    execution: Execution,
    subjects: list[Subject],
    on_read: Callable[[list[ProcessState] | None], None],
) -> None:
    account = execution.prepared.isolation.account
    by_depth = sorted((depth, pid) for each in subjects for depth, pid in enumerate(each.pids))
    result = tempfile.TemporaryFile()  # noqa: SIM115 (closed when the fork has ended)
    with closing_descriptors() as opened:
        memories = {}
        # Under Yama only an ancestor, such as the starter, may open these.
        with rights_of(account):
            for _, pid in by_depth[:MAX_PROCESSES]:
                with contextlib.suppress(OSError):
                    memories[pid] = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
                    opened.append(memories[pid])
        reader = fork_detached([result.fileno(), *opened])
        if reader == 0:
            _be_reader(Isolation(account=account), subjects, memories, result.fileno())

    def on_exit(_code: int) -> None:
        timer.cancel()
        system.send_signal([-reader], signal.SIGKILL)
        with result:
            result.seek(0)
            data = result.read()
        try:
            found = msgspec.msgpack.decode(data, type=list[ProcessState])
        except msgspec.DecodeError:
            found = None
        on_read(found)

    timer = execution.loop.after(STACKS_SECONDS, lambda: os.kill(reader, signal.SIGKILL))
    execution.services.tracker.children[reader] = (None, on_exit)


def _be_reader(
    own: Isolation, subjects: list[Subject], memories: dict[int, int], result: int
) -> NoReturn:
    def read() -> None:
        gc.freeze()  # the starter's objects must not close descriptors whose numbers are reused
        system.set_title("minipool-stacks")
        spy = PySpy(time.monotonic() + STACKS_SECONDS - LAST_WORDS_SECONDS)
        isolation.enter(own, None)
        found = [state for subject in subjects for state in _with_stacks(subject, memories, spy)]
        with open(result, "wb") as file:
            file.write(msgspec.msgpack.encode(found))

    try:
        guarded(read)
    finally:
        os._exit(0)


def _with_stacks(subject: Subject, memories: dict[int, int], spy: PySpy) -> list[ProcessState]:
    """One entry for each of its Python processes, or else one that says what it runs."""
    found: list[ProcessState] = []
    for pid in subject.pids:
        if not _PYTHON.search(system.read_proc(pid, "maps")):
            continue
        state = subject.state.copy()
        if state["role"] == "process":
            rank = _RANK.search(system.read_proc(pid, "environ"))  # from the job's own launcher
            state["role"], state["number"] = ("rank", int(rank[1])) if rank else ("process", pid)
        elif found:
            state["is_child"], state["state"] = True, "running"
        try:
            if threads := spy.threads(pid, memories.get(pid)):
                state["threads"] = threads
            elif state["state"] != "finalizing":  # which mpi4py does once Python has ended
                state["detail"] = "Python, but starting, exiting or of a version too new to read"
        except Unreadable as why:
            state["detail"] = str(why)
        found.append(state)
    if found or not subject.pids:
        return found or [subject.state]
    names = (system.read_proc(pid, "comm").decode(errors="replace").strip() for pid in subject.pids)
    programs = ", ".join(list(dict.fromkeys(filter(None, names)))[:4])
    detail = f"not Python ({programs})" if system.LINUX else "stacks are read only on Linux"
    return [subject.state | {"detail": detail}]
