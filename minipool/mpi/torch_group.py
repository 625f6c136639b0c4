"""The variables by which PyTorch's processes find one another, as `torchrun` would set them."""

from collections.abc import Mapping

from minipool.mpi.environment import interface_of, is_loopback, own_address
from minipool.mpi.layout import RankLayout
from minipool.system.ports import LOOPBACK


def group_variables(
    layout: RankLayout, node: int, head: str, job: Mapping[str, str]
) -> dict[int, dict[str, str]]:
    """For each rank of a node. `head` is the head's address as this node knows it."""
    shared = {"WORLD_SIZE": str(layout.size), "MASTER_ADDR": _master_address(layout, node, head)}
    if port := layout.nodes[0].port:
        shared["MASTER_PORT"] = str(port)
    # Else gloo takes the address of the host's name, which is often a loopback one.
    if interface := interface_of(own_address(layout, node)):
        shared["GLOO_SOCKET_IFNAME"] = interface
    own = layout.ranks_on(node)
    # Programs choose a GPU by LOCAL_RANK, and a rank sees only those of its own slot.
    if job.get("_CONDOR_AssignedGPUs") and job.get("CUDA_VISIBLE_DEVICES"):
        local = list(own)
    else:
        hosts = layout.hosts()
        local = [rank for rank, host in enumerate(hosts) if own and host == hosts[own.start]]
    shared["LOCAL_WORLD_SIZE"] = str(len(local))
    return {
        rank: shared | {"RANK": str(rank), "LOCAL_RANK": str(place)}
        for place, rank in enumerate(local)
        if rank in own
    }


def _master_address(layout: RankLayout, node: int, head: str) -> str:
    first, own = layout.nodes[0].address, layout.nodes[node].address
    if not layout.spans_hosts():
        return LOOPBACK
    if is_loopback(first) and not is_loopback(own):  # node 0 is on the head, and joined by loopback
        return head
    return first
