"""Which CPUs a bound job gets, on made-up hosts."""

import sys

import pytest

from minipool.system.cores import Binding

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds processes")

# Each NUMA node's cores, and each core's hardware threads.
TWO_SOCKETS = [[(0, 8), (1, 9), (2, 10), (3, 11)], [(4, 12), (5, 13), (6, 14), (7, 15)]]
INTERLEAVED = [[(0,), (2,), (4,)], [(1,), (3,), (5,)]]


@pytest.fixture
def host(tmp_path):
    """`host(nodes)` gives a function that binds a job there."""
    made = []

    def make(nodes, allowed=None):
        cpus = []
        for number, cores in enumerate(nodes):
            for cpu, core in {cpu: threads for threads in cores for cpu in threads}.items():
                (tmp_path / f"cpu{cpu}/node{number}").mkdir(parents=True)
                (tmp_path / f"cpu{cpu}/topology").mkdir()
                (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(str(core))
                cpus.append(cpu)

        def bind(count):
            made.append(Binding(count, allowed or cpus, str(tmp_path)))
            return made[-1]

        return bind

    yield make
    for binding in made:
        binding.release()


@pytest.mark.parametrize(
    ("nodes", "counts", "expected"),
    [
        (TWO_SOCKETS, [4, 2], [(0, 8, 1, 9), (2, 10)]),
        (TWO_SOCKETS, [1, 1, 2], [(0,), (1,), (2, 10)]),
        (TWO_SOCKETS, [6, 4, 2], [(0, 8, 1, 9, 2, 10), (4, 12, 5, 13), (3, 11)]),
        (TWO_SOCKETS, [2, 10], [(0, 8), (4, 12, 5, 13, 6, 14, 7, 15, 1, 9)]),
        (TWO_SOCKETS, [1] * 9, [(cpu,) for cpu in range(9)]),
        (INTERLEAVED, [2, 2, 2], [(0, 2), (1, 3), (4, 5)]),
        (INTERLEAVED, [7, 5, 2, 1], [(), (0, 2, 4, 1, 3), (), (5,)]),
    ],
)
def test_whole_cores_and_one_numa_node_come_first(host, nodes, counts, expected):
    bind = host(nodes)
    assert [bind(count).cpus for count in counts] == expected


def test_a_job_stays_within_the_pools_own_cpus_and_gives_them_back(host):
    bind = host(TWO_SOCKETS, allowed={3, 5, 13})
    first = bind(2)
    assert (first.cpus, bind(2).cpus, bind(1).cpus) == ((5, 13), (), (3,))
    first.release()
    assert bind(2).cpus == (5, 13)


def test_without_a_topology_each_cpu_is_a_core(tmp_path):
    for cpu in range(3):
        (tmp_path / f"cpu{cpu}").mkdir()
    binding = Binding(2, {0, 1, 2}, str(tmp_path))
    binding.release()
    assert binding.cpus == (0, 1)
    assert Binding(1, {0}, str(tmp_path / "absent")).cpus == ()
