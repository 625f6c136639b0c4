"""The examples, submitted as their comments say."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import EXAMPLES


def assert_one_communicator_on_four_nodes(output):
    ranks = re.findall(r"rank (\d) of 4 on (\w+)", output)
    assert [rank for rank, _ in ranks] == ["0", "1", "2", "3"]
    assert sorted(machine for _, machine in ranks) == ["node1", "node2", "node3", "node4"]
    assert "pi is approximately 3.14159265" in output


def test_cpi_with_mpi4py_on_four_nodes(start_pool):
    site = start_pool("--nodes", 4, "--cpus", 1)
    site.cli("submit", EXAMPLES / "cpi" / "cpi.sub", "ranks=4", "--wait")
    assert_one_communicator_on_four_nodes(site.read("cpi.out"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="mpicc needs a C compiler")
def test_cpi_in_c_on_four_nodes(start_pool):
    site = start_pool("--nodes", 4, "--cpus", 1)
    shutil.copytree(EXAMPLES / "cpi", site.folder, dirs_exist_ok=True)
    mpicc = Path(sys.executable).with_name("mpicc")
    subprocess.run([mpicc, "-O2", "-o", "cpi", "cpi.c"], cwd=site.folder, check=True)
    site.cli("submit", "cpi-c.sub", "ranks=4", "--wait")
    assert_one_communicator_on_four_nodes(site.read("cpi-c.0.out"))
    assert (site.folder / "cpi-c.3.out").read_text() == ""


def test_cpi_fits_a_two_core_laptop(start_pool):
    site = start_pool("--cpus", 2)
    done = site.cli("submit", EXAMPLES / "cpi" / "cpi.sub", "--wait")
    assert done.stderr == ""
    assert "rank 1 of 2" in site.read("cpi.out")


def test_the_sweep_runs_one_job_for_each_rate(pool):
    done = pool.cli("submit", EXAMPLES / "sweep" / "sweep.sub", "--wait", "--terse")
    assert re.fullmatch(r"(\d+)\.0 - \1\.6\n", done.stdout)
    assert pool.read("rate-2.8.out") == "rate 2.8: exponent -0.223\n"
    assert pool.read("rate-3.9.out").startswith("rate 3.9: exponent +0.49")
