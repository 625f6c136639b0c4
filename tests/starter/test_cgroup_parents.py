"""Where jobs' groups go under cgroup version 2, and what a pool says of its limits."""

import os
import signal

import pytest

from minipool.daemons.starter.process import cgroup_parents
from minipool.protocol.codes import Hold
from minipool.system.cgroup_mounts import OwnGroup
from tests.harness import until
from tests.starter.driver import setup
from tests.starter.limits import enforced, needs_cgroups

UNIT = "system.slice/minipool-worker.service"
SCOPE = "user.slice/user@1000.service/app.slice/run-1.scope"


@pytest.mark.parametrize(
    ("uid", "own", "parent"),
    [
        (0, "", ""),
        (0, "minipool-daemons", ""),
        (0, UNIT, UNIT),
        (0, f"{UNIT}/minipool-daemons", UNIT),
        (0, f"{UNIT}/made-by-systemd", UNIT),
        (0, "system.slice/ssh.service", "minipool"),
        (0, "user.slice/session-3.scope", "minipool"),
        (1000, SCOPE, SCOPE),
        (1000, f"{SCOPE}/minipool-daemons", SCOPE),
    ],
)
def test_the_parent_of_jobs_groups(tmp_path, monkeypatch, uid, own, parent):
    names = own.split("/") if own else []
    folders = [str(tmp_path.joinpath(*names[:depth])) for depth in range(len(names) + 1)]
    monkeypatch.setattr(cgroup_parents, "own_groups", lambda _: [OwnGroup(2, folders, True)])
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    assert cgroup_parents.find_parent("memory").path == str(tmp_path / parent)


@needs_cgroups
def test_a_limit_that_cannot_be_set_keeps_the_job_from_starting(driver):
    fault = driver.run("touch ran", setup(max_processes=-5)).fault
    assert fault.code == Hold.CANNOT_START and "pids.max" in fault.message
    assert not (driver.work / "ran").exists()


def test_the_ad_says_what_is_enforced(pool):
    until(lambda: all("EnforcedLimits" in ad for ad in pool.client.status()))
    for ad in pool.client.status():
        assert ad["EnforcedLimits"] == ",".join(enforced())
        assert ("LimitsProblem" in ad) == (len(enforced()) < 3)


def test_doctor_says_what_is_not_and_down_needs_no_running_starter(start_pool):
    site = start_pool(config="ENFORCE_CGROUPS = false")
    until(lambda: all("LimitsProblem" in ad for ad in site.client.status()))
    [finding] = [each for each in site.json("doctor")["findings"] if each["code"] == "limits"]
    assert "enforce: none" in finding["message"] and "ENFORCE_CGROUPS = true" in finding["fix"]
    site.until_started(site.shell("sleep 600"))
    os.kill(site.pid(f"starter-{finding['machines'][0]}"), signal.SIGSTOP)
    site.cli("down")
    until(lambda: not site.processes())
