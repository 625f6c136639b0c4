"""A job's parent: what a job can do to it, and what it does when the starter cannot."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from minipool.system.starter_link import stop_starter
from tests.harness import is_alive, until
from tests.starter.driver import Driver, setup
from tests.starter.limits import needs_cgroups

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMIT_KB = 64 << 10
HOG = "dd if=/dev/zero of=/dev/null bs=300M count=1"
# It prints its own pid, and that of a process that hides as well as it can.
HIDER = "echo $$; (setsid env -i sh -c 'echo $$; exec sleep 600' &); exec sleep 600"


@pytest.fixture
def own_driver(tmp_path):
    driver = Driver(tmp_path)
    yield driver
    driver.close()


def start_hider(driver, run_setup=None):
    run = driver.spawn(HIDER, run_setup)
    return run, list(map(int, driver.lines(2)))


def until_dead(pids):
    until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("name", ["TERM", "STOP", "INT", "HUP", "QUIT", "USR1", "TSTP", "40"])
def test_a_job_that_signals_its_parent_disturbs_nobody(driver, name):
    _, pids = start_hider(driver)
    ended = driver.run(f"kill -{name} $PPID; kill -{name} $PPID; exit 7", stdout=None)
    assert (ended.exit.code, ended.fault) == (7, None)
    assert all(map(is_alive, pids))


def test_a_job_that_kills_its_parent_ends_alone_and_is_told_why(driver):
    _, pids = start_hider(driver)
    script = "setsid env -i sleep 600 & echo $!; kill -9 $PPID; sleep 600"
    fault = driver.run(script, stdout="own").fault
    assert fault.code == Hold.CANNOT_START and "parent process" in fault.message
    assert not is_alive(int(driver.text("own"))) and all(map(is_alive, pids))
    assert driver.run("exit 3", stdout=None).exit.code == 3


def test_ranks_that_stop_their_parent_all_start(driver):
    (ended,) = driver.run_gang("kill -STOP $PPID; echo $PMI_RANK", [4])
    assert ended.exit.code == 0 and sorted(driver.text().split()) == list("0123")


def test_a_job_inherits_no_blocked_signal_and_none_of_its_parents_descriptors(driver):
    assert driver.run(["/bin/grep", "SigBlk", "/proc/self/status"]).exit.code == 0
    assert int(driver.text().split()[1], 16) == 0
    assert driver.run(["/bin/ls", "/proc/self/fd"]).exit.code == 0
    assert driver.text().split() == list("0123")  # the last is the listing's own


def test_jobs_die_with_their_starter(own_driver):
    _, pids = start_hider(own_driver)
    os.kill(own_driver.pids["node0"], signal.SIGKILL)
    until_dead(pids)


def test_a_program_dies_even_if_its_parent_is_killed_with_the_starter(own_driver):
    run = own_driver.spawn("sleep 600 & echo $!; wait")
    pid = own_driver.expect(wire.Spawned, run).pid
    (child,) = own_driver.lines(1)
    daemons = [own_driver.pids["node0"], psutil.Process(pid).ppid()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for daemon in daemons:
            os.kill(daemon, number)
    until_dead([pid, int(child)])


def test_a_lease_ends_while_the_starter_is_stopped(own_driver):
    lease = 2
    while True:  # on a slow machine the starter may end a short lease before it is stopped
        (own_driver.work / "out").write_text("")
        run = own_driver.spawn(HIDER, setup(lease))
        until(lambda: own_driver.pump(0) or own_driver.text().count("\n") == 2 or own_driver.inbox)
        os.kill(starter := own_driver.pids["node0"], signal.SIGSTOP)
        try:
            until_dead(pids := list(map(int, own_driver.text().split())))
        finally:
            os.kill(starter, signal.SIGCONT)
        assert own_driver.expect(wire.Ended, run).stopped == "lease"
        if pids:
            return
        own_driver.inbox.clear()
        lease *= 2


def test_a_renewal_reaches_the_parent(driver):
    run, first = driver.new_run(), setup(lease=1)
    program = driver.program("sleep 2; exit 4")
    driver.send(wire.Spawn(run, program, first), wire.Renew([(run, time.monotonic() + 600)]))
    ended = driver.expect(wire.Ended, run)
    assert ended.exit is None or ended.exit.code == 4  # None: a slow starter never began it


def test_a_stopped_starter_can_be_stopped_for_good(own_driver):
    _, pids = start_hider(own_driver)
    os.kill(own_driver.pids["node0"], signal.SIGSTOP)
    assert stop_starter(own_driver.home, "node0")
    assert not any(map(is_alive, pids))


@needs_cgroups
@pytest.mark.parametrize("rest", ["exit 0", "sleep 600"])
def test_a_job_is_stopped_when_only_a_child_ran_out_of_memory(driver, rest):
    assert driver.run(f"{HOG}; {rest}", setup(memory_limit_kb=LIMIT_KB)).stopped == "memory"
    assert driver.run("exit 0", setup(memory_limit_kb=LIMIT_KB)).stopped is None


@needs_cgroups
def test_the_next_job_has_the_same_parent_and_its_own_cap_on_memory(own_driver):
    def run(script, megabytes):
        ended = own_driver.run(f"echo $PPID; {script}", setup(memory_limit_kb=megabytes << 10))
        return int(own_driver.text().split()[-1]), ended.stopped

    parent, _ = run("true", 500)
    assert run(HOG, 100) == (parent, "memory")
    parent, _ = run("true", 100)
    assert run(HOG, 500) == (parent, None)


@needs_cgroups
def test_memory_that_no_process_owns_counts_too(driver):
    left = Path(f"/dev/shm/minipool-test-{os.getpid()}")
    try:
        ended = driver.run(f"head -c 60M /dev/zero > {left}", setup(memory_limit_kb=32 << 10))
    finally:
        left.unlink()
    assert ended.stopped == "memory"


@needs_cgroups
def test_a_job_cannot_pass_its_number_of_processes(driver):
    code = """
