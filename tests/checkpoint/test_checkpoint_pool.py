"""Checkpoints in real pools, with real MPI."""

import itertools
import os
import random
import re
import shutil
import signal
import subprocess

import pytest

from tests.harness import CRIU, EXAMPLES, needs_criu, until

# Runs the cpi example at a gentle pace, and notes when rank 0 ends each step.
TRACED_CPI = f"""
    #!/usr/bin/env python3
    import os, runpy, time
    from minipool.checkpoint import Checkpointer

    step = Checkpointer.step

    def traced(job):
        if trace := os.environ.get("TRACE"):
            if not os.path.exists(trace + ".hurry"):
                time.sleep(0.01)
            if os.environ["PMI_RANK"] == "0":
                with open(trace, "a") as file:
                    print(job.steps_done, time.monotonic(), file=file)
        step(job)

    Checkpointer.step = traced
    runpy.run_path({str(EXAMPLES / "checkpoint-cpi/cpi.py")!r})
"""
LISTS_STEPS = """
    #!/usr/bin/env python3
    import os, sys, time
    from minipool.checkpoint import Checkpointer

    with Checkpointer(None) as job:
        for step in job.steps(100_000):
            print(step)
            with open("steps", "a") as file:
                print(step, file=file)
            if os.path.exists(sys.argv[1]):
                break
            time.sleep(0.01)
"""
RANKS_EXIT_TOGETHER = """
    #!/usr/bin/env python3
    import os, sys
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    name = f"place.{world.rank}"
    turn = int(open(name).read()) if os.path.exists(name) else 0
    os.write(1, b"%d %d %d\\n" % (turn, world.rank, world.allreduce(turn)))
    with open(name, "w") as file:
        file.write(str(turn + 1))
    MPI.Finalize()
    sys.exit(85 if turn < 2 else 0)
"""


def checkpoints(site, job):
    return site.ad(job).get("NumCkpts", 0)


def machine_of(site, job):
    return site.ad(job)["RemoteHost"].partition("@")[2]


def counts_up(text, first=0):
    numbers = list(map(int, text.split()))
    return len(numbers) > 1 and numbers == list(range(first, first + len(numbers)))


def test_cpi_is_bit_identical_after_five_vacates_and_a_killed_node(start_pool, site):
    start_pool("--nodes", 3, "--cpus", 1)
    site.write("cpi.py", TRACED_CPI, executable=True)
    interval, trace = 0.5, site.folder / "trace"
    cpi = {"universe": "mpi", "executable": "cpi.py", "arguments": "10000 50", "machine_count": 2}
    assert site.submit(**cpi, output="calm").wait(60).ok
    job = site.submit(
        **cpi, output="out", environment=f"TRACE={trace}", **{"+CheckpointInterval": interval}
    )

    def steps():
        return [tuple(map(float, line.split())) for line in site.read("trace").split("\n")[:-1]]

    def work_a_while(start, count):
        site.until_started(job, start)
        goal = len(steps()) + count
        until(lambda: len(steps()) >= goal)

    chance = random.Random(5)
    for start in range(1, 6):
        work_a_while(start, chance.randint(2, 30))
        site.client.vacate(job)
    work_a_while(6, 5)
    stored = checkpoints(site, job)
    until(lambda: checkpoints(site, job) > stored)
    work_a_while(6, 10)
    machine = machine_of(site, job)
    for pid in (site.pid(f"startd-{machine}"), site.pid(f"starter-{machine}")):
        os.kill(pid, signal.SIGKILL)
    site.until_started(job, 7)
    site.write("trace.hurry", "")
    assert job.wait(60).ok
    assert site.read("out").splitlines()[-1] == site.read("calm").strip()
    assert "pi is 3.14159265" in site.read("calm")

    # A vacate repeats nothing. Steps take 10 ms or more, so an interval holds at most 50, and
    # the startd's tick and the ranks' vote may each add to it.
    repeats = [a + 1 - b for (a, _), (b, _) in itertools.pairwise(steps()) if b != a + 1]
    assert len(repeats) == 1 and 0 < repeats[0] <= (interval + 0.7) / 0.01


def test_the_library_keeps_state_files_and_output_through_checkpoint_and_down(site):
    site.cli("up", "--nodes", 1)
    site.write("steps.py", LISTS_STEPS, executable=True)
    job = site.submit(
        executable="steps.py",
        arguments=str(site.folder / "enough"),
        should_transfer_files="YES",
        output="out",
    )

    def checkpointed():
        site.client.checkpoint(job)
        return checkpoints(site, job) >= 2

    site.until_started(job)
    until(checkpointed)
    assert site.ad(job)["NumJobStarts"] == 1
    site.cli("down")
    assert not site.processes()
    site.forget_client()
    site.cli("up")
    site.until_started(job.cluster, 2)
    [eviction] = site.client.why(job.cluster)["evictions"]
    assert eviction["code"] == "shutdown" and "lost: 0 s" in eviction["message"]
    site.write("enough", "")
    assert site.client.wait(job.cluster, 30).ok
    assert counts_up(site.read("out")) and site.read("steps") == site.read("out")


