"""More different requests than the negotiator is shown at once, and a client that goes away."""

import signal
import subprocess

from tests.harness import MINIPOOL, until

SLEEP = {"executable": "/bin/sleep", "arguments": "600", "transfer_executable": False}


def sweep(site, items, **commands):
    rows = [{"n": str(item)} for item in items]
    return site.client.submit(commands, itemdata=rows, cwd=str(site.folder))


def running(site, jobs):
    ads = site.client.query(jobs, "JobStatus == 2", ["ProcId"])
    return [ad["ProcId"] for ad in ads]


def test_they_start_by_priority_and_then_in_order(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1)
    site.client.drain("node1")
    commands = {"executable": "/bin/true", "request_disk": "$(Process)1", "priority": "$(n)"}
    jobs = sweep(site, [0] * 110 + [1] * 10, log="log", **commands)
    site.client.undrain("node1")
    assert site.client.wait(jobs, 100).succeeded == 120
    lines = site.read("log").splitlines()
    started = [int(line.split(".")[1]) for line in lines if line.startswith("001")]
    assert started[:10] == [*range(110, 120)]


def test_a_job_that_fits_starts_behind_hundreds_that_do_not(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 2, "--memory", 1000)
    jobs = sweep(site, [*range(2000, 2300), 100], request_memory="$(n)", **SLEEP)
    until(lambda: running(site, jobs) == [300], 100)
    assert "2200" in site.client.why(f"{jobs.cluster}.200")["reasons"][0]["message"]


def test_a_job_for_an_idle_node_starts_behind_hundreds_for_a_busy_one(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 1)
    wanted = 'Machine == "node$(n)" && ProcId >= 0'
    jobs = sweep(site, [1] * 300 + [2], requirements=wanted, **SLEEP)
    until(lambda: running(site, jobs) == [0, 300], 100)


def test_a_slow_rm_stops_when_its_client_does(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1)
    jobs = site.submit(count=100_000, hold=True, **SLEEP)
    slow = f'!regexp("^(a|aa)+$", "{"a" * 20}!")'
    client = subprocess.Popen([MINIPOOL, "rm", "--constraint", slow], env=site.env)
    until(lambda: site.client.progress(jobs).removed)
    client.send_signal(signal.SIGINT)
    client.wait()
    seen = []

    def has_stopped():
        seen.append(site.client.progress(jobs).removed)
        return len(seen) > 4 and seen[-1] == seen[-5]

    until(has_stopped, pause=0.4)
    assert site.client.progress(jobs).held
