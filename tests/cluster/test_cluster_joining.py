"""Joining and logging in, from other homes on this machine."""

import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from minipool.errors import MinipoolError
from minipool.membership.joining import enrol_node
from minipool.membership.token import Token
from minipool.protocol.plain import requests
from minipool.runtime.net import connection
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Home, login_name
from tests.conftest import start_in_foreground, tear_down
from tests.harness import EXAMPLES, MINIPOOL, Site, until


@pytest.fixture(scope="module")
def head_home(tmp_path_factory, xprocess):
    folder = tmp_path_factory.mktemp("head")
    site = Site(folder / "home", folder)
    start_in_foreground(xprocess, site, ("--nodes", 0))
    yield site.home
    tear_down(site)


@pytest.fixture
def head(head_home, tmp_path):
    (tmp_path / "on head").mkdir()
    site = Site(head_home, tmp_path / "on head")
    yield site
    site.forget_client()


@pytest.fixture
def other(tmp_path):
    """Makes homes to join from."""
    sites = []

    def make():
        sites.append(Site(tmp_path / f"home {len(sites)}", tmp_path / f"work {len(sites)}"))
        sites[-1].folder.mkdir()
        return sites[-1]

    yield make
    for site in sites:
        tear_down(site)


def invite(head, *options):
    [token] = head.cli("invite", *options).stdout.splitlines()
    return token


def refusal(site, *arguments):
    done = site.cli(*arguments, check=False)
    assert done.returncode and not done.stdout
    return done.stderr


def enrol(site, token, name=None):
    """All of `join` but starting the daemons."""
    return enrol_node(Home(site.home), Token.parse(token), name, "clone").joined_as


def test_a_node_joins_stops_and_comes_back(head, other):
    node, invited = other(), head.cli("invite")
    assert "loopback" in invited.stderr
    node.cli("join", "-", "--name", "w", "--cpus", 3, "--memory", 700, input=invited.stdout)
    [slot] = head.client.status()
    assert (slot["Machine"], slot["Cpus"], slot["Memory"]) == ("w", 3, 700)
    master = node.pid("master")
    node.cli("join", invited.stdout)
    assert node.pid("master") == master and node.json("status")[0]["Machine"] == "w"
    assert "node key of w may not submit" in refusal(node, "run", "--", "true")
    assert "minipool login" in refusal(node, "q")
    assert "not_checked" in {finding["code"] for finding in node.json("doctor")["findings"]}
    assert "Only the head" in refusal(node, "invite")
    assert "already the node w" in refusal(node, "join", invited.stdout, "--name", "x")
    assert "takes no --nodes" in refusal(node, "up", "--nodes", 2)
    head.cli("invite", "--withdraw")
    for again in (["up"], ["join", invited.stdout]):
        assert node.cli("down").stdout.startswith("w is down")
        assert not node.processes()
        until(lambda: not head.client.status())
        node.cli(*again)
        assert head.client.status()[0]["Cpus"] == 3
    assert {"name": "w", "connected": True}.items() <= head.json("node", "list")[-1].items()


def test_names_cannot_be_taken_over(head, other):
    token = invite(head)
    assert [enrol(other(), token) for _ in range(3)] == ["clone", "clone-2", "clone-3"]
    mistakes = {"CLONE": "another node", socket.gethostname(): "head itself"}
    for name, cause in (mistakes | dict.fromkeys(["../x", "a@b", "a\n", ""], "cannot be")).items():
        with pytest.raises(MinipoolError, match=cause):
            enrol(other(), token, name)


def test_a_token_for_one_node_admits_one_however_often_it_asks(head, other):
    token, contact = Token.parse(invite(head, "--uses", 1)), Home(head.home).contact()
    unready = other()
    assert "missing.conf" in refusal(unready, "join", token, "--config", "missing.conf")
    with closing(connection.Connection(contact, "collector", token.key())) as collector:
        wish = {"public": KeyPair.generate().public, "name": "only", "exact": True}
        assert collector.call(requests.Enrol(**wish)) == collector.call(requests.Enrol(**wish))
        with pytest.raises(MinipoolError, match="another role"):
            collector.call(requests.Enrol(public=contact.server_key, name="x"))
        with pytest.raises(MinipoolError, match="may not"):
            collector.call(requests.QueryAds(my_types=["Machine"]))
    assert "already been used, by only" in refusal(unready, "join", token)


def test_each_failure_to_join_says_which_it_is(head, other, monkeypatch):
    node, brief, good = other(), invite(head, "--expires", "1s"), invite(head)
    assert "damaged" in refusal(node, "join", good[:-9])
    assert "is the head of a pool" in refusal(head, "join", good)
    assert "minipool join" in refusal(node, "login", good)
    stranger = Token.parse(good)
    stranger.server_key = KeyPair.generate().public
    assert "another pool" in refusal(node, "join", stranger)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        lost = invite(head, "--address", f"127.0.0.1:{closed.getsockname()[1]}")
        assert "Cannot reach the head" in refusal(node, "join", lost)
    until(lambda: time.time() > Token.parse(brief).expires)
    assert "expired at" in refusal(node, "join", brief)
    with monkeypatch.context() as patch, pytest.raises(MinipoolError, match="Version mismatch"):
        patch.setattr(connection, "PROTOCOL_VERSION", 0)
        enrol(node, good)
    head.cli("invite", "--withdraw")
    assert "withdrawn" in refusal(node, "join", good)


