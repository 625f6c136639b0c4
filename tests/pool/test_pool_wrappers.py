"""The soft signal reaches a program under wrapper scripts once, and it gets its time to save."""

import shutil
import sys

import pytest

from tests.harness import until

# Like GROMACS, it writes to stderr when signalled, and takes a second signal as "stop now".
PROGRAM = f"""
    #!{sys.executable} -S
    import os, signal, sys, time
    name = "a" + os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK", ""))
    if os.path.exists(f"{{name}}.state"):
        sys.exit(print("resumed from", open(f"{{name}}.state").read()))
    got = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda number, _: got.append(number))
    open(f"{{os.environ.get('MARKS', '.')}}/{{name}}.begun", "w").close()
    while not got:
        time.sleep(0.01)
    time.sleep(float(os.environ.get("SAVING", 0.5)))
    print("saving", flush=True)
    with open(f"{{name}}.state", "w") as state:
        state.write(" ".join(signal.Signals(number).name for number in got))
    sys.exit(int(sys.argv[1]) if sys.argv[1:] else 0)
"""
# Like gzip, it has work left when its input ends.
SLOW_FILTER = "line=$(cat); sleep 0.3; echo $line > piped"
WRAPPERS = {
    "plain": "./app; echo done",
    "nested": "sh -c 'bash -c \"./app; true\"; true'; true",
    "own session": "setsid ./app & wait",
    "tee": "./app | tee piped",
    "two filters": "./app | cat | sort > piped",
    "substitution": f"exec bash -c './app > >({SLOW_FILTER}); true'",
    "substitution and exec": f"exec bash -c 'SAVING=0 exec ./app > >({SLOW_FILTER})'",
    "fed": "sleep 100 | ./app",
    "trap that exits": "trap 'exit 1' TERM; ./app & wait",
    "trap that passes it on and exits": "trap 'kill $!; exit 1' TERM; ./app & wait",
    "trap that passes it on late": "trap 'sleep 0.2; kill $!; sleep 0.1' TERM; ./app & wait",
    "trap that passes it on and waits": "trap 'kill $!; wait' TERM; ./app & wait",
    "trap at exit": r"""exec bash -c 'trap "kill \$!" EXIT; ./app & wait'""",
    "launcher": "timeout --foreground 100 ./app; true",
}


@pytest.fixture
def pool(pool):
    pool.write("app", PROGRAM, executable=True)
    return pool


def begun(pool, *names):
    until(lambda: all((pool.folder / f"{name}.begun").exists() for name in names or "a"))


def evictions(pool, job):
    return [each["message"] for each in pool.client.why(job)["evictions"]]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_program_under_a_wrapper_gets_one_signal_and_time_to_save(pool, wrapper):
    job = pool.shell(WRAPPERS[wrapper], requirements="NumJobStarts == 0")
    begun(pool)
    pool.client.vacate(job)
    until(lambda: evictions(pool, job))
    assert pool.read("a.state") == "SIGTERM"
    assert "It stopped by itself after signal 15 (SIGTERM)" in evictions(pool, job)[0]
    assert pool.read("piped") == ("saving\n" if "piped" in WRAPPERS[wrapper] else "")


@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_kill_sig_reaches_it_and_its_checkpoint_code_counts(pool, shell, name):
    job = pool.shell(
        f"exec {shell} -c './app 85 2> log'",
        kill_sig=name,
        checkpoint_exit_code=85,
        should_transfer_files="YES",
        transfer_input_files="app",
        environment={"MARKS": str(pool.folder)},
        output="out",
    )
    begun(pool)
    pool.client.vacate(job)
    assert pool.finish(job)["NumCkpts"] == 1
    assert pool.read("out") == f"saving\nresumed from {name}\n"


