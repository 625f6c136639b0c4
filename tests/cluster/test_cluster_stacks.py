"""`why` and `usage` on a gang that hangs across test hosts, in a pool that root runs."""

import pytest

from tests.cluster.hosts import provision_pool
from tests.harness import until

ALICE, BOB = {"user": "alice"}, {"user": "bob"}
SOLVER = """
import ctypes
from mpi4py import MPI
def allreduce():
    MPI.COMM_WORLD.allreduce(1)
def read():
    ctypes.PyDLL(None).sleep(100)
read() if MPI.COMM_WORLD.rank == 3 else allreduce()
"""
MERGED = ("ranks 0-2: solver.py:4 in allreduce\n", "rank 3: solver.py:6 in read\n")


def test_equal_stacks_are_merged_across_hosts_for_the_owner_alone(lab):
    head, *workers = provision_pool(lab, ["left", "right"])
    for name in ("alice", "bob"):
        for host in (head, *workers):
            host.add_account(name)
        head.cli("user", "add", name)
    if head.cli("--version", check=False, **ALICE).returncode:
        pytest.skip("other accounts cannot read this Python, environment or source tree")
    head.write("work/solver.py", SOLVER, **ALICE)
    command = "cd work; minipool run --detach -n 4 -- python solver.py"
    job = head.sh(command, **ALICE).split()[0]

    def is_merged():
        print(text := head.cli("why", job, "--stacks", **ALICE).stdout)
        return all(line in text for line in MERGED)

    until(is_merged, 90, pause=0.5)
    nodes = head.json("usage", job, **ALICE)["running"]
    assert sorted(node["machine"] for node in nodes) == ["left", "left", "right", "right"]
    assert "belongs to alice" in head.refusal("why", job, "--stacks", **BOB)
    assert "belongs to alice" in head.refusal("why", job, "--stacks")
    [row] = head.json("usage", "--by", "user", **BOB)["rows"]
    assert (row["name"], row["requested_cpus"], row["cpus"]) == ("alice", 1, None)
