"""Ends a serial job that waits for ever after its MPI has failed to spawn processes by itself.

With no launcher, MPI starts one of its own for MPI_Comm_spawn. When that fails, MPICH and
MPIPoolExecutor print the error and wait on. That output is all that there is to go by.
"""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from minipool.daemons.starter.execution import Execution, ProcessResult
from minipool.daemons.starter.process import system
from minipool.mpi.verdict import failed

QUIET_SECONDS = 2.5  # with no new output and next to no use of the CPU
IDLE_CPU_SECONDS = 0.2
CAUSE = (
    "waited for ever after MPI, with no launcher, had failed to spawn processes. Run it as an MPI "
    "job with a CPU for each process: `run -n 1 --cpus N`, or `universe = mpi` with `request_cpus`"
)

_FAILURE = re.compile(
    rb'[Oo]ption:? "?-+pmi_args|PMII_singinit: execv failed|, in _manager_spawn\n'
    rb"|exiting\nimproperly"
)


class _Sample(NamedTuple):
    output: bytes
    cpu_seconds: float
    time: float


class SpawnWatch:
    def __init__(self) -> None:
        self._samples: WeakKeyDictionary[Execution, _Sample] = WeakKeyDictionary()

    def look(self, execution: Execution, members: Iterable[system.Process]) -> None:
        if execution.serial_output is None:
            return
        usage, time = execution.tree.usage, execution.loop.timers.now
        cpu_seconds = usage.user_seconds + usage.system_seconds
        now = _Sample(execution.serial_output.latest(), cpu_seconds, time)
        then = self._samples.setdefault(execution, now)
        if now.output != then.output or cpu_seconds > then.cpu_seconds + IDLE_CPU_SECONDS:
            self._samples[execution] = now
        elif time >= then.time + QUIET_SECONDS:
            self._samples[execution] = now._replace(time=math.inf)  # until something changes
            maps = (system.read_proc(member.pid, "maps") for member in members)
            if _FAILURE.search(now.output) and any(b"/libmpi" in each for each in maps):
                execution.finish(ProcessResult(failed(0, 1, CAUSE, now.output)))
