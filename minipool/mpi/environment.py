"""The variables that a rank gets besides the job's own. The job's setting of a default wins."""

import contextlib
import ipaddress
import os
from collections.abc import Mapping

from minipool.mpi.layout import RankLayout
from minipool.system.host import has_small_shared_memory, usable_cpus
from minipool.system.ports import address_toward

HOOK_FOLDER = os.path.join(os.path.dirname(__file__), "hook")
# What some other launcher left in the environment that a job was submitted from.
_FOREIGN = ("PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_URI", "OMPI_COMM_WORLD_")
# Each node has a container of its own, whose ranks may not reach into the processes of another.
IN_CONTAINERS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "FI_SHM_DISABLE_CMA": "1",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
}


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return True


def own_address(layout: RankLayout, node: int) -> str | None:
    """The address by which the other hosts reach this node. None if there is only one host."""
    own = layout.nodes[node].address
    others = sorted({each.address for each in layout.nodes} - {own})
    if not layout.spans_hosts():
        return None
    if not is_loopback(own):
        return own
    for other in others:  # a node on the head, which joined by loopback
        if not is_loopback(other):
            with contextlib.suppress(OSError):
                return address_toward(other, 1)
    return own


def interface_of(address: str | None) -> str | None:
    if address is None:
        return None
    import psutil  # only a gang across hosts needs it, and it would cost each starter 1 MiB

    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == address for entry in entries):
            return name
    return None


def is_crowded(layout: RankLayout, node: int) -> bool:
    """True if ranks and their children may outnumber the host's CPUs, or those of their slot."""
    overfull = any(
        ranks > each.cpus for each, ranks in zip(layout.nodes, layout.ranks, strict=True)
    )
    return overfull or layout.host_capacity(node) > usable_cpus()


def is_shared_memory_full() -> bool:
    """Whether /dev/shm is full. A rank that touches a new page then dies of a signal."""
    if not os.path.isdir("/dev/shm"):
        return False
    space = os.statvfs("/dev/shm")
    return space.f_blocks > 0 and space.f_bavail * space.f_frsize < 2**18


def common_environment(job: Mapping[str, str], checkpoint_code: int | None) -> dict[str, str]:
    environment = {name: value for name, value in job.items() if not name.startswith(_FOREIGN)}
    path = [folder for folder in job.get("PYTHONPATH", "").split(":") if folder != HOOK_FOLDER]
    environment["PYTHONPATH"] = ":".join([HOOK_FOLDER, *path]).rstrip(":")
    if checkpoint_code is not None:
        environment["MINIPOOL_CHECKPOINT_EXIT_CODE"] = str(checkpoint_code)
    return environment


def pmi_defaults(layout: RankLayout, node: int, in_container: bool) -> dict[str, str]:
    defaults = {}
    if is_crowded(layout, node):  # else a waiting rank spins while the one it waits for cannot run
        defaults["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
    address = own_address(layout, node)
    unwanted = [] if address else ["tcp"]  # on one host, opening it would only cost time
    if layout.splits_address():  # UCX would try shared memory between them all the same
        unwanted.append("sm")
    if has_small_shared_memory():  # these bring a rank's share of it from 5.3 MB to 0.2 MB
        unwanted.append("posix")  # UCX then uses System V memory
        defaults["MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS"] = "12"
        defaults["MPIR_CVAR_COLL_SHM_LIMIT_PER_NODE"] = "2048"  # KB
    if in_container:  # see IN_CONTAINERS
        unwanted.append("cma")
    if unwanted:
        defaults["UCX_TLS"] = f"^{','.join(unwanted)}"
    if address and (interface := interface_of(address)):
        defaults["MPIR_CVAR_CH3_INTERFACE_HOSTNAME"] = address
        defaults |= dict.fromkeys(
            ("UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"), interface
        )
    return defaults


def pmi_variables(hosts: list[int], rank: int) -> dict[str, str]:
    return {
        "PMI_RANK": str(rank),
        "PMI_SIZE": str(len(hosts)),
        "MPI_LOCALNRANKS": str(hosts.count(hosts[rank])),
        "MPI_LOCALRANKID": str(hosts[:rank].count(hosts[rank])),
    }
