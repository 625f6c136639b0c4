"""Ranks where /dev/shm is small or is not the one of their neighbour, and who counts as a host."""

import pytest

from minipool.mpi import messages
from minipool.mpi.layout import RankLayout
from minipool.mpi.leader import Leader
from minipool.protocol.execution import GangNode
from tests.cluster.hosts import new_lab

ALL_TO_ALL = """
from mpi4py import MPI
world = MPI.COMM_WORLD
got = world.alltoall([bytes(100000)] * world.size)
neighbours = world.gather(world.Split_type(MPI.COMM_TYPE_SHARED).size)
if world.rank == 0:
    print(len(got), *sorted(neighbours))
"""


@pytest.fixture(scope="module")
def host():
    """A head with 8 CPUs and 4 MB of /dev/shm, and a worker there with its own /dev/shm."""
    with new_lab() as lab:
        host = lab.add("crate")
        host.sh("mount -o remount,size=4m /dev/shm")
        host.write("ranks.py", ALL_TO_ALL)
        host.cli("up", "--cpus", 8, "--listen", host.address)
        token = host.cli("invite").stdout.strip()
        join = f"mount -t tmpfs none /dev/shm; minipool join {token} --name inner --cpus 2"
        host.run("unshare", "--mount", "sh", "-ec", join, home="/srv/inner")
        yield host


def python_of(programs, mpi):
    return "python" if mpi == "mpich-wheel" else programs.python(mpi)[0]


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_ranks_run_on_a_small_dev_shm_and_share_memory_only_where_they_can(host, programs, mpi):
    done = host.cli("run", "-n", 10, "--", python_of(programs, mpi), "ranks.py")
    assert done.stdout.split() == ["10", *"22", *"8" * 8]


def test_a_failure_on_a_full_dev_shm_says_so(host):
    host.sh("! cat /dev/zero >/dev/shm/fill")
    said = host.refusal("run", "-n", 10, "--", "python", "ranks.py")
    host.sh("rm /dev/shm/fill")
    assert "/dev/shm was full" in said


def test_one_address_on_two_networks_fails_as_mpi_starts():
    nodes = [GangNode(name, "172.17.0.2", 1, 1, network=name) for name in ("left", "right")]
    results = []
    leader = Leader(RankLayout(nodes, [1, 1]), lambda *_: None, results.append)
    leader.on_message(1, messages.Initialised(0))
    assert "left and right both have the address 172.17.0.2" in results[0].failure.what
