"""A submit's files go to an area on the head, and its outputs come back to where it said."""

import asyncio
import os
from pathlib import Path

import pytest

from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.codes import NODE_PLACEHOLDER, Status, Universe
from minipool.system.home import login_name
from minipool.transfer import spool
from minipool.transfer.remote import fetch_outputs, spool_inputs
from tests.harness import needs_root, until
from tests.transfer.rig import read_tree, write_tree


class Client:
    def __init__(self, rig, iwd, login):
        self.rig, self.iwd, self.login = rig, iwd, login
        self.key = rig.admit("user", login)

    def spool(self, count=1, columns=None, **ad):
        defaults = {
            "ClusterId": 1000 + next(self.rig.clusters),
            "Iwd": str(self.iwd),
            "Cmd": "/bin/true",
            "TransferExecutable": False,
            "JobUniverse": Universe.VANILLA,
        }
        return spool_inputs(self.rig.contact, self.key, Cluster(count, defaults | ad, columns))

    def start(self, ad, nodes=1):
        job = self.rig.job(nodes=nodes, owner=self.login, **ad)
        assert [job.stage_in(node).fault for node in range(nodes)] == [None] * nodes
        return job

    def fetch(self, ad, status=Status.COMPLETED):
        return fetch_outputs(self.rig.contact, self.key, ad | {"JobStatus": status})


@pytest.fixture
def client(joined_rig, tmp_path):
    (tmp_path / "my, files").mkdir()
    return Client(joined_rig, tmp_path / "my, files", login_name())


@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.parametrize("entries", ["a/b/f,g", "a/b", "a/", ".", "../beside", "a/b/,./g"])
def test_a_sandbox_is_the_same_as_after_a_local_submit(client, entries, preserve):
    write_tree(client.iwd, {"a/b/f": "1", "g": "2", "../beside": "3", "r,un": "4", "d/in": "5"})
    ad = {
        "TransferInput": entries,
        "PreserveRelativePaths": preserve,
        "Cmd": f"{client.iwd}/r,un",
        "TransferExecutable": True,
        "In": "d/in",
    }
    expected = read_tree(client.start(ad | {"Iwd": str(client.iwd)}).scratch)
    spooled = client.spool(**ad).job(0)
    client.iwd.rename(client.iwd.with_name("out of reach"))
    assert read_tree(client.start(spooled).scratch) == expected


def test_each_job_fetches_its_own_outputs_and_the_area_goes_with_the_last(client):
    write_tree(client.iwd, {"log": "earlier\n", "logs/": ""})
    columns = {"Out": ["logs/0", "logs/1"], "TransferOutputRemaps": ["r=to/0", "r=to/1"]}
    cluster = client.spool(2, columns, UserLog=f"{client.iwd}/log", ShouldTransferFiles="NO")
    assert cluster.ad["ShouldTransferFiles"] == "YES"
    assert cluster.job(1)["SUBMIT_Out"] == "logs/1"
    for proc in (0, 1):
        ad = cluster.job(proc)
        job = client.start(ad)
        job.write({"_condor_stdout": f"o{proc}", "r": f"r{proc}", f"plain{proc}": "p"})
        assert job.stage_out().fault is None
        Path(ad["UserLog"]).write_text(f"events {proc}\n")
    assert sorted(client.fetch(cluster.job(0), Status.HELD)) == [
        f"{client.iwd}/{name}" for name in ("logs/0", "plain0", "to/0")
    ]
    for proc in (0, 1):
        client.fetch(cluster.job(proc))
    assert read_tree(client.iwd) == {
        "log": "earlier\nevents 0\nevents 1\n",
        "logs/0": "o0",
        "logs/1": "o1",
        "to/0": "r0",
        "to/1": "r1",
        "plain0": "p",
        "plain1": "p",
    }
    assert not Path(ad["Iwd"]).parent.parent.exists()
    with pytest.raises(MinipoolError, match="have been fetched"):
        client.fetch(ad)


def test_a_gangs_files_may_depend_on_the_node(client):
    write_tree(client.iwd, {"in.0": "zero", "in.1": "one"})
    ad = client.spool(
        JobUniverse=Universe.PARALLEL, In=f"in.{NODE_PLACEHOLDER}", Out=f"out.{NODE_PLACEHOLDER}"
    ).job(0)
    job = client.start(ad, nodes=2)
    for node, site in enumerate(job.sites):
        job.print(Path(site.directory, f"in.{node}").read_text(), node)
        job.stage_out(node)
    client.fetch(ad)
    assert read_tree(client.iwd) == {"in.0": "zero", "in.1": "one", "out.0": "zero", "out.1": "one"}


def test_a_failed_upload_names_the_file_and_keeps_nothing(client):
    write_tree(client.iwd, {"big": bytes(3_000_000)})
    areas = spool.areas_directory(client.rig.home)
    before = set(areas.rglob("*"))
    with pytest.raises(MinipoolError, match="absent: No such file"):
        client.spool(TransferInput="big,absent")
    until(lambda: set(os.listdir(areas)) == {p.name for p in before if p.parent == areas})


def test_a_user_cannot_fetch_anothers_outputs(client):
    ad = client.spool().job(0)
    with pytest.raises(MinipoolError, match="another user's"):
        Client(client.rig, client.iwd, "somebody").fetch(ad)
    assert Path(ad["Iwd"]).is_dir()


@needs_root
def test_an_area_is_its_users_alone(joined_rig, tmp_path):
    client = Client(joined_rig, tmp_path, "daemon")
    write_tree(tmp_path, {"in": "1"})
    ad = client.spool(In="in").job(0)
    assert read_tree(client.start(ad).scratch) == {"in": "1"}
    assert "Permission denied" in joined_rig.job(owner="nobody", **ad).stage_in().fault.message


def test_unfetched_outputs_are_kept_while_queued_and_then_for_the_retention(client):
    queued, recent, old = (client.spool().job(0) for _ in range(3))
    for ad in (queued, old):
        os.utime(Path(ad["Iwd"]).parent.parent, (0, 0))
    spool.sweep(client.rig.home, lambda cluster, proc: cluster == queued["ClusterId"])
    assert [Path(ad["Iwd"]).exists() for ad in (queued, recent, old)] == [True, True, False]


def test_it_works_inside_a_running_event_loop(client):
    async def notebook():
        return client.spool()

    assert Path(asyncio.run(notebook()).ad["Iwd"]).is_dir()
