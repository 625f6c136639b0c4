"""Ranks on two test hosts, each with a decoy interface that has the same address on both."""

import shlex

import pytest

from minipool.mpi.verdict import FINALIZE_FAULT
from tests.cluster.hosts import new_lab
from tests.harness import MINIPOOL
from tests.mpi import spawners
from tests.starter.driver import Driver

DECOY = """
ip link add decoy type veth peer decoy-peer; ip address add 10.0.2.15/24 dev decoy
ip link set decoy up; ip link set decoy-peer up; ip route add default dev decoy
"""
SIZE = 4 << 20


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    with new_lab() as lab:
        hosts = [lab.add(name) for name in ("left", "right")]
        for host in hosts:
            host.sh(DECOY)
        driver = Driver(tmp_path_factory.mktemp("hosts"), 2, hosts)
        yield driver, hosts
        driver.close()


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_ranks_keep_their_order_when_hosts_alternate(two_hosts, programs, mpi):
    driver, _ = two_hosts
    ends = driver.run_gang(programs.c(mpi), [1, 2, 1], stdout=mpi)
    assert [end.exit.code for end in ends] == [0, 0, 0], ends[0]
    assert driver.text(mpi) == "4 6 0112\n"


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_ranks_keep_their_order_on_hosts_with_cpus_to_spare(two_hosts, programs, mpi):
    driver, _ = two_hosts
    script = """
from mpi4py import MPI
world = MPI.COMM_WORLD
first_on_host = world.Split_type(MPI.COMM_TYPE_SHARED).bcast(world.rank)
assert world.allgather(first_on_host) == [0, 0, 2, 2]
"""
    ends = driver.run_gang([programs.python(mpi)[0], "-c", script], [2, 2], cpus=3)
    assert [end.exit.code for end in ends] == [0, 0], ends[0]


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi5"])
def test_data_crosses_the_link_and_a_far_failure_is_named(two_hosts, programs, mpi):
    driver, hosts = two_hosts
    script = f"""
from mpi4py import MPI
MPI.COMM_WORLD.bcast(bytes({SIZE}))
1 / (1 - MPI.COMM_WORLD.rank)
MPI.COMM_WORLD.Barrier()
"""
    before = hosts[0].bytes_sent()
    failure = driver.run_gang([programs.python(mpi)[0], "-c", script], [1, 1])[0].exit.failure
    assert failure.rank == 1 and "ZeroDivisionError" in failure.what
    assert hosts[0].bytes_sent() - before > SIZE


def test_mpich_4_0_is_not_left_hanging_in_finalize(two_hosts, programs):
    """Under its own mpiexec, most such runs never end."""
    driver, _ = two_hosts
    ends = driver.run_gang(programs.c("mpich-debian"), [1, 2, 1], stdout="debian")
    failures = {end.exit.failure.what for end in ends if end.exit.failure}
    assert failures <= {FINALIZE_FAULT} and "4 6 0112" in driver.lines(1, "debian")


@spawners.ACROSS_HOSTS
@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_one_rank_spawns_on_a_host_that_has_none(two_hosts, programs, mpi):
    driver, _ = two_hosts
    (driver.work / "spawner.py").write_text(spawners.PYTHON_SOURCE)
    child = "parent.gather(node); parent.Disconnect()"
    script = f"c = spawn(3, {child!r}); say(*c.gather(None, MPI.ROOT)); c.Disconnect()"
    launch = [MINIPOOL, "mpiexec", "-n", 1, programs.python(mpi)[0], "spawner.py", script]
    command = f"[ $_CONDOR_PROCNO != 0 ] || {shlex.join(map(str, launch))}"
    for name in ("spawned", "err"):
        (driver.work / name).unlink(missing_ok=True)
    ends = driver.run_gang(command, [1, 1], mpi=False, cpus=2, stdout="spawned")
    assert ends[0].exit.code == 0, driver.text("err")
    assert driver.text("spawned") == "0 1 1\n"


def test_open_mpi_does_not_wait_for_an_idle_host_whose_script_has_failed(two_hosts, programs):
    driver, _ = two_hosts
    command = f"[ $_CONDOR_PROCNO = 0 ] && {MINIPOOL} mpiexec -n 1 {programs.c('openmpi4')[0]}"
    driver.run_gang(command, [1, 1], mpi=False, stdout="idle")
    assert driver.text("idle") == "1 0 0\n"
