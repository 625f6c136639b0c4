"""The startd in real pools."""

import os
import signal

import psutil

from minipool.protocol.codes import Status
from tests.harness import is_alive, until

WAITS = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo done"
DESKTOP = """
    POLLING_INTERVAL = 0.05
    CONSOLE_DEVICES = {keyboard}
    WANT_SUSPEND = True
    SUSPEND = ConsoleIdle < 5
    CONTINUE = ConsoleIdle >= 5
    PREEMPT = Activity == "Suspended" && $(ActivityTimer) >= {patience}
    START = ConsoleIdle >= 5
"""


def job_pid(site):
    return int(until(lambda: site.read("pid").strip(), what="the job's pid"))


def states(site):
    return {ad["Name"]: f"{ad['State']}/{ad['Activity']}" for ad in site.client.status()}


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def test_typing_suspends_a_job_and_at_length_evicts_it(start_pool, site):
    keyboard = site.write("keyboard", "")
    os.utime(keyboard, (1, 1))
    start_pool("--nodes", 1, config=DESKTOP.format(keyboard=keyboard, patience=999))
    job = site.shell(WAITS, log="log")
    pid = job_pid(site)
    os.utime(keyboard)
    site.until_status(job, Status.SUSPENDED)
    until(lambda: is_stopped(pid) and states(site)["slot1_1@node1"] == "Claimed/Suspended")
    os.utime(keyboard, (1, 1))
    until(lambda: not is_stopped(pid))
    site.write("pool.conf", DESKTOP.format(keyboard=keyboard, patience=0))
    site.cli("reconfig")
    assert is_alive(pid)
    os.utime(keyboard)
    [eviction] = until(lambda: site.client.why(job)["evictions"])
    assert eviction["code"] == "policy_preempt" and not is_alive(pid)
    for text in (eviction["message"], until(lambda: site.read("log").partition("evicted")[2])):
        assert "pool.conf:6) is true" in text and 'Activity = "Suspended"' in text
    site.write("go", "")
    os.utime(keyboard, (1, 1))
    assert job.wait(30).ok


def test_jobs_and_a_drain_outlive_the_startd_but_jobs_not_the_starter(start_pool, site):
    start_pool("--nodes", 1, "--cpus", 2, config="MAXJOBRETIREMENTTIME = 3600")
    job = site.shell(WAITS, output="out", should_transfer_files="NO")
    pid = job_pid(site)
    site.cli("drain", "node1")
    startd = site.pid("startd-node1")
    os.kill(startd, signal.SIGKILL)
    until(lambda: site.client.daemons(f'MyType == "StartD" && Pid != {startd}'))
    expected = {"slot1@node1": "Drained/Retiring", "slot1_1@node1": "Claimed/Retiring"}
    until(lambda: states(site) == expected)
    site.cli("undrain", "node1")
    assert is_alive(pid) and site.ad(job)["NumJobStarts"] == 1

    os.kill(site.pid("starter-node1"), signal.SIGKILL)
    site.until_started(job, 2)
    assert not is_alive(pid)
    assert [each["code"] for each in site.client.why(job)["evictions"]] == ["node_failed"]

    os.kill(site.pid("startd-node1"), signal.SIGSTOP)
    site.write("go", "")
    until(lambda: site.read("out"))
    os.kill(site.pid("startd-node1"), signal.SIGKILL)
    assert job.wait(30).ok and site.ad(job)["NumJobStarts"] == 2


def test_devices_sandboxes_and_a_new_layout(start_pool, site, tmp_path):
    settings = f"MACHINE_RESOURCE_GPUs = 2\nEXECUTE = {tmp_path}/big disk\n"
    start_pool("--nodes", 1, "--cpus", 2, config=settings)
    script = f'echo "$CUDA_VISIBLE_DEVICES $(realpath "$TMPDIR")"; {WAITS}'
    jobs = site.shell(script, 2, request_gpus=1, output="out.$(Process)")
    seen = [until(lambda n=n: site.read(f"out.{n}")).split(" ", 1) for n in (0, 1)]
    assert sorted(device for device, _ in seen) == ["0", "1"]
    assert all(path.startswith(f"{tmp_path}/big disk/") for _, path in seen)
    site.write("pool.conf", settings + "NUM_SLOTS = 2")
    site.cli("reconfig")
    site.write("go", "")
    assert jobs.wait(30).ok and [ad["NumJobStarts"] for ad in jobs.ads()] == [1, 1]
    until(lambda: states(site) == dict.fromkeys(["slot1@node1", "slot2@node1"], "Unclaimed/Idle"))
    assert site.shell("true", 4).wait(30).ok


def test_a_job_far_over_its_memory_is_held_with_both_figures(pool):
    greedy = "import time; kept = b'x' * (260 << 20); time.sleep(60)"
    job = pool.shell(f'exec python3 -c "{greedy}"', request_memory=100)
    pool.until_status(job, Status.HELD)
    ad = pool.ad(job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (34, 102)
    assert "MB of memory, far over the 100 MB" in ad["HoldReason"]


def test_a_job_that_exits_well_at_its_signal_is_still_evicted(pool):
    job = pool.shell(f"trap 'exit 0' TERM; {WAITS}")
    job_pid(pool)
    pool.client.vacate(job)
    pool.until_started(job, 2)
    assert [each["code"] for each in pool.client.why(job)["evictions"]] == ["vacated"]


def test_a_node_with_no_claims_leaves_nothing_behind(site):
    site.cli("up", "--nodes", 2, "--node-config", f"2:{site.write('a.conf', 'X = 1')}")
    site.write("a.conf", "STARTD_NOCLAIM_SHUTDOWN = 0.1")
    site.cli("reconfig", check=False)
    until(lambda: site.pid("startd-node2") is None and site.pid("starter-node2") is None)
    assert "STARTD_NOCLAIM_SHUTDOWN" in (site.home / "log/startd-node2.log").read_text()
