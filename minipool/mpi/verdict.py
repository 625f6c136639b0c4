"""Whether the way that a rank ended is a failure, what to say of it, and what its node reports."""

import re
import signal
from collections.abc import Iterable
from typing import NamedTuple

from minipool.mpi.layout import RankLayout
from minipool.mpi.pmi import Stage
from minipool.protocol.execution import Exit, RankFailure
from minipool.wording import signal_phrase

TAIL_BYTES = 8192
TAIL_LINES = 12

WRONG_FOR_OPEN_MPI = (
    "uses Open MPI but was launched for MPICH, so each rank would have run alone. "
    "Put `mpi_flavor = openmpi` in the submit file"
)
WRONG_FOR_MPICH = (
    "uses MPICH but was launched for Open MPI, so each rank would have run alone. "
    "Put `mpi_flavor = mpich` in the submit file"
)
MIXED_MPIS = (
    "does not have the same MPI on its machine as rank 0: only one of them has Open MPI. "
    "Install the same MPI on every node, or keep the job to those that have it"
)
FINALIZE_FAULT = (
    "failed inside MPI_Finalize, after its work, from a fault of MPICH 4.0 over TCP. "
    "Build it with a newer MPICH, such as that of minipool's extra [mpich]"
)
FULL_SHARED_MEMORY = ", while /dev/shm was full. Empty or enlarge it (Docker: --shm-size)"
CANNOT_SPAWN = (
    "called MPI_Comm_spawn, which its MPICH refused, as Debian's 4.0 does under any launcher. "
    "Build it with Open MPI or a newer MPICH, such as that of minipool's extra [mpich]"
)
ABSENT = "exited without calling MPI_Init, while other ranks wait for it"

# What a rank says when it is a peer's death that has brought it down.
_SYMPTOMS = re.compile(
    r"Fatal error in|mpi4py\.MPI\.Exception|MPI_ERR|UCX +ERROR|Connection (reset|refused)"
    r"|An error occurred in|PMIX ERROR|Assertion failed in file"
)
_SYMPTOM_SIGNALS = (signal.SIGABRT, signal.SIGPIPE)
_EXCEPTION = re.compile(
    r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\S.*)", re.MULTILINE
)
_EXIT_NOTE = re.compile(r"^minipool: this rank (exited with code \d+ .*)$", re.MULTILINE)


class Verdict(NamedTuple):
    exit: Exit  # with its failure
    doubtful: bool  # it may only be the effect of another rank's failure


def last_lines(stderr: bytes) -> str:
    return "\n".join(stderr.decode(errors="replace").rstrip().splitlines()[-TAIL_LINES:])


def failed(rank: int, code: int, what: str, stderr: bytes = b"") -> Exit:
    """A rank's failure. `code` is an exit code or minus a signal, and 0 becomes 1."""
    failure = RankFailure(rank, what, last_lines(stderr))
    return Exit(None, -code, True, failure) if code < 0 else Exit(code or 1, None, True, failure)


def address_clash(layout: RankLayout) -> Exit | None:
    """The failure of a world in which two nodes have one address, each on its own network."""
    nodes = [layout.nodes[node] for node in layout.busy_nodes()]
    first = {node.address: node for node in reversed(nodes)}
    for node in nodes:
        if (other := first[node.address]).network != node.network:
            what = (
                f"cannot reach all ranks: {other.machine} and {node.machine} both have the address "
                f"{node.address}, each on its own network. Join them by addresses that are distinct"
            )
            return failed(0, 1, what)
    return None


def has_failed(code: int, stage: Stage | None, strict: bool) -> bool:
    """Whether a rank's exit is a failure. Unless `strict`, only a user of MPI can fail."""
    if stage == "initialised":
        return True
    if stage == "finalized":
        return code < 0
    return code != 0 and strict


def judge_exit(rank: int, code: int, stage: Stage | None, stderr: bytes) -> Verdict:
    if code < 0:
        what = f"was killed by {signal_phrase(-code)}"
    elif stage == "initialised":  # it may have made the call, and been refused
        what = f"exited with code {code} without completing MPI_Finalize"
    else:
        what = f"exited with code {code}"
    return _explain(rank, code, what, stderr)


def judge_abort(rank: int, code: int, message: str, stderr: bytes) -> Verdict:
    if message.encode() not in stderr:
        stderr += message.encode()
    internal = b"Fatal error in" in stderr
    what = "met a fatal MPI error" if internal else f"called MPI_Abort with code {code}"
    return _explain(rank, code % 256, what, stderr)


def _explain(rank: int, code: int, what: str, stderr: bytes) -> Verdict:
    text = stderr.decode(errors="replace")
    recent = last_lines(stderr)
    if "MPIDI_UCX_mpi_finalize_hook Endpoint timeout" in recent:
        return Verdict(failed(rank, code, FINALIZE_FAULT, stderr), doubtful=True)
    if "Error in spawn call" in recent:
        return Verdict(failed(rank, code, CANNOT_SPAWN, stderr), doubtful=False)
    exceptions = _EXCEPTION.findall(text)
    if note := _EXIT_NOTE.search(recent):
        what = note[1]
    elif exceptions and exceptions[-1] in recent and code in (1, -signal.SIGALRM):
        what, code = f"raised {exceptions[-1][:200]}", 1
        if not what.startswith("raised mpi4py.MPI."):
            return Verdict(failed(rank, code, what, stderr), doubtful=False)
    doubtful = -code in _SYMPTOM_SIGNALS or _SYMPTOMS.search(recent) is not None
    return Verdict(failed(rank, code, what, stderr), doubtful)


def combined_code(codes: Iterable[int], checkpoint_code: int | None) -> int:
    """The exit code of ranks that did not fail: the checkpoint code, or the first but zero."""
    unusual = [code for code in codes if code != 0]
    if checkpoint_code is not None and checkpoint_code in unusual:
        return checkpoint_code
    return unusual[0] if unusual else 0


def shell_code(exit: Exit) -> int:
    return 128 + (exit.signal or 0) if exit.code is None else exit.code