def test_a_revoked_node_is_out_until_it_is_invited_again(head, other):
    node, token = other(), invite(head)
    enrol(node, token, "gone")
    assert head.json("node", "revoke", "gone")["token_withdrawn"]
    assert "revoked" in refusal(node, "up") and "withdrawn" in refusal(node, "join", token)
    assert "No node named" in refusal(head, "node", "revoke", "gone")
    assert enrol(node, invite(head)) == "gone"


def test_a_node_changes_pools_only_once_it_is_down(head, site, other):
    site.cli("up", "--nodes", 0)
    node, token = other(), invite(site)
    node.cli("join", invite(head), "--name", "mover")
    assert "running node of another pool" in refusal(node, "join", token)
    node.cli("down")
    node.cli("join", token)
    assert len(site.client.status()) == 1


def test_the_head_cannot_take_a_joined_nodes_name(site, other):
    site.cli("up", "--nodes", 1)
    enrol(other(), invite(site), "node2")
    site.cli("down")
    assert "has joined as node2" in refusal(site, "up", "--nodes", 2)


def test_a_node_that_starts_before_its_head_waits_for_it(site, other, tmp_path):
    site.cli("up", "--nodes", 0)
    enrol(node := other(), invite(site), "early")
    site.cli("down")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        env = node.env | {"NOTIFY_SOCKET": str(tmp_path / "n")}
        with subprocess.Popen([MINIPOOL, "up", "--foreground"], env=env) as service:
            try:
                assert systemd.recv(99) == b"READY=1"
                site.cli("up")
                until(site.client.status)
            finally:
                service.terminate()
    assert service.returncode == 0 and not node.processes()


@pytest.mark.parametrize("declared", [False, True])
def test_only_the_user_can_say_that_a_host_shares_files(head, other, declared):
    node = other()
    settings = node.write("node.conf", "FILESYSTEM_DOMAIN = $(FULL_HOSTNAME)" * declared)
    node.cli("join", invite(head), "--config", settings)
    assert (head.cli("run", "--", "pwd").stdout.strip() == str(head.folder)) == declared


def test_run_prefers_the_real_folder_and_insists_on_it_if_it_cannot_be_copied(site, other):
    site.cli("up", "--nodes", 1, "--cpus", 1)
    other().cli("join", invite(site), "--cpus", 4, "--name", "big")
    where = ("--", "sh", "-c", "echo $MINIPOOL_MACHINE")
    assert site.cli("run", *where).stdout == "node1\n"
    with open(site.folder / "large", "w") as file:
        file.write("x" * (33 << 20))
    assert site.cli("run", *where).stdout == "node1\n"
    assert site.ad(2)["ShouldTransferFiles"] == "NO"
    done = site.cli("run", "--cpus", 2, *where)
    assert (done.stdout, done.stderr) == ("big\n", "")


def test_a_user_elsewhere_submits_waits_and_gets_the_output_once(head, other):
    other().cli("join", invite(head), "--cpus", 2)
    laptop, token = other(), head.cli("user", "add", login_name(), "--token").stdout
    assert "minipool login" in refusal(laptop, "join", token)
    for _ in range(2):
        laptop.cli("login", token)
    assert "already been used" in refusal(other(), "login", token)
    assert "logged in" in refusal(laptop, "up")
    laptop.write("in", "input\n")
    laptop.write(
        "job.sub",
        """
        shell = cat in; echo made > made.$(Process)
        transfer_input_files = in
        output = out.$(Process)
        log = log
        queue 2
        """,
    )
    job = laptop.json("submit", "job.sub")["cluster"]
    head.client.wait(job, 60)
    assert not laptop.read("out.0") and laptop.cli("logs", job).stdout == "input\n" * 2
    assert str(laptop.folder / "made.0") in laptop.json("fetch", f"{job}.0")["files"]
    for _ in range(2):
        laptop.cli("wait", job)
    assert laptop.read("out.1") + laptop.read("made.1") == "input\nmade\n"
    assert laptop.read("log").count("Job terminated") == 2
    assert laptop.cli("logs", job).stdout == "input\n" * 2

    laptop.cli("submit", EXAMPLES / "cpi/cpi.sub", "--wait")
    assert "3.14159" in laptop.read("cpi.out") and "3.14159" in laptop.cli("logs", job + 1).stdout
    laptop.write("sub/a.py", "print(open('in').read(), end=''); open('sub/new', 'w').write('new')")
    assert laptop.cli("run", "--", sys.executable, "sub/a.py").stdout == "input\n"
    assert laptop.read("sub/new") == "new" and not any((laptop.home / "unfetched").iterdir())

    head.cli("user", "remove", login_name())
    assert "revoked" in refusal(laptop, "q") and head.json("q") == []
    assert "cannot be removed" in refusal(head, "user", "remove", login_name())
