"""Open MPI 4 and 5, which speak PMIx and so need their own `mpirun` and daemons.

`mpirun` runs on node 0. In place of ssh it calls an agent that has a starter on each other host
start a daemon. In place of each rank Open MPI starts a stand-in, whose variables go to the starter
of that rank's node. So the real ranks are their starters' children, exactly as under PMI.
So are the processes of MPI_Comm_spawn, which get their stand-ins from an exec agent.
"""

import itertools
import os
import re
from collections.abc import Iterable, Mapping

from minipool.mpi.flavor import DetectedMpi
from minipool.mpi.helpers import HOST_PREFIX, WORLD_VARIABLE
from minipool.mpi.layout import RankLayout
from minipool.system.host import has_small_shared_memory

SCRIPTS = os.path.join(os.path.dirname(__file__), "scripts")
LOOPBACK = "127.0.0.1/8"
STAND_IN = ("/bin/sh", "-c", 'exec "$MINIPOOL_PYTHON" -P -m minipool.mpi.helpers rank')

_BLAME = re.compile(rb"(?:process rank|invoked on rank) (\d+)|Process name: *\[\S*?[,:](\d+)\]")
_LAUNCH_FAILURE = re.compile(rb"was unable to (launch the specified app|find the specified exec)")


def find_mpirun(finding: DetectedMpi | None, environment: Mapping[str, str]) -> str | None:
    """Open MPI's mpirun: the one with the program's own library, or else the first on PATH."""
    folders = [f"{prefix}/bin" for prefix in finding.prefixes] if finding else []
    for folder in [*folders, *environment.get("PATH", "").split(":"), "/usr/bin"]:
        for name in ("mpirun.openmpi", "mpirun"):
            path = os.path.normpath(f"{folder}/{name}")
            beside = os.path.dirname(os.path.realpath(path))
            hydra = "hydra" in os.path.realpath(path) or (
                name == "mpirun" and not os.path.exists(f"{beside}/ompi_info")
            )
            if os.path.isabs(path) and os.access(path, os.X_OK) and not hydra:
                return path
    return None


def mpirun_argv(mpirun: str, layout: RankLayout, idle: Iterable[int]) -> list[str]:
    """The command that puts each rank on its host, and offers every CPU for spawning.

    `idle` are the first nodes of hosts that get no rank, but are there to be spawned on.
    Debian 13's mpirun crashes if it has several application contexts, so they are the last resort.
    """

    def context(count: int, firsts: Iterable[int]) -> list[str]:
        names = {first: f"{HOST_PREFIX}{first}" if first else "localhost" for first in firsts}
        offered = ",".join(f"{name}:{layout.host_capacity(n)}" for n, name in names.items())
        return ["-n", str(count), "--host", offered, "--wdir", "/", *STAND_IN]

    def command(mapping: str, *words: str) -> list[str]:
        return [mpirun, "--map-by", f"{mapping}:OVERSUBSCRIBE", "--bind-to", "none", *words]

    busy, idle = layout.busy_nodes(), list(idle)
    stretches = [
        (first, sum(layout.ranks[node] for node in nodes))
        for first, nodes in itertools.groupby(busy, layout.first_on_host)
    ]
    if len(ranks := dict(stretches)) == len(stretches):
        if all(count == layout.host_capacity(first) for first, count in stretches[:-1]):
            return command("slot", *context(layout.size, [*ranks, *idle]))
        if len(set(ranks.values())) == 1 and not idle:
            return command("node", "--rank-by", "slot", *context(layout.size, ranks))
    contexts = [context(n, [first] if first else [first, *idle]) for first, n in stretches]
    return command("slot", *[word for words in contexts for word in (":", *words)][1:])


