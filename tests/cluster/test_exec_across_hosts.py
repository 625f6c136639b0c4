"""`exec` and PyTorch's variables, in a pool that root runs on three hosts for two users."""

import json

import pytest

from tests.cluster.hosts import provision_pool
from tests.harness import until
from tests.mpi.test_torch_variables import RENDEZVOUS

ALICE, BOB = {"user": "alice"}, {"user": "bob"}


@pytest.fixture(scope="module")
def hosts(shared_lab):
    """Alice has no account on worker2."""
    head, *workers = provision_pool(shared_lab, ["worker1", "worker2"])
    for host, name in ((head, "alice"), (head, "bob"), (workers[0], "alice")):
        host.add_account(name)
    if head.cli("--version", check=False, **ALICE).returncode:
        pytest.skip("other accounts cannot read this Python, environment or source tree")
    head.provision("head", "--user", "alice", "--user", "bob")
    until(lambda: head.machines() == {"worker1", "worker2"})
    return head, *workers


def test_only_its_owner_enters_each_node_of_a_gang(hosts):
    head = hosts[0]
    head.write("job.sh", "#!/bin/sh\nuntil test -e stop; do sleep 0.1; done\n", **ALICE)
    job = head.submit(
        "universe = parallel\nexecutable = job.sh\nmachine_count = 2\nrequest_cpus = 2\nqueue",
        **ALICE,
    )
    until(lambda: head.ad(job)["JobStatus"] == 2)
    for who in (BOB, {}):
        assert "Only its owner" in head.refusal("exec", job, "--", "touch", "stop", **who)
    look = 'cat; hostname; ls job.sh; test -O . && test -O "$(tty <&2)"; exit $(($? + 3))'
    seen = set()
    for node in (0, 1):
        enter = ["exec", job, "--node", node, "--pty", "--", "sh", "-c", look]
        done = head.cli(*enter, input="typed\n", check=False, **ALICE)
        *_, typed, host, file = done.stdout.split()
        assert (done.returncode, typed, file) == (3, "typed", "job.sh"), done
        seen.add(host)
    assert seen == {"worker1", "worker2"}
    assert head.cli("exec", job, "--", "id", "-u", **ALICE).stdout not in ("0\n", "")
    last = ["exec", job, "--", "sh", "-c", "touch stop; exec sleep 300"]
    assert head.cli(*last, check=False, **ALICE).returncode == 1
    head.cli("wait", job, "--timeout", 60, **ALICE)


def test_ranks_find_rank_0_on_another_host(hosts):
    head = hosts[0]
    head.write("meet.py", RENDEZVOUS)
    said = json.loads(head.cli("run", "-n", 4, "--", "python", "meet.py").stdout)
    assert [ranks[:2] for ranks in said["ranks"]] == [[rank, 4] for rank in range(4)]
    assert sorted(ranks[2:] for ranks in said["ranks"]) == [[0, 2], [0, 2], [1, 2], [1, 2]]
    assert said["interface"] == "eth0"
