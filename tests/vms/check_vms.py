"""The Vagrantfile's cluster under real systemd and cgroup version 2: `make test-vms`.

The checks share one set of guests, and each leaves the pool whole for the next.
"""

import os

import pytest

from tests.cluster.upgrades import NEXT_RELEASE, copy_source, daemons, jobs_that_run_on
from tests.harness import until
from tests.vms.guests import ADDRESSES, PATIENCE, Guest, Hypervisor

HOME = "/var/lib/minipool"
WORKERS = {"worker1", "worker2"}
USER = {"user": "vagrant"}


def eventually(condition):
    return until(condition, PATIENCE, pause=3)


@pytest.fixture(scope="module")
def hypervisor():
    return Hypervisor(os.environ["MINIPOOL_TEST_VMS"])  # see __main__.py


@pytest.fixture(scope="module")
def guests(hypervisor):
    return [Guest(hypervisor, name) for name in ADDRESSES]


@pytest.fixture
def workers(guests):
    return guests[1:]


@pytest.fixture
def head(guests):
    eventually(lambda: guests[0].machines() == WORKERS)
    yield guests[0]
    guests[0].cli("rm", "--constraint", "true", check=False)


def master_of(guest):
    return guest.sh(f"cat {HOME}/run/master.pid").strip()


def is_in_its_unit(guest):
    cgroup = guest.sh(f"cat /proc/$(tr -d ' ' <{HOME}/run/master.pid)/cgroup")
    return guest.state() == "active" and f"/{guest.unit}.service" in cgroup


def journal(guest):
    return guest.sh(f"journalctl --output cat --unit {guest.unit}")


def test_each_machine_started_once_in_its_unit_and_logs_to_the_journal(hypervisor, head, guests):
    assert "is down" not in (hypervisor.folder / "up.log").read_text()
    for guest in guests:
        assert is_in_its_unit(guest)
        assert journal(guest).count(f"Starting {guest.unit}") == 1
    assert "\nschedd: " in journal(head)


def test_cpi(head):
    said = head.cli("run", "-n", 4, "--", "python", "/vagrant/examples/cpi/cpi.py", **USER).stdout
    assert [said.count(f" of 4 on {name}") for name in WORKERS] == [2, 2]
    assert "3.14159265" in said


def test_a_checkpoint_is_kept_off_the_old_platform(head):
    job = head.submit(
        """
        universe = mpi
        executable = /vagrant/examples/checkpoint-cpi/cpi.py
        arguments = 100000000 2000
        machine_count = 1
        requirements = Machine == "worker1" || NumCkpts > 0
        checkpoint_interval = 5
        output = gate.out
        stream_output = true
        queue""",
        **USER,
    )

    def gated():
        return [r for r in head.json("why", job)["reasons"] if r["code"] == "checkpoint_platform"]

    eventually(lambda: head.ad(job)["NumCkpts"])
    head.cli("drain", "worker1")
    try:
        assert eventually(gated)[0]["machines"] == ["worker2"]
    finally:
        head.cli("undrain", "worker1")
    eventually(lambda: "resumed at step" in head.sh("cat gate.out", **USER))


def test_the_limits_of_cgroup_version_2_hold(head, workers):
    assert workers[0].sh("stat --file-system --format %T /sys/fs/cgroup") == "cgroup2fs\n"
    print(head.run("python", "/vagrant/tests/starter/check_limits.py", "worker1", **USER).stdout)


def test_a_personal_pool_has_limits_beside_the_systems(head, workers):
    script = """
        export MINIPOOL_HOME=~/.minipool
        systemd-run --user --scope -p Delegate=yes minipool up --cpus 1 >/dev/null
        minipool run --memory 64 -- \\
            sh -c 'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max'
        minipool down >/dev/null"""
    assert 64 <= int(workers[0].sh(script, **USER)) / 2**20 < 256
    assert is_in_its_unit(workers[0])


def test_a_job_keeps_its_shared_memory_when_its_owner_logs_out(head, workers):
    worker = workers[0]
    job = head.submit(
        """
        shell = cd /dev/shm; touch kept; until [ -e /run/logged-out ]; do sleep 1; done; rm kept
        requirements = Machine == "worker1"
        queue""",
        **USER,
    )
    eventually(lambda: "kept" in worker.sh("ls /dev/shm"))
    watch = "while loginctl show-user vagrant; do sleep 1; done; touch /run/logged-out"
    worker.run("systemd-run", "sh", "-c", watch)
    worker.hang_up()
    head.cli("wait", job, **USER)


