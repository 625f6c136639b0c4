"""Serial jobs from submit to history, through the commands."""

import signal
import subprocess

import pytest

from tests.harness import MINIPOOL, is_alive, until


def test_streams_arguments_environment_and_exit_code(pool):
    pool.write("in.txt", "from stdin\n")
    pool.write(
        "job.sh", '#!/bin/sh\ncat\necho "$1|$2|$WHO|$MINIPOOL_JOB"\necho oops >&2\nexit 7\n', True
    )
    pool.write(
        "job.sub",
        """
        executable = job.sh
        arguments = "'one two' $(Process)"
        environment = "WHO='a b'"
        input = in.txt
        output = out.$(Cluster)
        error = err
        queue
        """,
    )
    cluster = pool.json("submit", "job.sub")["cluster"]
    waited = pool.cli("wait", cluster, check=False)
    assert waited.returncode == 1 and "exited with code 7" in waited.stderr
    assert pool.read(f"out.{cluster}") == f"from stdin\none two|0|a b|{cluster}.0\n"
    logs = pool.cli("logs", cluster)
    assert (logs.stdout, logs.stderr) == (pool.read(f"out.{cluster}"), "oops\n")
    [ad] = pool.json("history", cluster)
    assert (ad["JobStatus"], ad["ExitCode"], ad["ExitBySignal"]) == (4, 7, False)
    assert pool.json("q", cluster) == []


def test_a_signal_is_recorded_as_one(pool):
    job = pool.shell("kill -SEGV $$")
    assert job.wait(30).failed == 1
    ad = pool.ad(job)
    assert (ad["ExitBySignal"], ad["ExitSignal"]) == (True, 11) and "ExitCode" not in ad


def test_rm_ends_the_whole_tree(pool):
    job = pool.shell("setsid sleep 600 & echo $! >> pids; sleep 600 & echo $! >> pids; wait")
    until(lambda: len(pool.read("pids").split()) == 2)
    pool.cli("rm", job.cluster)
    assert pool.cli("wait", job.cluster, check=False).returncode == 1
    assert not any(is_alive(int(pid)) for pid in pool.read("pids").split())
    assert pool.ad(job)["JobStatus"] == 3


def test_hold_stops_a_job_and_release_runs_it_again(pool):
    job = pool.shell("echo $$ >> pids; [ -e go ] || exec sleep 600")
    first = int(until(lambda: pool.read("pids")))
    pool.cli("hold", job.cluster, "--reason", "lunch")
    until(lambda: not is_alive(first))
    assert pool.cli("wait", job.cluster, check=False).returncode == 1
    assert "lunch" in pool.cli("q").stdout
    assert pool.json("why", job.cluster)["reasons"][0]["code"] == "held"
    pool.write("go", "")
    pool.cli("release", job.cluster)
    pool.cli("wait", job.cluster)
    assert pool.ad(job)["NumJobStarts"] == 2 and "HoldReason" not in pool.ad(job)


def test_wait_times_out_with_124(pool):
    job = pool.shell("sleep 600")
    assert pool.cli("wait", job.cluster, "--timeout", 0.1, check=False).returncode == 124


def test_slots_are_cut_by_cpus_and_memory(pool):
    wide = pool.shell("sleep 600", count=3, request_cpus=2)
    large = pool.shell("sleep 600", count=2, request_memory=1500)
    until(lambda: pool.client.progress([wide, large]).running == 4)
    until(lambda: "being matched" not in pool.cli("q").stdout)
    assert pool.client.progress(large)[2:4] == (1, 1)
    assert pool.json("why", f"{large.cluster}.1")["reasons"][0]["code"] == "resources"


def test_priority_then_submit_order(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1)
    blocker = site.shell("sleep 600")
    site.until_started(blocker)
    order = [("a", 0), ("b", 5), ("c", 0), ("d", 5)]
    jobs = [site.shell(f"echo {name} >> order", priority=priority) for name, priority in order]
    blocker.remove()
    assert site.client.wait(jobs, 30).ok
    assert site.read("order").split() == ["b", "d", "a", "c"]


