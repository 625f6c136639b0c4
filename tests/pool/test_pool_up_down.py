"""Starting and stopping a pool, and the mistakes that people make there."""

import os
import signal
import socket

import psutil
import pytest

from minipool.protocol.plain import requests
from minipool.runtime.net.connection import Connection, KeyRefusedError
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Home
from tests.harness import Site, is_alive, until


def test_five_daemons_are_separate_processes_on_loopback(pool):
    daemons = pool.json("status", "--daemons")
    kinds = {"DaemonMaster", "Collector", "Negotiator", "Scheduler", "StartD"}
    assert {ad["MyType"] for ad in daemons} == kinds
    assert len({ad["Pid"] for ad in daemons}) == 8
    connections = (c for ad in daemons for c in psutil.Process(ad["Pid"]).net_connections())
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("service", ["collector", "schedd"])
def test_an_unknown_key_is_refused_though_it_knows_the_servers(pool, service):
    connection = Connection(Home(pool.home).contact(), service, KeyPair.generate())
    with pytest.raises(KeyRefusedError, match="unknown"):
        connection.call(requests.Ping())


def test_down_and_up_keep_queue_history_and_settings_and_leave_no_process(site):
    site.cli("up", "--nodes", 2, "--cpus", 1)
    site.shell("exit 3").wait()
    running = site.shell("echo $$ >> pids; exec sleep 600")
    held = site.shell("true", hold=True)
    job_pid = int(until(lambda: site.read("pids")))
    site.until_started(running)

    site.cli("down")
    assert site.processes() == []
    assert not is_alive(job_pid)

    site.cli("up")
    site.forget_client()
    assert [ad["ExitCode"] for ad in site.json("history")] == [3]
    assert site.ad(held)["JobStatus"] == 5
    site.until_started(running, starts=2)
    assert [e["code"] for e in site.json("why", running.cluster)["evictions"]] == ["shutdown"]
    assert {ad["Machine"] for ad in site.json("status")} == {"node1", "node2"}
    assert site.shell("true").cluster == 4


def test_without_a_pool_commands_say_how_to_start_one(site):
    assert "minipool up" in site.cli("q", check=False).stderr
    site.cli("up")
    second = site.cli("up", check=False)
    assert second.returncode == 1 and "already running" in second.stderr
    site.cli("down")
    site.write("job.sub", "executable = /bin/true\nqueue\n")
    for command in (["status"], ["submit", "job.sub"], ["run", "true"], ["reconfig"]):
        done = site.cli(*command, check=False)
        assert done.returncode == 1 and "minipool up" in done.stderr


def test_up_recovers_a_home_whose_every_process_was_killed(site):
    site.cli("up")
    waiting = site.shell("true", hold=True)
    processes = site.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            process.send_signal(number)
    until(lambda: not site.processes())
    assert "minipool up" in site.cli("q", check=False).stderr
    site.cli("up")
    site.cli("release", waiting.cluster)
    site.cli("wait", waiting.cluster)


def test_the_master_restarts_each_child(start_pool):
    site = start_pool("--nodes", 1)
    for daemon in ("collector", "negotiator", "schedd", "startd-node1"):
        old = site.pid(daemon)
        os.kill(old, signal.SIGKILL)
        until(lambda daemon=daemon, old=old: site.pid(daemon) not in (None, old))
        assert site.shell("true").wait(30).ok
    until(lambda: len(site.client.daemons()) == 5)


def test_a_port_in_use_is_named(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = site.cli("up", "--listen", f"127.0.0.1:{port}", check=False)
    assert done.returncode == 1 and f"Port {port}" in done.stderr and "--listen" in done.stderr
    assert site.processes() == []


def test_a_private_pool_moves_off_a_port_that_was_taken_while_it_was_down(site):
    site.cli("up")
    site.cli("down")
    with socket.create_server(("127.0.0.1", Home(site.home).contact().port + 1)):
        site.cli("up")
        assert site.cli("run", "echo", "moved").stdout == "moved\n"


def test_a_long_home_with_spaces_runs_beside_another_pool(pool, tmp_path):
    other = Site(tmp_path / ("a rather long näme " * 8).strip() / "my pool", tmp_path)
    try:
        other.cli("up")
        assert other.cli("run", "echo", "second").stdout == "second\n"
        assert pool.cli("run", "echo", "first").stdout == "first\n"
    finally:
        other.cli("down")
    assert other.processes() == []


def test_a_bad_config_is_refused_and_the_old_one_outlives_a_restart(start_pool):
    site = start_pool("--nodes", 1, config="Room = 1\nSTARTD_ATTRS = Room\n")
    site.write("pool.conf", "Room = 2\nSTARTD_ATTRS = Room\n")
    site.cli("reconfig")
    assert site.json("status")[0]["Room"] == 2

    site.write("pool.conf", "Room = 3\nSTART = (Room >\n")
    refused = site.cli("reconfig", check=False)
    assert refused.returncode == 1 and "pool.conf:2" in refused.stderr
    old = site.pid("startd-node1")
    os.kill(old, signal.SIGKILL)
    until(lambda: any(ad["Pid"] != old for ad in site.client.daemons('MyType == "StartD"')))
    assert until(site.client.status)[0]["Room"] == 2