def test_the_checkpoint_signal_reaches_it(pool):
    pool.write("wrapper", "#!/bin/sh\n./app\ntrue\n", executable=True)
    job = pool.submit(
        f"""
        executable = wrapper
        transfer_input_files = app
        environment = "MARKS={pool.folder}"
        output = out
        +WantCheckpointSignal = true
        +CheckpointSig = "SIGUSR1"
        queue
        """
    )
    begun(pool)
    pool.until_started(job)
    pool.cli("checkpoint", job.cluster)
    assert pool.finish(job)["NumCkpts"] == 1
    assert pool.read("out") == "saving\nresumed from SIGUSR1\n"


def test_what_it_writes_in_that_time_is_stored_at_eviction(pool):
    job = pool.shell(
        "./app; true",
        when_to_transfer_output="ON_EXIT_OR_EVICT",
        transfer_input_files="app",
        environment={"MARKS": str(pool.folder)},
        output="out",
    )
    begun(pool)
    pool.client.vacate(job)
    pool.finish(job)
    assert pool.read("out") == "saving\nresumed from SIGTERM\n"


@pytest.mark.parametrize(
    ("universe", "script"),
    [
        ("mpi", "./app; true"),
        ("parallel", "minipool mpiexec sh -c './app; true'; true"),
        ("parallel", "[ $_CONDOR_PROCNO = 1 ] && sleep 100; minipool mpiexec ./app; true"),
    ],
)
def test_each_rank_under_a_wrapper_saves(pool, universe, script):
    job = pool.shell(script, universe=universe, machine_count=2, requirements="NumJobStarts == 0")
    begun(pool, "a0", "a1")
    pool.client.vacate(job)
    until(lambda: evictions(pool, job))
    assert [pool.read("a0.state"), pool.read("a1.state")] == ["SIGTERM", "SIGTERM"]


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's Open MPI")
def test_the_ranks_of_a_scripts_own_mpirun_save(pool):
    mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2"
    job = pool.shell(f"SAVING=3 {mpirun} ./app; true", requirements="NumJobStarts == 0")
    begun(pool, "a0", "a1")
    pool.client.vacate(job)
    until(lambda: evictions(pool, job))
    assert [pool.read("a0.state"), pool.read("a1.state")] == ["SIGTERM", "SIGTERM"]


def test_a_script_with_a_trap_has_half_the_time_for_its_present_step(pool):
    job = pool.shell("trap 'touch trapped' TERM; ./app", job_max_vacate_time=6)
    begun(pool)
    pool.client.vacate(job)
    assert until(lambda: pool.read("a.state")) == "SIGTERM"
    pool.finish(job)
    assert (pool.folder / "trapped").exists()


def test_one_that_outstays_its_time_is_killed_and_why_says_so(pool):
    script = "sh -c \"trap '' TERM; touch a.begun; sleep 100\"; true"
    job = pool.shell(script, job_max_vacate_time=1, requirements="NumJobStarts == 0", log="log")
    begun(pool)
    pool.client.vacate(job)
    told = "was still running when its time was up, and was killed"
    assert told in until(lambda: evictions(pool, job))[0]
    until(lambda: told in pool.read("log"))


def test_why_says_that_a_hold_had_to_kill_it(pool):
    job = pool.shell("trap '' TERM; touch a.begun; sleep 100")
    begun(pool)
    pool.client.hold(job, "for a while")
    until(lambda: "and was killed" in pool.cli("why", job.cluster).stdout)
    assert pool.cli("why", job.cluster).stdout.count("for a while") == 1


def test_a_helper_that_ignores_the_signal_does_not_hold_up_a_job_that_has_stopped(pool):
    job = pool.shell("(trap '' TERM; sleep 100) & exec ./app", requirements="NumJobStarts == 0")
    begun(pool)
    pool.client.vacate(job)
    assert "stopped by itself" in until(lambda: evictions(pool, job))[0]


@pytest.mark.parametrize("command", ["hold", "rm", "down"])
def test_every_way_to_stop_a_job_gives_that_time(start_pool, command):
    pool = start_pool()
    pool.write("app", PROGRAM, executable=True)
    job = pool.shell("./app; true")
    begun(pool)
    pool.cli(command, *([] if command == "down" else [job.cluster]))
    assert until(lambda: pool.read("a.state")) == "SIGTERM"
