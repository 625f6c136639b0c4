"""Homes that are copied, moved and deleted, or that the first release wrote."""

import errno
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from minipool.errors import MinipoolError
from minipool.membership import ownership
from minipool.membership.provision import make_folders
from minipool.membership.starting import start_pool
from minipool.system import home_watch, ports
from minipool.system.home import Home, login_name
from minipool.system.host_id import HostId
from minipool.system.layout import PoolLayout
from tests.conftest import tear_down
from tests.harness import Site, is_alive, until

WAITS = "echo $$ >> starts; while [ ! -e go ]; do sleep 0.05; done"


@pytest.fixture
def beside(site):
    """Makes another home, as a copy of the one given, if any."""
    sites = []

    def make(original=None):
        sites.append(Site(site.home.with_name(f"home{len(sites)}"), site.folder))
        if original:
            subprocess.run(["cp", "-a", original.home, sites[-1].home], capture_output=True)
        return sites[-1]

    yield make
    for each in sites:
        tear_down(each)


def as_the_first_release_wrote(home):
    """Its clients read the other files whole, so those have gained no field."""
    for name in ("owner.json", "name.json"):
        (home / name).unlink()
    assert len(json.loads((home / "contact.json").read_text())) == 5
    assert len(json.loads((home / "layout.json").read_text())) == 9


@pytest.mark.parametrize("is_old", [False, True])
def test_a_copy_leaves_the_running_original_alone(site, beside, is_old):
    site.cli("up", "--cpus", 1)
    jobs = site.shell(WAITS, count=2, log="events")
    until(lambda: site.read("starts"))
    if is_old:
        as_the_first_release_wrote(site.home)
    copy = beside(site)
    for command in (["q"], ["rm", 1], ["status"]):
        assert "No pool is running" in copy.cli(*command, check=False).stderr
    assert "No pool was running" in copy.cli("down").stdout
    assert f"copy of the pool running in {site.home}" in copy.cli("up").stderr
    assert [str(site.home) in ad["HoldReason"] for ad in copy.json("q")] == [True, True]
    assert copy.cli("run", "echo", "its own").stdout == "its own\n"
    copy.cli("rm", 1)
    copy.cli("down")
    assert not re.search("held|aborted|evicted", site.read("events"))
    site.write("go", "")
    site.client.wait(jobs, timeout=60)
    assert [(ad["ExitCode"], ad["NumJobStarts"]) for ad in site.json("history")] == [(0, 1)] * 2
    assert len(site.read("starts").split()) == 2
    assert "The pool is down" in site.cli("down").stdout
    assert not site.processes()


def test_a_copy_of_a_node_starts_only_in_place_of_the_original(site, beside):
    site.cli("up", "--nodes", 0)
    node = beside()
    node.cli("join", site.cli("invite").stdout, "--name", "worker")
    copy = beside(node)
    assert f"which is running in {node.home}" in copy.cli("up", check=False).stderr
    node.cli("down")
    assert "worker is up" in copy.cli("up").stdout


def test_a_restored_home_runs_the_jobs_whose_files_it_holds(site, beside):
    site.cli("up")
    laptop = beside()
    laptop.cli("login", site.cli("user", "add", login_name(), "--token").stdout)
    site.write("data", "sent along\n")
    job = laptop.submit(executable="/bin/cat", input="data", output="out", hold=True)
    laptop.forget_client()
    site.cli("down")
    restored = beside(site)
    shutil.rmtree(site.home)
    assert restored.cli("up").stderr == ""
    restored.client.release(job.cluster)
    assert restored.finish(job.cluster)["ExitCode"] == 0
    assert restored.cli("logs", job.cluster).stdout == "sent along\n"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_deleted_home_takes_its_daemons_and_jobs_with_it(site, is_replaced):
    listen = f"127.0.0.1:{ports.choose(ports.LOOPBACK, None, None)}"
    site.cli("up", "--listen", listen)
    site.shell(WAITS, should_transfer_files="NO")
    old = [int(until(lambda: site.read("starts"))), *(each.pid for each in site.processes())]
    site.forget_client()
    shutil.rmtree(site.home)
    if is_replaced:
        site.cli("up", "--listen", listen)
        job = site.shell(WAITS)
        new = {name: site.pid(name) for name in ("master", "schedd")}
    until(lambda: not any(map(is_alive, old)), what="the old pool to end")
    if is_replaced:
        site.write("go", "")
        ad = site.finish(job)
        assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 1)
        assert new == {name: site.pid(name) for name in new}
    else:
        assert not site.home.exists()


def test_pools_that_start_together_do_not_take_the_same_ports(site, beside, monkeypatch):
    monkeypatch.setattr(ports, "DEFAULT_PORT", ports.choose(ports.LOOPBACK, None, None))
    sites, layout = (site, beside()), PoolLayout(listen=ports.LOOPBACK)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: start_pool(Home(each.home), layout), sites))
    for each in sites:
        assert each.finish(each.shell("true"))["ExitCode"] == 0


def test_up_counts_no_node_on_a_head_that_runs_no_jobs(site):
    head = site.write("head.conf", "DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD\n")
    assert "with 0 nodes" in site.cli("up", "--config", head).stdout


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(home_watch, "CHECK_SECONDS", 0)
    make_folders(home := Home(tmp_path / "home"))
    lock = home.lock("master")
    yield home, home_watch.HomeWatch(home, "master", lock)
    os.close(lock)


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EACCES, errno.ENOENT])
def test_a_passing_error_is_not_a_deletion(watched, monkeypatch, code):
    def fail(path):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", fail)
        assert not watched[1].is_gone()


def test_a_lock_that_nfs_has_only_renamed_is_a_deletion(watched):
    home, watch = watched
    home.lock_file("master").rename(home.root / "run/.nfs0001")
    assert watch.is_gone()


def test_a_heartbeat_guards_a_home_whose_locks_do_not_reach_other_hosts(site, monkeypatch):
    site.cli("up")
    monkeypatch.setattr(ownership, "this_host", lambda: HostId("far", "1234", "another boot"))
    monkeypatch.setattr(Home, "pid_of", lambda *_: None)
    with pytest.raises(MinipoolError, match="in use on another host"):
        ownership.require_local(Home(site.home))
    site.cli("down")
    ownership.require_local(Home(site.home))
