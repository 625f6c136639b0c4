"""Keeps a job script's own `mpirun` from starting a program that belongs to another MPI."""

import os
import shutil
import sys

FOLDER = os.path.dirname(__file__)


def job_defaults(path: str) -> dict[str, str]:
    """Variables for every job of a node whose default PATH is `path`."""
    # MPICH's launcher adds that file's options, which must be one line. They make an Open MPI
    # program fail, and quote them, where each of its ranks would otherwise run alone.
    defaults = {"HYDRA_CONFIG_FILE": f"{FOLDER}/hydra.conf"}
    # Open MPI 4 and 5 would bind the first rank of every job to the host's first core, whatever
    # CPUs the job has. This leaves out the part that binds. A default of `--bind-to none` would
    # make version 5 refuse `--map-by slot:PE=N`.
    defaults["OMPI_MCA_rtc"] = defaults["PRTE_MCA_rtc"] = "^hwloc"
    if shutil.which("mpiexec", path=path):
        defaults |= {"PATH": f"{FOLDER}:{path}", "MINIPOOL_PYTHON": sys.executable}
    return defaults
