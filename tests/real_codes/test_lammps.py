"""The LAMMPS example on four ranks. Vacated twice, it ends as an undisturbed run does."""

import shutil

import pytest

from tests.cluster.hosts import new_lab, provision_pool
from tests.harness import EXAMPLES, until
from tests.real_codes.codes import installed, vacate_twice

SIZE = ("steps=800", "leg=100")
# Test hosts share one machine's processors, so ranks must not spin while they wait.
ELSEWHERE = "transfer_input_files = melt.in\nenvironment = OMPI_MCA_mpi_yield_when_idle=1\n"


def assert_same_atoms(found, expected):
    assert len(expected.splitlines()) > 4000
    assert found == expected


@pytest.mark.parametrize(
    "line", ["", "transfer_input_files = melt.in"], ids=["in place", "sandbox"]
)
def test_on_four_nodes_of_one_host(start_pool, line):
    lmp = installed("lammps", "lmp")
    site = start_pool("--nodes", 4, "--cpus", 1)

    def submit(folder):
        shutil.copytree(EXAMPLES / "lammps", site.folder / folder)
        text = site.read(f"{folder}/melt.sub").replace("queue", f"{line}\nqueue")
        command = ("submit", "-", f"lmp={lmp}", *SIZE, "--terse")
        return site.cli(*command, input=text, cwd=site.folder / folder).stdout.split()[0]

    assert site.client.wait(submit("calm"), 300).ok
    job = submit("vacated")
    vacate_twice(site, job)
    assert site.client.wait(job, 300).ok and site.ad(job)["NumJobStarts"] == 3
    assert_same_atoms(site.read("vacated/melt.atoms"), site.read("calm/melt.atoms"))
    assert site.read("vacated/melt.out").count("Created 4000 atoms") == 1


def test_across_two_hosts_that_share_no_files():
    lmp = installed("lammps", "lmp")
    with new_lab() as lab:
        head, *_ = provision_pool(lab, ["worker1", "worker2"])

        def submit(folder):
            head.run("cp", "-r", EXAMPLES / "lammps", folder)
            text = head.read(f"{folder}/melt.sub").replace("queue", f"{ELSEWHERE}queue")
            head.write(f"{folder}/melt.sub", text)
            command = ("submit", "melt.sub", f"lmp={lmp}", *SIZE)
            return head.json(*command, cwd=f"/srv/work/{folder}")["cluster"]

        def finish(job):
            until(lambda: head.ad(job)["JobStatus"] > 2, timeout=600)
            ad = head.ad(job)
            assert ad.get("ExitCode") == 0 and "TransferNote" not in ad, ad
            assert "worker1" in ad["AllRemoteHosts"] and "worker2" in ad["AllRemoteHosts"]
            return ad

        finish(submit("calm"))
        job = submit("vacated")
        vacate_twice(head, job)
        assert finish(job)["NumJobStarts"] == 3
        assert_same_atoms(head.read("vacated/melt.atoms"), head.read("calm/melt.atoms"))
        assert not list(head.path("vacated").glob("melt.restart.*"))
        assert head.read("vacated/melt.out").count("Created 4000 atoms") == 1