def test_a_self_checkpointing_program_loses_nothing_at_a_vacate(pool):
    shutil.copytree(EXAMPLES / "checkpoint-exit-code", pool.folder, dirs_exist_ok=True)
    done = pool.cli("submit", "primes.sub", "limit=400000", "seconds=0.1", "--terse")
    job = done.stdout.split()[0]
    until(lambda: checkpoints(pool, job))
    pool.client.vacate(job)
    assert pool.client.wait(job, 60).ok and pool.ad(job)["NumJobStarts"] == 2
    *resumed, result = pool.read("primes.out").splitlines()
    places = [int(line.split()[-1]) for line in resumed]
    assert result == "33860 primes below 400000" and places == sorted(set(places))


def test_ranks_that_exit_with_the_checkpoint_code_restart_together(pool):
    pool.write("ranks.py", RANKS_EXIT_TOGETHER, executable=True)
    job = pool.submit(
        universe="mpi",
        executable="ranks.py",
        machine_count=2,
        mpi_ranks_per_slot=2,
        checkpoint_exit_code=85,
        should_transfer_files="YES",
        output="out.$(Node)",
    )
    assert job.wait(60).ok and checkpoints(pool, job) == 2
    lines = sorted((pool.read("out.0") + pool.read("out.1")).splitlines())
    assert lines == [f"{turn} {rank} {4 * turn}" for turn in range(3) for rank in range(4)]


def test_on_exit_or_evict_carries_the_sandbox_over(pool):
    job = pool.shell(
        f"[ -e half ] && exec mv half whole; echo kept > half; touch '{pool.folder}/up'; sleep 60",
        should_transfer_files="YES",
        when_to_transfer_output="ON_EXIT_OR_EVICT",
    )
    until((pool.folder / "up").exists)
    pool.client.vacate(job)
    assert job.wait(30).ok and pool.read("whole") == "kept\n" and not pool.read("half")


def test_the_checkpoint_signal_makes_a_checkpoint(pool):
    job = pool.shell(
        f"[ -e saved ] && exit; trap 'touch saved; exit 85' USR1; touch '{pool.folder}/up'; "
        "while :; do sleep 0.02; done",
        checkpoint_exit_code=85,
        **{"+WantCheckpointSignal": True, "+CheckpointSig": '"SIGUSR1"'},
    )
    until((pool.folder / "up").exists)
    pool.cli("checkpoint", job.cluster)
    assert job.wait(30).ok and checkpoints(pool, job) == 1


def run_example(site, path):
    return " ".join(site.run(EXAMPLES / path).split())


def test_scenario_3_names_the_stale_field_and_restarts_by_itself(site):
    shown = run_example(site, "scenario3-stale-platform/run.sh")
    assert '"LINUX INTEL 2.6.x normal 0x40000000"' in shown
    assert '"LINUX INTEL 2.6.x normal 0x4001c000"' in shown
    assert "the address field is 0x40000000 in the checkpoint" in shown
    assert shown.endswith("restarted from the checkpoint on node1")


def test_scenario_4_counts_the_slots_under_each_gate(site):
    shown = run_example(site, "scenario4-split-pool/run.py")
    counts = re.findall(r"(\w+): a checkpoint from each kind may restart on \[(.*?)\]", shown)
    assert counts == [("default", "116, 96, 56"), ("exact", "20, 40, 56"), ("gate", "116, 96, 56")]
    assert re.findall(r"(\d+) 1 LINUX", shown) == ["20", "40", "56"]
    assert "lacks the processor feature sse4_1" in shown
    assert re.search(r"restarted on slot\d+@node3", shown)


@needs_criu
def test_a_plain_c_loop_counts_on_from_where_it_stopped_on_another_node(start_pool, site):
    shutil.copytree(EXAMPLES / "checkpoint-standard", site.folder, dirs_exist_ok=True)
    subprocess.run(["cc", "-o", "count", "count.c"], cwd=site.folder, check=True)
    start_pool("--nodes", 2, "--cpus", 1, config=f"CRIU = {CRIU}")
    until(lambda: not site.client.status("Probing =!= undefined"))
    if broken := site.client.status("!HasCRIU"):
        pytest.skip(f"CRIU does not work here: {broken[0]['CRIUProblem']}")
    job = site.cli("submit", "count.sub", "limit=18", "--terse").stdout.split()[0]
    until(lambda: b"\n3\n" in site.client.output(job))
    first = machine_of(site, job)
    site.client.drain(first)
    site.until_started(job, 2)
    before = site.read("count.out")
    assert machine_of(site, job) != first and before.startswith("1\n2\n3\n")
    assert site.client.wait(job, 30).ok and checkpoints(site, job) == 1
    assert site.read("count.out").split() == [str(number) for number in range(1, 19)]
