"""RANK, MASTER_PORT and the rest, used as torch.distributed uses them, but with no torch."""

import json
import socket
import sys

import pytest

from minipool.mpi.layout import RankLayout
from minipool.mpi.torch_group import group_variables
from minipool.protocol.execution import GangNode
from minipool.system import ports
from tests.harness import MINIPOOL, until
from tests.mpi.installations import INSTALLATIONS

# Every rank dials rank 0, which prints what each says of itself.
RENDEZVOUS = """
import json, os, socket, sys, time
own = [int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if own[0] == 0:
    server = socket.socket()
    server.bind(("", port))
    server.listen()
    heard = [json.load(server.accept()[0].makefile()) for _ in range(own[1] - 1)]
    interface = os.environ.get("GLOO_SOCKET_IFNAME")
    print(json.dumps({"ranks": sorted([own, *heard]), "port": port, "interface": interface}))
    sys.stdout.flush()
    while sys.argv[1:] and not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
else:
    for _ in range(1200):
        with socket.socket() as link:
            if link.connect_ex((address, port)) == 0:
                link.sendall(json.dumps(own).encode())
                break
        time.sleep(0.05)
"""
STALE = {"RANK": "7", "LOCAL_RANK": "7", "WORLD_SIZE": "9", "MASTER_PORT": "1"}


def on_one_host(size):
    return [[rank, size, rank, size] for rank in range(size)]


def test_two_gangs_at_once_each_find_their_own_ranks(pool):
    script = pool.write("meet.py", RENDEZVOUS)
    own = {"executable": sys.executable, "transfer_executable": False, "universe": "mpi"}
    jobs = [
        pool.submit(**own, arguments=f"{script} stop", machine_count=3, output=name)
        for name in "ab"
    ]
    until(lambda: pool.read("a") and pool.read("b"), timeout=60)
    pool.write("stop", "")
    assert [pool.finish(job)["ExitCode"] for job in jobs] == [0, 0]
    first, second = (json.loads(pool.read(name)) for name in "ab")
    assert first["ranks"] == second["ranks"] == on_one_host(3) and first["port"] != second["port"]


@pytest.mark.parametrize("flags", [[], ["--name", "through the submit language"]])
def test_the_submitters_own_rank_is_not_passed_on(pool, flags):
    pool.write("meet.py", RENDEZVOUS)
    done = pool.cli("run", "-n", 2, *flags, "--", sys.executable, "meet.py", env=pool.env | STALE)
    said = json.loads(done.stdout)
    assert said["ranks"] == on_one_host(2) and said["port"] != 1


def test_what_the_job_sets_stands(pool):
    show = ["--", "sh", "-c", "echo $RANK $MASTER_PORT"]
    done = pool.cli("run", "-n", 2, *show, env=pool.env | {"MASTER_PORT": "2345"})
    assert sorted(done.stdout.splitlines()) == ["0 2345", "1 2345"]
    done = pool.cli("run", "-n", 2, "--set", 'environment="RANK=5 MASTER_PORT=6"', *show)
    assert done.stdout == "5 6\n5 6\n"
    assert pool.cli("run", *show, env=pool.env | STALE).stdout == "7 1\n"


def test_mpiexec_numbers_its_ranks_afresh(pool):
    pool.write("meet.py", RENDEZVOUS)
    script = f"{MINIPOOL} mpiexec {sys.executable} meet.py"
    job = pool.shell(script, universe="parallel", machine_count=2, request_cpus=2, output="out")
    assert pool.finish(job)["ExitCode"] == 0
    assert json.loads(pool.read("out"))["ranks"] == on_one_host(4)


def test_a_port_that_is_reserved_or_in_use_is_not_given(monkeypatch):
    first = ports.reserve_for_gang()
    monkeypatch.setattr(ports, "GANG_PORTS", [first.port])
    assert ports.reserve_for_gang().port == 0
    with socket.create_server(("127.0.0.1", first.port)):
        first.close()
        assert ports.reserve_for_gang().port == 0
    again = ports.reserve_for_gang()
    again.close()
    assert again.port == first.port


def test_local_rank_counts_the_host_or_with_gpus_the_slot():
    addresses = ["127.0.0.1", "192.0.2.2", "192.0.2.2"]
    layout = RankLayout([GangNode("m", address, 2, 2) for address in addresses], [2, 2, 2])
    gpus = dict.fromkeys(("_CONDOR_AssignedGPUs", "CUDA_VISIBLE_DEVICES"), "a,b")
    for job, local, size in (({}, ["2", "3"], "4"), (gpus, ["0", "1"], "2")):
        ranks = group_variables(layout, 2, "192.0.2.1", job)
        assert [ranks[rank]["LOCAL_RANK"] for rank in (4, 5)] == local
        assert (ranks[4]["LOCAL_WORLD_SIZE"], ranks[4]["MASTER_ADDR"]) == (size, "192.0.2.1")


def test_loading_mpi_and_sharing_memory_is_not_running_alone(pool):
    """As a PyTorch does that was built with Open MPI, and uses gloo."""
    library = INSTALLATIONS["openmpi5"].mpicc.parent.parent / "lib/libmpi.so.40"
    if not library.exists():
        pytest.skip("openmpi5 is not installed: run tests/mpi/get_mpis.sh")
    code = (
        f"import ctypes, mmap, time; ctypes.CDLL('{library}'); m = mmap.mmap(-1, 1); time.sleep(1)"
    )
    assert pool.cli("run", "-n", 2, "--", sys.executable, "-c", code).stderr == ""


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_ranks_under_open_mpi_have_them_too(pool, programs, mpi):
    pool.write("meet.py", RENDEZVOUS)
    done = pool.cli("run", "-n", 2, "--", programs.python(mpi)[0], "meet.py")
    assert json.loads(done.stdout)["ranks"] == on_one_host(2)
