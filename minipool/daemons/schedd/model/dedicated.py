"""The dedicated scheduler's rules: what a gang asks for, how its nodes are numbered, when it ends.

The negotiator matches a whole gang at once, and `dispatch` launches it only with every claim in
hand, so two gangs can never each hold half of the slots.
"""

import itertools
from typing import NamedTuple

from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.protocol.codes import Universe
from minipool.protocol.execution import Exit
from minipool.protocol.negotiation import Part

# After a rank that finalized MPI exits with an error, its peers get this long to finish printing.
STRAGGLER_SECONDS = 2.0


class Ending(NamedTuple):
    """The node whose exit is the gang's, and how long the others get to end by themselves."""

    node: int
    grace: float = 0.0


def node_procs(job: Job) -> list[int]:
    """The proc of each node. Node numbers run on across procs."""
    if not job.cluster.is_gang:
        return [job.proc]
    procs = range(job.cluster.record.count)
    return [proc for proc in procs for _ in range(job.ad(proc).integer("MinHosts", 1))]


def parts(job: Job) -> list[Part]:
    """A gang's requests in node order, each with the platform of its part of the checkpoint."""
    procs, checkpoints = node_procs(job), job.record.checkpoints
    platforms = checkpoints[-1].platforms if checkpoints else [""] * len(procs)
    found = []
    for (proc, platform), nodes in itertools.groupby(zip(procs, platforms, strict=True)):
        ad = job.ad(proc).to_plain()
        if platform:
            ad["LastCheckpointPlatform"] = platform
        found.append(Part(ad, len(list(nodes))))
    return found


def is_mpi(job: Job, exit: Exit) -> bool:
    return exit.used_mpi or job.traits.universe == Universe.MPI


def ending(job: Job, attempt: Attempt, node: int, exit: Exit) -> Ending | None:
    """Whether this node's own exit ends its gang."""
    if exit.failure is not None:
        return Ending(node)
    if is_mpi(job, exit):
        if exit.code != job.traits.success_code and exit.code != 0:
            return Ending(node, STRAGGLER_SECONDS if exit.used_mpi else 0.0)
    elif node == 0 and job.ad().string("ParallelShutdownPolicy").upper() != "WAIT_FOR_ALL":
        return Ending(0)
    return Ending(0) if all(run.exit is not None for run in attempt.runs) else None
