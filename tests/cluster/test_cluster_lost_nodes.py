"""A worker that is destroyed: what says so, what frees its jobs, and who may have its name."""

import shutil
import time

import pytest

from minipool import MinipoolError, __version__
from minipool.membership.invitations import Invitations
from minipool.membership.members import node_keys
from minipool.protocol.requests import Enrol
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Home
from tests.cluster.test_cluster_joining import invite, other, refusal  # noqa: F401
from tests.cluster.test_cluster_restarting import start_waiting
from tests.harness import until


def test_a_destroyed_worker_is_reported_given_up_and_replaced(site, other):  # noqa: F811
    site.cli("up", "--nodes", 0)
    token = invite(site)
    (node := other()).cli("join", token, "--name", "far")
    job = start_waiting(site, "far")
    [row] = site.json("node", "list")
    assert (row["address"], row["release"], row["jobs"]) == ("127.0.0.1", __version__, 1)
    assert row["connected"] and row["last_contact"] > time.time() - 60
    assert "is in contact" in refusal(site, "node", "lost", "far")
    assert "No node named near" in refusal(site, "node", "lost", "near")

    shutil.rmtree(node.home, ignore_errors=True)
    until(lambda: site.client.nodes()[0]["is_gone"], 90)
    [away] = [f for f in site.json("doctor")["findings"] if f["code"] == "node_away"]
    assert "with 1 job" in away["message"] and "minipool node lost far" in away["fix"]
    assert "minipool node lost far" in site.cli("vacate", job.cluster).stderr

    [issued] = Home(site.home).invitations.glob("*.json")
    stranger = Enrol(public=KeyPair.generate().public, name="FAR", address="192.0.2.7")
    site.cli("down")  # which saves what the schedd knows
    with pytest.raises(MinipoolError, match="may still run 1 job"):
        Invitations(Home(site.home)).enrol(issued.stem, stranger)
    site.cli("up")

    assert site.json("node", "lost", "far") == {"name": "far", "jobs": 1}
    assert site.json("node", "list")[0]["state"] == "lost"
    other().cli("join", token, "--name", "far")
    keys = node_keys(Home(site.home))
    assert list(keys) == ["far"] and keys["far"] != row["key"]
    site.write("go", "")
    assert site.finish(job)["JobRunCount"] == 2