def test_a_job_that_can_never_fit_is_accepted_with_a_warning_and_edit_cures_it(pool):
    pool.write("big.sub", "executable = /bin/true\nrequest_memory = 900GB\nqueue\n")
    done = pool.cli("submit", "big.sub", "--terse")
    assert "no machine in the pool can ever run" in done.stderr and "memory" in done.stderr.lower()
    job = done.stdout.split()[0]
    pool.cli("edit", job, "request_memory=1GB")
    pool.cli("wait", job, "--timeout", 30)
    assert pool.ad(job)["RequestMemory"] == 1024


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("executable = nowhere\nqueue\n", ["bad.sub:1", "nowhere"]),
        ("executable = /bin/true\nqueue\nrequirements = (1 +\nqueue\n", ["bad.sub:3"]),
        ("executable = /bin/true\nuniverse = grid\nqueue\n", ["grid"]),
    ],
)
def test_a_failed_submit_names_the_cause_and_queues_nothing(pool, text, expected):
    pool.write("bad.sub", text)
    done = pool.cli("submit", "bad.sub", check=False)
    assert done.returncode == 1 and all(part in done.stderr for part in expected)
    assert pool.json("q") == []


@pytest.mark.parametrize("command", ["wait", "rm", "why", "logs", "hold"])
def test_an_unknown_job_is_an_error(pool, command):
    done = pool.cli(command, "999999.0", check=False)
    assert done.returncode == 1 and "no job 999999.0" in done.stderr


def test_run_acts_like_the_command_itself(pool):
    script = 'pwd; echo "$FLAVOUR"; cat; echo bad >&2; exit 5'
    env = pool.env | {"FLAVOUR": 'it\'s "odd" $(x)\nand long'}
    done = pool.cli(
        "run", "--input", "-", "--", "sh", "-c", script, check=False, env=env, input="in"
    )
    assert done.stdout == f"{pool.folder}\n{env['FLAVOUR']}\nin"
    assert (done.stderr, done.returncode) == ("bad\n", 5)
    assert pool.cli("run", "sh", "-c", "kill -9 $$", check=False).returncode == 137


def test_run_passes_text_that_looks_like_a_macro_as_it_is(pool):
    assert pool.cli("run", "echo", "$$(Name)", "$(Cluster)").stdout == "$$(Name) $(Cluster)\n"


def test_run_streams_and_ctrl_c_removes_the_job(pool):
    command = [MINIPOOL, "run", "--", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=pool.env, cwd=pool.folder) as run:
        job_pid = int(run.stdout.readline())
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
    assert not is_alive(job_pid) and pool.json("q") == []


def test_logs_follow_ends_with_the_job(pool):
    job = pool.shell("echo one; until [ -e go ]; do sleep 0.02; done; echo two", output="out")
    command = [MINIPOOL, "logs", "-f", str(job.cluster)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=pool.env, text=True) as logs:
        assert logs.stdout.readline() == "one\n"
        pool.write("go", "")
        assert logs.stdout.read() == "two\n"
    assert logs.returncode == 0


def test_listings_take_ids_constraints_and_limits(pool):
    jobs = pool.submit("executable = /bin/true\n+Size = $(Process) * 10\nhold = true\nqueue 5\n")
    assert [ad["ProcId"] for ad in pool.json("q", "--constraint", "size >= 30")] == [3, 4]
    assert pool.json("q", f"{jobs.cluster}.1")[0]["Size"] == {"expr": "1 * 10"}
    jobs.release()
    assert jobs.wait(30).succeeded == 5
    assert len(pool.json("history", jobs.cluster, "--limit", 2)) == 2
    assert [
        ad["ProcId"] for ad in pool.json("history", jobs.cluster, "--constraint", "Size == 20")
    ] == [2]


def test_a_job_name_cannot_drive_the_terminal(pool):
    pool.shell("true", hold=True, batch_name="\x1b[2Jboo")
    assert "\x1b" not in pool.cli("q").stdout


def test_match_time_macros_come_from_the_slot(pool):
    job = pool.submit(
        executable="/bin/echo",
        arguments="$$(Machine) $$([1 + Cpus])",
        output="$$(Machine).out",
        requirements='Machine == "node3"',
    )
    assert job.wait(30).ok
    assert pool.read("node3.out") == pool.client.output(job).decode() == "node3 2\n"
    missing = pool.submit(executable="/bin/echo", arguments="$$(NoSuchThing)")
    assert missing.wait(30).held == 1 and "NoSuchThing" in pool.ad(missing)["HoldReason"]


def test_a_local_universe_job_takes_no_slot(pool):
    pool.shell("sleep 600", count=8)
    assert pool.shell("true", universe="local").wait(30).ok