def test_jobs_run_on_while_the_head_restarts_and_reboots(head, workers):
    with jobs_that_run_on(head, workers, **USER):
        head.run("systemctl", "restart", head.unit)
        head.reboot()


def test_jobs_run_on_when_a_master_is_killed(head, workers):
    worker = workers[0]
    with jobs_that_run_on(head, [worker], **USER):
        killed = master_of(worker)
        worker.run("kill", "-9", killed)
        eventually(lambda: master_of(worker) != killed)
        assert is_in_its_unit(worker)


def test_jobs_run_on_when_the_main_process_of_the_unit_is_killed(head, workers):
    worker = workers[0]
    with jobs_that_run_on(head, [worker], **USER):
        worker.run("systemctl", "kill", "--signal=KILL", "--kill-whom=main", worker.unit)
    worker.run("systemctl", "restart", worker.unit)
    assert is_in_its_unit(worker)


def test_a_failed_upgrade_leaves_the_pool_up(head):
    before = daemons(head)
    copy_source(head, "/vagrant", "/tmp/broken", dependency="no-such-package")
    failed = head.provision(source="/tmp/broken", check=False)
    assert failed.returncode and "no-such-package" in failed.stderr
    failed = head.provision("--listen", "192.168.56.100", check=False)
    assert failed.returncode and "192.168.56.100" in failed.stderr
    assert daemons(head) == before and is_in_its_unit(head)
    assert head.cli("run", "--", "echo", "up", **USER).stdout == "up\n"


def test_an_upgrade_host_by_host_evicts_nothing(head, workers):
    with jobs_that_run_on(head, workers, **USER):
        for guest in (head, workers[0]):
            copy_source(guest, "/vagrant", "/tmp/next")
            guest.provision(source="/tmp/next")
            assert NEXT_RELEASE in guest.cli("--version").stdout and is_in_its_unit(guest)
        eventually(lambda: head.machines() == WORKERS)
    releases = {node["name"]: node["release"] for node in head.json("node", "list")}
    assert releases["worker1"] == NEXT_RELEASE != releases["worker2"]
    findings = head.json("doctor")["findings"]
    assert [f["machines"] for f in findings if f["code"] == "node_release"] == [["worker2"]]
    said = head.cli("run", "-n", 4, "--", "python", "/vagrant/examples/cpi/cpi.py", **USER).stdout
    assert "3.14159265" in said


def test_advice_fits_systemd_and_up_starts_the_unit(head):
    head.run("systemctl", "stop", head.unit)
    assert f"systemctl start {head.unit}" in head.refusal("q", **USER)
    head.cli("up")
    assert is_in_its_unit(head)
    head.cli("down")
    eventually(lambda: head.state() == "inactive")
    head.cli("up")
    assert is_in_its_unit(head)


def test_a_restored_head_issues_no_id_twice(head):
    held = "executable = /bin/true\nhold = true\nqueue"
    earlier = head.submit(held, **USER)
    head.cli("backup", "/root/pool.tar.gz")
    later = head.submit(held, **USER)
    head.sh(f"systemctl stop {head.unit}; mv {HOME} $(mktemp -d)")
    head.provision("--no-install", "--restore", "/root/pool.tar.gz")
    assert is_in_its_unit(head)
    assert [ad["ClusterId"] for ad in head.json("q")] == [earlier]
    assert head.submit(held, **USER) > later
    assert head.cli("run", "--", "hostname", **USER).stdout.strip() in WORKERS


def test_a_destroyed_workers_job_is_freed_and_its_successor_has_its_name(hypervisor, head, workers):
    job = head.submit(
        """
        shell = sleep 3600
        requirements = Machine == (NumJobStarts == 0 ? "worker2" : "worker1")
        queue""",
        **USER,
    )
    eventually(lambda: head.ad(job)["NumJobStarts"])
    workers[1].hang_up()
    hypervisor.run("vagrant", "destroy", "--force", "worker2")
    eventually(lambda: "node lost worker2" in head.cli("why", job).stdout)
    assert "node lost worker2" in head.cli("doctor", check=False).stdout
    head.cli("node", "lost", "worker2")
    eventually(lambda: head.ad(job)["NumJobStarts"] == 2)

    assert "is down" not in hypervisor.run("vagrant", "up", "worker2")
    nodes = {node["name"]: node["connected"] for node in head.json("node", "list")}
    assert nodes == dict.fromkeys(WORKERS, True)
