"""How local nodes and their jobs share this host's CPUs."""

import os
import shutil
import signal
import sys

import pytest

from minipool.cli.doctor import checks
from minipool.languages.config.slots import slot_layout
from minipool.membership import provision
from minipool.system.home import Home
from minipool.system.host import usable_cpus
from minipool.system.layout import PoolLayout
from tests.harness import until

needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or usable_cpus() < 2, reason="needs Linux and two CPUs"
)
SHOW = f"{sys.executable} -c 'import os; os.write(1, b\"%a\\n\" % sorted(os.sched_getaffinity(0)))'"


@pytest.mark.parametrize(
    ("layout", "sizes"),
    [
        (PoolLayout(), [(5, 900)]),
        (PoolLayout(2), [(3, 450), (2, 450)]),
        (PoolLayout(2, cpus=8), [(8, 450)] * 2),
        (PoolLayout(3, memory=2000), [(2, 2000), (2, 2000), (1, 2000)]),
        (PoolLayout(9), [(1, 128)] * 9),
    ],
)
def test_local_nodes_divide_the_host(layout, sizes, tmp_path, monkeypatch):
    host = {"DETECTED_CPUS": "5", "DETECTED_MEMORY": "900"}
    monkeypatch.setattr(provision, "detect_facts", lambda _: host)
    configs = provision.read_configs(Home(tmp_path), layout)
    slots = [slot_layout(configs[machine])[0].resources for machine in layout.machines()]
    assert [(slot["Cpus"], slot["Memory"]) for slot in slots] == sizes


@needs_two_cpus
def test_bound_jobs_and_ranks_have_cores_of_their_own_on_the_host(start_pool):
    cpus = usable_cpus()
    site = start_pool("--nodes", 2, "--cpus", cpus, config="ASSIGN_CPU_AFFINITY = true")
    assert f"offers {2 * cpus} CPUs and has {cpus}" in site.cli("reconfig").stderr
    everywhere = f"{sorted(os.sched_getaffinity(0))}\n"

    def start(node, **commands):
        name = os.urandom(4).hex()
        script = f"{SHOW}; until [ -e go ]; do sleep 0.05; done"
        job = site.shell(script, output=name, requirements=f'Machine == "{node}"', **commands)
        return job, until(lambda: site.read(name))

    def start_bound(node):
        """None if another pool on this host has the CPUs just now."""
        job, seen = start(node)
        if seen != everywhere:
            return job, seen
        job.remove()
        return None

    first, own = until(lambda: start_bound("node1"))
    startd = site.pid("startd-node1")
    os.kill(startd, signal.SIGKILL)
    until(lambda: site.pid("startd-node1") not in (None, startd))
    second, other = until(lambda: start_bound("node2"))
    assert own != other and "," not in own + other
    assert start("node1", cpu_bind="none")[1] == everywhere
    site.write("go", "")
    assert site.client.wait([first, second], 60).ok

    def ranks_are_apart():
        job = site.shell(SHOW, universe="mpi", machine_count=1, request_cpus=2,
                         mpi_ranks_per_slot=2, output="ranks")  # fmt: skip
        assert job.wait(60).ok
        return len({line for line in site.read("ranks").splitlines() if "," not in line}) == 2

    until(ranks_are_apart)


@needs_two_cpus
@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's Open MPI")
@pytest.mark.parametrize("options", ["", "--bind-to core"])
def test_a_jobs_own_mpirun_does_not_bind_to_the_first_core(pool, options):
    job = pool.shell(f"mpirun.openmpi --allow-run-as-root {options} -n 1 {SHOW}", output="out")
    assert job.wait(60).ok
    assert pool.read("out") == f"{sorted(os.sched_getaffinity(0))}\n"


def test_doctor_says_when_a_job_cannot_be_sure_of_its_cores(start_pool, monkeypatch):
    monkeypatch.setattr(checks, "try_mpi", lambda: None)
    site = start_pool("--cpus", usable_cpus() + 1)
    assert "too_few_cores" not in [finding.code for finding in checks.examine(site.client)]
    site.shell("true", cpu_bind="cores", hold=True)
    assert "too_few_cores" in [finding.code for finding in checks.examine(site.client)]
