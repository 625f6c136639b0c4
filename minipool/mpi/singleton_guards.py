"""Variables that make MPI_Init fail where a rank would otherwise run alone, as a world of one.

Each names a component that does not exist. What the MPI then prints tells what went wrong.
"""

import re

from minipool.mpi.verdict import WRONG_FOR_MPICH, WRONG_FOR_OPEN_MPI

# For every gang. A `parallel` script may run an mpirun of its own, which these do not disturb.
NO_LAUNCHER = {
    # MPICH turns to this when it lacks PMI_FD. It is no address, so nothing is dialled.
    "PMI_PORT": "minipool_gave_this_rank_a_PMI_FD",
    # Open MPI 4 fails on this. 5 runs on, but says that it found PMI and no PMIx.
    "OMPI_MCA_ess_singleton_server": "file:/minipool_found_a_rank_with_no_mpirun",
}
# For what is itself a rank under PMI.
NO_PMIX = dict.fromkeys(("OMPI_MCA_pml", "PMIX_MCA_gds"), "minipool_launched_this_for_mpich")
# For a script that is a rank, since each of its copies would launch a world of its own.
# Open MPI 5 may only complain of a missing `plm`, and run on. It cannot do without an `odls`.
NO_MPIRUN = dict.fromkeys(
    ("HYDRA_LAUNCHER", "OMPI_MCA_plm", "PRTE_MCA_plm", "PRTE_MCA_odls"),
    "minipool_has_already_started_the_ranks",
)

_ALONE = "so each rank would have run alone"
CUT_OFF = (
    f"started an MPI program without the variables by which it finds the other ranks, {_ALONE}. "
    "A wrapper must pass on its whole environment"
)
NO_PMI = (
    "could not reach PMI, by which MPICH finds the other ranks. A wrapper must pass on the "
    "variable PMI_FD and leave that descriptor open: in Python, subprocess needs close_fds=False"
)
PMIX_ONLY = (
    f"uses an MPICH that speaks only PMIx, as Ubuntu 24.04's does, {_ALONE}. "
    "Build it with Open MPI or with another MPICH, such as that of `pip install mpich`"
)
WORLD_OF_ONE = (
    "ran alone, in an MPI world of one. Either a wrapper dropped the variables by which it finds "
    "the other ranks, or its MPICH speaks only PMIx, as Ubuntu 24.04's does"
)
WITHOUT_MPIRUN = (
    f"uses Open MPI but was not started by Open MPI's own mpirun, {_ALONE}. "
    "Start it with `minipool mpiexec`"
)
SECOND_LAUNCHER = (
    "calls an MPI launcher, but minipool has already started the ranks, so the program would run "
    "once for each of them. Leave the launcher out, or call `minipool mpiexec` from a script "
    "under universe = parallel or `minipool run --cpus N`"
)

# No sign is a trap's bare name, which any listing of the environment shows.
_SIGNS = [
    (rb"(Component|launcher): +minipool_has_already|not support recursive calls", SECOND_LAUNCHER),
    (rb"PMI[Xx]_Init returned", PMIX_ONLY),
    (rb"Found both env vars PMI_SIZE and PMIX_NAMESPACE", WRONG_FOR_MPICH),
    (rb"PMI2?_Init returned|buf=:cmd=init", NO_PMI),
    (rb"ompi-server file:/minipool_|no-pmix-but|singletons will be started", WITHOUT_MPIRUN),
    (rb"Component: +minipool_launched|find-available:not-valid", WRONG_FOR_OPEN_MPI),
    (rb"(?m)^minipool: this process ran in an MPI world of one", WORLD_OF_ONE),
]


def read_cause(stderr: bytes) -> str | None:
    """Why a rank that has not joined its world could not. It follows "rank N "."""
    return next((cause for sign, cause in _SIGNS if re.search(sign, stderr)), None)
