"""Tries MPI for real, in a pool of its own, so that the user's queue and policy play no part."""

import os
import sys
import tempfile
from pathlib import Path

from minipool.cli.doctor.finding import Finding
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.mpi.pythons import missing_mpi_fix

RANKS = 2
PATIENCE_SECONDS = 30
_PROGRAM = """
from mpi4py import MPI
if MPI.COMM_WORLD.allreduce(1) != {ranks}:
    raise SystemExit("the ranks did not form one communicator")
"""


def try_mpi() -> Finding | None:
    if "MPI4PY_LIBMPI" not in os.environ and (command := missing_mpi_fix()):
        message = "This Python has no MPI, so mpi4py programs cannot run on this host."
        return Finding("no_mpi", "warning", message, fix=f"Install one: {command}")
    try:
        problem = _run_ranks()
    except TimeoutError:
        problem = f"it had not ended after {PATIENCE_SECONDS} s"
    except MinipoolError as error:
        problem = str(error)
    if problem is None:
        return None
    return Finding(
        "broken_mpi",
        "error",
        f"A job of {RANKS} mpi4py ranks failed on this host: {problem}",
        fix="Check the MPI variables of this environment, or install its MPI and mpi4py again.",
    )


def _run_ranks() -> str | None:
    with tempfile.TemporaryDirectory() as folder, Pool.start(nodes=1, cpus=RANKS) as pool:
        Path(folder, "ranks.py").write_text(_PROGRAM.format(ranks=RANKS))
        description = {
            "universe": "mpi",
            "machine_count": RANKS,
            "executable": sys.executable,
            "transfer_executable": False,
            "arguments": "ranks.py",
            "getenv": True,
            "error": "errors",
        }
        jobs = pool.submit(description, cwd=folder)
        if jobs.wait(PATIENCE_SECONDS).ok:
            return None
        return " ".join(reason["message"] for reason in pool.why(jobs)["reasons"])
