"""`usage`, and `why` on running jobs, with real processes."""

import os
import signal
import sys

import pytest

from tests.harness import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stacks are read on Linux")

# Whatever is woken from C's sleep(), as a signal or a debugger would do, leaves a file.
SLEEPER = """
import ctypes, os, sys, threading
def wait(library):
    library(None).sleep(100)
    open("woken", "w").close()
def beside():
    wait(ctypes.CDLL)
threading.Thread(target=beside, daemon=True).start()
wait(ctypes.PyDLL)
"""


def start(pool, *arguments):
    return pool.cli("run", "--detach", *arguments).stdout.split()[0]


def until_said(pool, job, *phrases, stacks=True):
    def said():
        text = pool.cli("why", job, *["--stacks"] * stacks).stdout
        print(text)
        return text if all(phrase in text for phrase in phrases) else None

    return until(said, 60, phrases, pause=0.2)


def test_a_serial_job_under_a_wrapper_is_read_in_a_c_call_and_not_woken(pool):
    pool.write("sleeper.py", SLEEPER)
    job = start(pool, "--", "sh", "-c", f"env -i {sys.executable} -I sleeper.py; true")
    places = ("sleeper.py:3 in wait\n", "from sleeper.py:8 in <module>", "thread: sleeper.py:3")
    until_said(pool, job, *places)
    [process] = pool.client.why(job, stacks=True)["processes"]
    assert process["threads"][0]["frames"][0][1:] == [3, "wait"]
    assert not (pool.folder / "woken").exists()
    assert pool.client.progress(job).running == 1


def test_too_many_frames_threads_and_processes_are_cut(pool):
    script = """
import subprocess, sys, threading, time
def dive(depth):
    dive(depth - 1) if depth else (open("deep", "w").close(), time.sleep(100))
for _ in range(30):
    threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
for _ in range(520):
    subprocess.Popen(["sleep", "100"])
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
dive(200)
"""
    job = start(pool, "--", sys.executable, pool.write("dive.py", script))
    until((pool.folder / "deep").exists, 90)
    until_said(pool, job, "dive.py:3 in dive\n      from dive.py:9 in <module>\n", "too many")
    threads = pool.client.why(job, stacks=True)["processes"][0]["threads"]
    assert (len(threads), len(threads[0]["frames"])) == (16, 32)


def test_ranks_that_are_not_python_or_have_gone_are_named(pool):
    """Rank 1 leaves a node that runs on, and ranks 2 and 3 are the whole of theirs."""
    layout = ("-n", 2, "--set", "mpi_ranks_per_slot=2")
    job = start(pool, *layout, "--", "sh", "-c", "[ $PMI_RANK != 0 ] || exec sleep 100")
    until_said(pool, job, "rank 0: not Python (sleep)", "ranks 1-3: gone, exited with code 0")


def test_a_running_job_shows_its_use_as_it_is_now(pool):
    script = "import os, time; x = b'1' * (80 << 20); open('pid', 'w').write(str(os.getpid()))"
    job = start(pool, "--memory", "300M", "--", sys.executable, "-c", script + "\nwhile 1: pass")

    def node():
        return next(iter(pool.client.usage()["running"]), {})

    pid = int(until(lambda: pool.read("pid")))
    until(lambda: (row := node()).get("cpus_now") and row["memory_now_mb"] >= 80, pause=0.2)
    os.kill(pid, signal.SIGSTOP)
    until(lambda: node()["cpus_now"] == 0, pause=0.2)
    assert node()["requested_memory_mb"] == 300
    until_said(pool, job, "(0.00 now)", " of 300 MB", stacks=False)


def test_the_advised_request_suffices_for_a_short_job(pool):
    job = start(pool, "--memory", "2G", "--", sys.executable, "-c", "b'1' * (200 << 20)")
    assert pool.client.wait(job).ok
    [row] = pool.json("usage", job)["rows"]
    assert 200 <= row["memory_mb"] <= row["sufficient"]["request_memory"] <= 320
    assert "would have sufficed" in pool.cli("usage", job).stdout
    assert job in [row["name"] for row in pool.client.usage(since="1h")["rows"]]


def test_a_cgroup_sees_a_brief_peak_of_several_processes_but_not_cached_files(pool):
    if "memory" not in pool.client.status()[0].get("EnforcedLimits", ""):
        pytest.skip("needs a memory cgroup")
    script = (
        "import multiprocessing as m, os; barrier = m.get_context('fork').Barrier(4)\n"
        "os.fork(); os.fork(); x = b'1' * (50 << 20); barrier.wait()"
    )
    together = start(pool, "--", sys.executable, "-c", script)
    writer = start(pool, "--", "sh", "-c", "head -c 200M /dev/zero >big; rm big")
    assert pool.client.wait([together, writer]).ok
    assert pool.client.usage(together)["rows"][0]["memory_mb"] >= 190
    is_in_memory = pool.run("stat", "-f", "-c%T", ".").strip() == "tmpfs"
    assert is_in_memory or (pool.client.usage(writer)["rows"][0]["memory_mb"] or 0) < 100


@pytest.mark.parametrize("since", ["soon", "2026-13-01", "-2h", ""])
def test_a_period_that_cannot_be_read_is_refused(pool, since):
    assert "neither a length of time" in pool.cli("usage", f"--since={since}", check=False).stderr