import os, time
for count in range(200):
    try:
        if not os.fork():
            time.sleep(600)
    except BlockingIOError:
        break
print(count)
"""
    assert driver.run([sys.executable, "-c", code], setup(max_processes=30)).exit.code == 0
    assert int(driver.text()) == 28  # with the program and its parent


@needs_cgroups
def test_a_job_has_its_weight(driver):
    script = """
    cat /sys/fs/cgroup/cpu$(grep -E '[:,]cpu[:,]' /proc/self/cgroup | cut -d: -f3)/cpu.shares ||
    cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.weight
    """
    driver.run(script, setup(cpu_weight=300))
    assert int(driver.text()) in (3 * 1024, 300)


def test_a_kill_cuts_the_wait_for_a_filter_and_the_job_does_not_count_as_done(driver):
    run = driver.spawn(["/bin/bash", "-c", "exec > >(cat; echo drained; exec sleep 600)"])
    driver.lines(1)
    driver.send(wire.Kill(run))
    assert driver.expect(wire.Ended, run).stopped == "kill"


def test_many_orphans_are_reaped_without_an_answer_for_each(own_driver):
    script = "echo $PPID; for i in $(seq 50); do (sleep 600 & echo $!); done; echo 0; sleep 600"
    own_driver.spawn(script)
    shepherd, *orphans, _ = map(int, own_driver.lines(52))
    starter = psutil.Process(shepherd).parent()
    for process in (starter, psutil.Process(shepherd)):
        process.suspend()
        until(lambda process=process: process.status() == psutil.STATUS_STOPPED)
    try:
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
        until_dead(orphans)
        os.kill(shepherd, signal.SIGCONT)
        until(lambda: not any(map(psutil.pid_exists, orphans)))
    finally:
        starter.resume()
