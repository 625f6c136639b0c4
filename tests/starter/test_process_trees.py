"""Signalling, measuring and ending every process of a job, however it hides."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from minipool.daemons.starter.loop import MAX_LOG_BYTES
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.system import kill_together
from minipool.protocol import starter as wire
from minipool.system.starter_link import stop_starter
from tests.harness import is_alive, until
from tests.starter.driver import setup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and a subreaper")

# Three children: an ordinary one, one in its own session, and a daemon with no environment.
HIDERS = """
sleep 60 & echo $!
setsid sleep 60 & echo $!
(env -i setsid sleep 60 & echo $!)
"""


def pids(driver, count=3):
    return list(map(int, driver.lines(count)))


def test_nothing_outlives_the_main_process_and_a_neighbour_is_not_touched(driver):
    neighbour = driver.spawn(f"{HIDERS} wait", stdout="neighbour")
    others = list(map(int, driver.lines(3, "neighbour")))
    assert driver.run(HIDERS).exit.code == 0
    assert not any(map(is_alive, pids(driver))) and all(map(is_alive, others))
    driver.send(wire.Kill(neighbour))
    ended = driver.expect(wire.Ended, neighbour)
    assert ended.stopped == "kill" and not any(map(is_alive, others))


def test_suspend_and_continue_reach_the_whole_tree(driver):
    run = driver.spawn(f"{HIDERS} wait")
    processes = list(map(psutil.Process, pids(driver)))
    for suspended in (True, False):
        driver.send(wire.Suspend(run, suspended))
        until(lambda: all((p.status() == "stopped") == suspended for p in processes))  # noqa: B023


def test_a_signal_goes_to_the_main_process_or_to_all(driver):
    run = driver.spawn(f"trap 'echo 0' USR1; {HIDERS} for i in $(seq 600); do sleep 0.05; done")
    children = pids(driver)
    driver.send(wire.Signal(run, signal.SIGUSR1))
    driver.lines(4)
    assert all(map(is_alive, children))
    driver.send(wire.Signal(run, signal.SIGUSR1, tree=True))
    until(lambda: not any(map(is_alive, children)))
    driver.send(wire.Signal(run, signal.SIGTERM))
    ended = driver.expect(wire.Ended, run)
    assert ended.exit.signal == signal.SIGTERM and ended.stopped is None
    assert ended.signals == (signal.SIGUSR1, signal.SIGTERM)


def test_a_killed_script_does_not_get_the_code_of_a_child_that_ended_unawares(driver):
    # A namespace's first process misses the signal, as does one that is just exiting.
    if subprocess.run("unshare -rp true", shell=True, capture_output=True).returncode:
        pytest.skip("needs a PID namespace")
    run = driver.spawn("unshare -rp sh -c 'sleep 2 &'; echo 0; exec sleep 60")
    driver.lines(1)
    driver.send(wire.Signal(run, signal.SIGTERM))
    assert driver.expect(wire.Ended, run).exit.signal == signal.SIGTERM


def test_a_lease_that_ends_kills_the_run_even_with_no_startd(driver):
    run = driver.spawn(f"{HIDERS} wait", setup(lease=1))
    children = pids(driver)
    driver.links["node0"].close()
    until(lambda: not any(map(is_alive, children)))
    driver.inbox += driver.attach()
    assert driver.expect(wire.Ended, run).stopped == "lease"


def test_usage_covers_a_daemon_and_counts_shared_memory_once(driver):
    work = (
        "import os, time; data = b'x' * (80 << 20); open('big', 'wb').write(data[: 2 << 20]); "
        "[0 for _ in iter(lambda: time.process_time() < 0.3, False)]; "
        "os.fork(); os.fork(); time.sleep(60)"
    )
    run = driver.new_run()
    script = f'(setsid {sys.executable} -c "{work}" &); sleep 60'
    driver.send(
        wire.Spawn(run, driver.program(script, directory=driver.paths(run).scratch), setup())
    )

    def complete(report):
        used = report.usage
        busy = used.user_seconds + used.system_seconds > 0.25
        return busy and used.disk_kb >= 2048 and used.memory_kb > 80 << 10

    assert driver.expect(wire.Measured, run, where=complete).usage.memory_kb < 160 << 10


def test_a_short_jobs_peak_memory_is_its_own(driver):
    assert driver.run(["/bin/true"]).usage.memory_kb < 5000
    # This starter inherited pytest's peak, and sees only what passes it.
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + (50 << 10)
    hog = [sys.executable, "-c", f"b'x' * ({kilobytes} << 10)"]
    assert driver.run(hog).usage.memory_kb > kilobytes


def test_a_run_outlives_its_startd(driver):
    run = driver.spawn("echo; while [ ! -e go ]; do sleep 0.02; done; exit 4", setup(memo=b"m"))
    pid = driver.expect(wire.Spawned, run).pid
    driver.links["node0"].close()
    (driver.work / "go").touch()
    until(lambda: not is_alive(pid))
    driver.inbox += (told := driver.attach())
    assert (run, b"m") in told[0].runs and driver.expect(wire.Ended, run).exit.code == 4


@pytest.mark.parametrize("successor", ["starter", "down"])
def test_what_a_killed_starter_left_is_killed_first(open_driver, successor):
    driver = open_driver
    run = driver.spawn(f"{HIDERS} wait")
    children = pids(driver)
    os.kill(driver.pids["node0"], signal.SIGKILL)
    os.waitpid(driver.pids["node0"], 0)
    assert all(map(is_alive, children))
    if successor == "starter":
        assert driver.attach()[0].runs == []
    else:
        assert stop_starter(driver.home, "node0")
    assert not any(map(is_alive, children)) and not os.path.exists(driver.paths(run).directory)


def test_the_log_of_a_living_starter_rotates(open_driver):
    log = open_driver.home.log_file("starter-node0")
    os.truncate(log, MAX_LOG_BYTES + 1)
    open_driver.attach()
    assert "Lost the startd" in log.read_text() and log.stat().st_size < 1000
    assert os.path.getsize(f"{log}.1") > MAX_LOG_BYTES


def test_the_portable_process_table_agrees_with_the_one_from_proc(monkeypatch):
    monkeypatch.setattr(system, "psutil", psutil, raising=False)  # not loaded on Linux
    tables = (system.process_table(), system._portable_table())
    ours, portable = (next(p for p in table if p.pid == os.getpid()) for table in tables)
    assert (ours.parent, ours.session) == (portable.parent, portable.session)
    assert ours.resident_kb == pytest.approx(portable.resident_kb, rel=0.2)


def test_a_wrapper_that_an_earlier_signal_killed_still_gives_its_programs_code(driver):
    loop = "for i in $(seq 600); do sleep 0.05; done"
    program = f"trap 'echo 1' USR1; trap 'exit 7' TERM; echo 0; {loop}"
    run = driver.spawn(["/bin/sh", "-c", 'sh -c "$0"; echo never', program])
    driver.lines(1)
    driver.send(wire.Signal(run, signal.SIGUSR1))
    driver.lines(2)
    driver.send(wire.Signal(run, signal.SIGTERM))
    assert driver.expect(wire.Ended, run).exit.code == 7


def test_a_script_that_is_killed_does_not_go_on_to_its_next_command(tmp_path):
    argv = ["sh", "-c", "sleep 600 & echo $!; wait; : > next"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE) as shell:
        command = int(shell.stdout.readline())
        kill_together([command] * 20_000 + [shell.pid])  # as if the killer were held up
    assert not (tmp_path / "next").exists()
