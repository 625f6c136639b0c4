"""Hosts that are renamed, that share a home as on NFS, or that are made anew around one."""

import json
import subprocess

import pytest

from tests.harness import until

APPEND = "executable = /bin/sh\ntransfer_executable = false\narguments = \"-c 'echo 2 >> rows'\""
SLEEP = "executable = /bin/sleep\narguments = 600\ntransfer_executable = false\nqueue"


@pytest.fixture
def home(tmp_path):
    """Outside /srv, so that every test host sees it."""
    return tmp_path / "home"


def nodes_of(head, home):
    return {node["name"]: node for node in head.json("node", "list", home=home)}


def join_at_once(hosts, token, home):
    joins = [subprocess.Popen(h.command(["minipool", "join", token], home=home)) for h in hosts]
    assert [join.wait(100) for join in joins] == [0] * len(hosts)


def test_jobs_run_in_place_after_the_host_is_renamed(lab):
    host = lab.add("office")
    host.write("rows", "1\n")
    host.write("pool.conf", "FILESYSTEM_DOMAIN = $(FULL_HOSTNAME)\n")
    host.cli("up", "--config", "pool.conf")
    for transfer in ("IF_NEEDED", "NO", "IF_NEEDED", "NO"):
        host.submit(f"{APPEND}\nshould_transfer_files = {transfer}\nhold = true\nqueue")

    def run(job):
        host.cli("release", job)
        host.cli("wait", job, "--timeout", 60)
        assert host.read("rows") == "1\n" + "2\n" * job

    host.sh("hostname train")
    host.cli("reconfig")
    run(1)
    host.sh("minipool down; hostname sofa; minipool up")
    run(2)
    assert host.machines() == {"office"}
    host.sh("minipool down; minipool up --reset --config pool.conf")
    run(3)
    assert host.machines() == {"sofa"}
    host.cli("run", "true")
    assert [account["Name"] for account in host.json("userprio")] == ["root@office"]
    host.write("pool.conf", "FILESYSTEM_DOMAIN = lab\n")
    host.cli("reconfig")
    run(4)


def test_hosts_that_share_a_home_make_one_pool(lab, home):
    head, one, two = map(lab.add, ("head", "one", "two"))
    one.sh("echo 0123456789abcdef0123456789abcdef > /etc/machine-id")  # the others are clones
    head.cli("up", "--nodes", 0, "--listen", "0.0.0.0", home=home)
    master = int((home / "run/master.pid").read_text())
    two.sh(f"echo {master - 1} > /proc/sys/kernel/ns_last_pid; sleep 600 >&- 2>&- &")
    assert two.processes()[master] == "sleep 600 "
    for command in ("down", "reconfig", "up"):
        said = two.refusal(command, home=home)
        assert "another host, head" in said and "export MINIPOOL_HOME=" in said
    assert "last started on head" in two.refusal("q", home=home)
    assert master in two.processes()

    token = head.cli("invite", home=home).stdout.strip()
    join_at_once((one, two), token, home)
    assert two.cli("run", "echo", "from two", home=home).stdout == "from two\n"

    keys = {name: node["key"] for name, node in nodes_of(head, home).items()}
    assert len(set(keys.values())) == 2
    assert "two is down" in two.cli("down", home=home).stdout
    until(lambda: not nodes_of(head, home)["two"]["connected"])
    assert nodes_of(head, home)["one"]["connected"]
    two.sh("hostname renamed")
    assert "two is up" in two.cli("up", home=home).stdout
    assert "two is up" in two.cli("join", token, home=home).stdout
    assert {name: node["key"] for name, node in nodes_of(head, home).items()} == keys


def test_a_second_worker_never_becomes_the_first(lab, home):
    head, one, two = map(lab.add, ("head", "one", "two"))
    two.sh("echo 0123456789abcdef0123456789abcdef > /etc/machine-id")
    one.sh("echo fedcba9876543210fedcba9876543210 > /etc/machine-id")
    head.cli("up", "--nodes", 0, "--listen", head.address)
    token = head.cli("invite").stdout.strip()
    one.cli("join", token, home=home)
    one.cli("down", home=home)
    assert "is the node one of another host" in two.refusal("up", home=home)
    assert "two is up" in two.cli("join", token, home=home).stdout
    assert "one is up" in one.cli("up", home=home).stdout
    assert head.machines() == {"one", "two"}
    spare = lab.add("spare")
    assert "in use on another host, two" in spare.refusal("join", token, "--name", "two", home=home)
    two.cli("down", home=home)
    assert "two is up" in spare.cli("join", token, "--name", "two", home=home).stdout


def test_clones_that_join_at_once_from_an_empty_home_are_different_nodes(lab, home):
    head, *workers = map(lab.add, ("head", "one", "two", "three"))
    head.cli("up", "--nodes", 0, "--listen", head.address)
    join_at_once(workers, head.cli("invite").stdout.strip(), home)
    assert head.machines() == {"one", "two", "three"}
    for worker in workers:
        assert f"{worker.name} is down" in worker.cli("down", home=home).stdout


def test_containers_made_anew_come_back_as_what_they_were(lab, home, tmp_path):
    def container(name):
        host = lab.add(name)
        host.sh(": > /etc/machine-id")
        return host

    first, node_home = container("3f2a"), tmp_path / "node"
    first.cli("up", "--nodes", 0, home=home)
    token = first.cli("invite", home=home).stdout.strip()
    first.cli("join", token, "--name", "worker", home=node_home)
    job = first.submit(SLEEP, home=home, cwd=tmp_path)
    until(lambda: first.ad(job, home=home)["NumJobStarts"] == 1)
    first.lose_power()
    second = container("9c41")
    second.cli("up", home=home)
    assert "worker is up" in second.cli("join", token, home=node_home).stdout
    until(lambda: second.ad(job, home=home)["NumJobStarts"] == 2)


@pytest.mark.parametrize("addresses", [["fd00:77::1"], ["10.77.0.1", "fd00:77::1"]])
def test_a_head_is_joined_by_a_name_at_its_ipv6_address(lab, addresses):
    head, worker = lab.add("head"), lab.add("worker")
    for number, host in enumerate((head, worker), 1):
        host.sh(f"ip address add fd00:77::{number}/64 dev eth0 nodad")
    for address in addresses:
        worker.sh(f"echo {address} head.example >> /etc/hosts")
    head.cli("up", "--nodes", 0, "--listen", "::")
    worker.cli("join", head.cli("invite", "--address", "head.example").stdout.strip())
    head.write("data", "over IPv6\n")
    assert head.cli("run", "cat", "data").stdout == "over IPv6\n"
    assert json.loads(worker.read("/srv/pool/contact.json"))["host"] == "head.example"