def daemon_environment(
    job: Mapping[str, str], world: int, temporary: str, interface: str | None
) -> dict[str, str]:
    """The variables for `mpirun` and the daemons. Each version ignores the other's."""
    environment = {name: value for name, value in job.items() if not name.startswith("PYTHON")}
    for prefix, launcher in (("OMPI_MCA", "rsh"), ("PRTE_MCA", "ssh")):
        environment[f"{prefix}_plm"] = launcher
        environment[f"{prefix}_plm_{launcher}_agent"] = "minipool-agent"
        environment[f"{prefix}_plm_{launcher}_no_tree_spawn"] = "1"
        # A node that was itself grown inside Slurm must not take the allocation for its own.
        environment[f"{prefix}_ras"] = "^slurm,pbs,tm,lsf,gridengine"
    environment["OMPI_MCA_oob_tcp_if_include"] = interface or LOOPBACK
    if interface not in (None, "lo"):  # version 5 refuses loopback
        environment["PRTE_MCA_prte_if_include"] = str(interface)
    return environment | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_if_base_do_not_resolve": "1",
        "OMPI_MCA_opal_if_do_not_resolve": "1",
        "PRTE_MCA_prte_do_not_resolve": "1",
        "OMPI_MCA_orte_fork_agent": "minipool-exec",
        "PRTE_MCA_odls_base_exec_agent": "minipool-exec",
        "PRTE_MCA_rmaps_default_inherit": "1",  # or it spawns them all on the first host
        "TMPDIR": temporary,
        "PATH": f"{SCRIPTS}:{job.get('PATH', os.defpath)}",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        WORLD_VARIABLE: str(world),
    }


def daemon_names(layout: RankLayout, node: int) -> list[str]:
    """Variables that set a daemon apart from one that may have the same host name.

    Open MPI takes equal names for one host. Version 4 can be told another name, and version 5 only
    to drop the start of its own.
    """
    if not layout.splits_address():
        return []
    host = sorted(set(map(layout.first_on_host, range(len(layout.nodes))))).index(node)
    return [
        f"PMIX_HOSTNAME={HOST_PREFIX}{node}",
        f"PRTE_MCA_prte_strip_prefix={os.uname().nodename[:host]}",
    ]


def has_own_settings(home: str) -> bool:
    return any(os.path.exists(f"{home}/{name}") for name in (".openmpi", ".prte", ".pmix"))


def rank_defaults(
    temporary: str, interface: str | None, crowded: bool, in_container: bool
) -> dict[str, str]:
    defaults = {"OMPI_MCA_btl_tcp_if_include": interface or LOOPBACK}
    if crowded:
        defaults["OMPI_MCA_mpi_yield_when_idle"] = "1"
    if unwanted := ["posix"] * has_small_shared_memory() + ["cma"] * in_container:
        defaults["UCX_TLS"] = f"^{','.join(unwanted)}"
    # Where they are removed even if the ranks are killed.
    for component in ("btl_vader", "btl_sm", "osc_sm", "osc_rdma"):
        defaults[f"OMPI_MCA_{component}_backing_directory"] = temporary
    return defaults


def spawn_failure(complaint: bytes, has_spawned: bool) -> str | None:
    """What `mpirun` says has gone wrong with spawned processes, for which it may never exit."""
    if _LAUNCH_FAILURE.search(complaint):
        return "or a peer asked MPI_Comm_spawn for a program that could not be launched"
    if has_spawned and b"PML add procs failed" in complaint:
        return (
            "or a peer spawned processes that could not reach one another, as happens across "
            "hosts under Open MPI 4. Use one node, or MPICH"
        )
    if has_spawned and b"improperly" in complaint:
        return "or another process, perhaps a spawned one, exited without completing MPI_Finalize"
    return None


def failed_rank(complaint: bytes) -> tuple[int, str]:
    """The rank that a failed `mpirun` names, and what it did."""
    found = _BLAME.search(complaint)
    if found is None and b"pmix_server_dyn.c" in complaint:
        return 0, (
            "or a peer spawned processes across hosts, and mpirun crashed, from a fault of "
            "Open MPI 5. Use one node, or MPICH"
        )
    if found is None:
        return 0, "could not be launched: Open MPI's mpirun failed"
    rank = int(found[1] or found[2])
    if b"MPI_ABORT" in complaint:
        return rank, "called MPI_Abort"
    if b"improperly" in complaint:
        return rank, "exited without completing MPI_Init or MPI_Finalize"
    return rank, "failed"
