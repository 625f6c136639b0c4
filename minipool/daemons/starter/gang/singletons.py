"""Keeps the ranks of a world from each running alone, and seeming to succeed.

An MPI library that finds no launcher runs as a singleton, a world of one, and says nothing. Three
things catch that: a look at the command, the variables of `minipool.mpi.singleton_guards`, and for
a script that wipes its environment, a watch on what its processes have loaded.
"""

import functools
import os
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from minipool.daemons.starter.container.looking import as_job
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.spawn import CannotStart
from minipool.mpi import flavor, verdict
from minipool.mpi import singleton_guards as guards
from minipool.mpi.pmi import Stage
from minipool.mpi.pythons import Python
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.system.rights import rights_of

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.world import World

# Between two looks at ranks that have shown no MPI yet: at first, and once they are old.
WATCH_SECONDS = (0.01, 0.5)
WATCH_SHARE = 0.05  # of a processor at most, and of the ranks' age

_LAUNCHER = re.compile(r"(mpirun|mpiexec)([._-].*)?|orterun|prterun|srun|aprun|jsrun|ibrun")
_MPI_LIBRARY = re.compile(rb"/libmpi(ch|_abi)?\.so")
_MPI_SEGMENT = re.compile(rb" rw-s .*/(mpich_sh|ucx_shm|SYSV|pmix_|sm_segment|vader_segment)")
_LAUNCHERS_VARIABLE = re.compile(rb"(?:^|\0)(PMI_FD|PMIX_RANK)=")


class SingletonCheck:
    def __init__(self, world: "World", under_pmi: bool) -> None:
        self._world = world
        self._under_pmi = under_pmi
        self._seen: dict[int, str | None] = {}  # why a rank's MPI was alone; None if it was not
        self._began = world.member.loop.timers.now

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        """The guards for each rank. The first use begins the watch, or raises CannotStart."""
        launch, strict = self._world.plan.launch, self._world.plan.strict
        if self._world.plan.layout.size == 1:
            return {}

        def look() -> tuple[tuple[Any, ...], bool]:
            found = flavor.of_program(program := self._program(), launch.directory)
            return tuple(program), found is not None and found.certain

        fields, uses_mpi = as_job(launch, look, reads_programs=True)
        program = flavor.ResolvedProgram(*fields)
        if strict and _LAUNCHER.fullmatch(os.path.basename(program.path)):
            raise self._refusal(guards.SECOND_LAUNCHER)
        binary = uses_mpi and not program.is_python  # Python's `sitecustomize` checks for itself
        if binary and launch.environment.keys().isdisjoint(program.environment):
            raise self._refusal(guards.CUT_OFF)
        # The guards reach an MPI program that is started as it is, and the watch would slow it.
        if not (self._under_pmi and uses_mpi and program.environment == launch.environment):
            self._watch_later(0.0)
        variables = guards.NO_LAUNCHER | (guards.NO_MPIRUN if strict and not uses_mpi else {})
        return variables | (guards.NO_PMIX if self._under_pmi and (strict or binary) else {})

    def cause(self, rank: int, code: int, stage: Stage | None, stderr: bytes) -> str | None:
        """What kept a rank that has exited out of its world. `stage` is None if it is unknown."""
        plan = self._world.plan
        if stage not in ("new", None):
            return None
        if b"RuntimeError: cannot load MPI library" in stderr and (code or plan.strict):
            if plan.launch.container:
                return "found no MPI in its container's image"
            return f"found no MPI on its machine. Install one there: {self._install_command()}"
        cause = guards.read_cause(stderr) or self._seen.get(rank)
        # The watch sees only that a process has Open MPI's variables, as one of MPICH does too.
        joined = stage is None and self._seen.get(rank, "") is None
        if plan.layout.size == 1 or (joined and not code and cause != verdict.WRONG_FOR_MPICH):
            return None
        if self._under_pmi and plan.strict:
            return verdict.WRONG_FOR_OPEN_MPI if cause == guards.WITHOUT_MPIRUN else cause
        return None if cause == verdict.WRONG_FOR_OPEN_MPI else cause  # that guard was not set

    def _program(self) -> flavor.ResolvedProgram:
        launch = self._world.plan.launch
        command = flavor.ResolvedProgram(launch.executable, launch.argv[1:], launch.environment)
        return flavor.unwrap(command, launch.directory)

    def _refusal(self, cause: str) -> CannotStart:
        return CannotStart(Fault(Hold.CANNOT_START, 0, f"The job's command {cause}"))

    def _install_command(self) -> str:
        launch = self._world.plan.launch
        with rights_of(launch.account):
            program = self._program()
            on_path = flavor.find_program("python3", launch.directory, launch.environment)
            python = program.path if program.is_python else on_path
            return Python(python, program.environment).install_command()

    def _watch_later(self, cost: float) -> None:
        loop = self._world.member.loop
        age = loop.timers.now - self._began
        pause = min(max(WATCH_SECONDS[0], age * WATCH_SHARE), WATCH_SECONDS[1])
        loop.after(max(pause, cost / WATCH_SHARE), self._watch)

    def _watch(self) -> None:
        world, before = self._world, time.process_time()
        unknown = [rank for rank in world.local if self._seen.get(rank, "") is not None]
        if world.done or not unknown or (self._under_pmi and world.used_mpi):
            return
        with rights_of(world.plan.launch.account):
            for rank in filter(world.pids.__contains__, unknown):
                for cause in _mpi_processes(world.pids[rank]):
                    self._seen[rank] = cause
                    if cause is None:
                        break
        self._watch_later(time.process_time() - before)


def _mpi_processes(root: int) -> Iterator[str | None]:
    """For each that uses MPI, from `root` down: why it is alone, or None if it has a launcher."""
    for pid in system.descendants(root):
        # A process shows no variables while it starts or exits, so its map is read on both sides.
        before, environment, memory = (
            system.read_proc(pid, name) for name in ("maps", "environ", "maps")
        )
        if not (_MPI_LIBRARY.search(before) and _MPI_LIBRARY.search(memory)):
            continue
        given = _LAUNCHERS_VARIABLE.findall(environment)
        # MPI_Init maps shared memory. Python may load MPI and never call that, as PyTorch does,
        # and have shared memory of its own.
        is_python = b"/python" in memory.partition(b"\n")[0]
        initialised = _MPI_SEGMENT.search(memory) if is_python else b" rw-s " in memory
        if b"PMIX_RANK" in given or b"\0\0" in environment:  # the latter: overwritten by a title
            yield None
        elif not given and (initialised or not is_python):
            yield guards.CUT_OFF
        elif initialised and b"/libpmix.so" in memory:
            yield guards.WITHOUT_MPIRUN if b"/libopen-pal" in memory else guards.PMIX_ONLY
        elif initialised:
            yield None
