"""Detached commands, sweeps, their failures and reruns, through the installed command."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.test_cluster_joining import head, head_home, other, refusal  # noqa: F401
from tests.cluster.test_run_on_a_joined_node import user  # noqa: F401
from tests.harness import MINIPOOL, until

FLAKY = """
import os, sys
n = int(sys.argv[1])
if not os.path.exists("mended"):
    n == 4 and os.kill(os.getpid(), 11)
    n % 2 and sys.exit(f"no data for case {n}")
print("case", n)
"""


def detach(site, *arguments, **options):
    return site.cli("run", "--detach", *arguments, **options).stdout.split()[0]


def test_failures_are_shown_together_listed_and_run_again(pool):
    pool.write("flaky.py", FLAKY)
    first = detach(pool, "--array", "0-5", "--name", "$(x)", "--", sys.executable, "flaky.py", "{}")
    said = pool.cli("wait", first, check=False).stderr
    assert f"Job {first}.1 and 2 others failed: It exited with code 1\n" in said
    assert "flaky.py 5\n" in said and "no data for case 1" in said and "case 3" not in said
    assert f"Job {first}.4 failed: It was killed by signal 11" in said and "[$(x)]" in said
    failed = pool.json("history", first, "--failed")
    assert sorted(ad["ProcId"] for ad in failed) == [1, 3, 4, 5]
    statuses = [line.split()[5] for line in pool.cli("history", first).stdout.splitlines()[1:]]
    assert sorted(statuses) == ["completed"] * 2 + ["failed"] * 4

    pool.write("mended", "")
    done = pool.cli("rerun", first, "--failed", "request_memory=200", "--terse", "--wait")
    second = done.stdout.partition(".")[0]
    assert pool.cli("logs", second).stdout == "case 1\ncase 3\ncase 4\ncase 5\n"
    assert pool.ad(second)["RequestMemory"] == 200
    assert pool.cli("logs", f"{first}.1").stderr == "no data for case 1\n"
    assert "Nothing was queued" in pool.cli("rerun", second, "--failed").stderr


def test_failures_that_differ_by_an_item_inside_a_script_are_shown_together(pool):
    sweep = ["--each", "-", "--", "sh", "-c", "echo no {} >&2; false"]
    said = pool.cli("run", *sweep, input="soil\nwet sand\n", check=False).stderr
    assert "and 1 other failed" in said and "wet sand" in said


def test_a_rerun_has_the_first_runs_files_and_edits_but_not_its_results(pool):
    jobs = pool.submit(
        "shell = echo $(n) $A; exit 3\noutput = $(n).out\nhold = true\nqueue n in a b"
    )
    assert "had not ended" in pool.cli("rerun", jobs.cluster, check=False).stderr
    pool.cli("edit", f"{jobs.cluster}.1", "environment=A=edited")
    jobs.release()
    jobs.wait(60)
    (pool.folder / "b.out").unlink()
    again = pool.client.rerun(f"{jobs.cluster}.1", attributes={"JobSuccessExitCode": 3})
    assert again.wait(60).ok and pool.read("b.out") == "b edited\n"
    assert pool.ad(again)["NumJobStarts"] == 1 and "ReleaseReason" not in pool.ad(again)
    assert "macro" in pool.cli("rerun", jobs.cluster, "n=c", check=False).stderr


def test_a_gang_that_streamed_its_output_is_rerun_into_files(pool):
    pool.cli("run", "-n", 2, "--", "sh", "-c", "echo rank $PMI_RANK", stdin=subprocess.DEVNULL)
    again = pool.client.rerun(pool.client.history(limit=1)[0]["ClusterId"])
    assert again.wait(60).ok
    assert sorted(pool.client.output(again).splitlines()) == [b"rank 0", b"rank 1"]


def test_a_sweep_that_is_not_detached_prints_in_order_and_fails_with_a_job(pool):
    items = "\ufeffa b\r\n\r\n$(Process)\r\nbad\r\n"
    script = "echo {}; test {} != bad"
    done = pool.cli("run", "--each", "-", "--", "sh", "-c", script, input=items, check=False)
    assert (done.stdout, done.returncode) == ("a b\n$(Process)\nbad\n", 1)
    gangs = pool.cli("run", "-n", 2, "--array", "1-2", "--", "echo", "{}")
    assert gangs.stdout == "1\n1\n2\n2\n"


def test_ctrl_c_removes_a_sweep(pool):
    command = [MINIPOOL, "run", "--array", "1-20", "--", "sh", "-c", "echo {}; exec sleep 600"]
    with subprocess.Popen(command, cwd=pool.folder, env=pool.env, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"1\n"
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    until(lambda: not pool.client.totals())


def test_an_earlier_pools_output_is_not_replaced(pool):
    number = int(detach(pool, "--", "true")) + 1
    pool.write(f"minipool-output/{number}/0.out", "earlier")
    pool.write("data", "new")
    pool.cli("wait", detach(pool, "--input", "data", "--", "cat"))
    assert pool.cli("logs", number).stdout == "new"
    assert pool.read(f"minipool-output/{number}/0.out") == "earlier"


def test_flags_set_commands_and_advice_names_them(pool):
    done = pool.cli("run", "--time", "1s", "--", "sleep", 600, check=False)
    assert done.returncode == 1 and "past its --time of 1 s" in done.stderr
    done = pool.cli("run", "--detach", "--memory", "3G", "--", "true")
    assert "--memory 2048" in done.stderr and "request_memory =" not in done.stderr
    assert "repeats" in refusal(
        pool, "run", "--memory", 1, "--set", "RequestMemory=2", "--", "true"
    )
    assert "such as 90s" in refusal(pool, "run", "--time", "2hours", "--", "true")
    assert "empty value" in pool.cli("run", "--after", "", "--", "true", check=False).stderr


def test_an_sbatch_script_is_recognised(pool):
    pool.write("job.sh", "#!/bin/sh\n#SBATCH --cpus-per-task=2\necho ran\n", executable=True)
    line = "minipool run --detach --cpus 2 -- /bin/sh "
    refused, ran = pool.cli("submit", "job.sh", check=False), pool.cli("run", "--", "./job.sh")
    assert refused.returncode == 1 and line in refused.stderr and line in ran.stderr
    assert f"{line}job.sh x\n" in pool.cli("run", "--", "sh", "-e", "job.sh", "x").stderr


def test_a_sweep_and_its_rerun_on_a_node_that_shares_no_files(user):  # noqa: F811
    user.write("a b", "one\n")
    items = f"a b\n{user.folder}/missing\n"
    first = detach(
        user, "--each", "-", "--", "sh", "-c", 'cat "$1" && cp "$1" "$1.2"', "sh", "{}", input=items
    )
    assert "No such file" in user.cli("wait", first, check=False).stderr
    user.write("missing", "two\n")
    second = user.cli("rerun", first, "--failed", "--terse", "--wait").stdout.partition(".")[0]
    assert [user.read(name) for name in ("a b.2", "missing.2")] == ["one\n", "two\n"]
    assert user.cli("logs", second).stdout == "two\n"


def test_a_later_job_on_such_a_node_has_what_the_first_made_or_is_refused(user):  # noqa: F811
    user.write("data", "old\n")
    first = detach(user, "--", "sh", "-c", "echo new > data; echo printed")
    user.write("gather.sh", f"cat data minipool-output/{first}/0.out")
    later = ["--after", first, "--", "sh", "gather.sh"]
    if not user.client.session.on_head:
        assert f"`minipool wait {first}`" in refusal(user, "run", *later)
        assert user.cli("run", "--set", "skip_filechecks=true", *later[:3], "true").stdout == ""
        user.cli("wait", first)
    assert user.cli("run", *later).stdout == "new\nprinted\n"
    assert user.cli("run", "--", "sh", "-c", "cat minipool-output/*/*.out").stdout == "printed\n"
    assert "minipool-output" not in user.cli("run", "--", "ls").stdout


def test_a_program_and_its_input_may_come_from_the_jobs_that_it_waits_for(pool):
    makers = [pool.shell(line, hold=True) for line in ("cp /bin/cat made", "echo text > data")]
    waits = [word for jobs in makers for word in ("--set", f"after={jobs.cluster}")]
    command = detach(pool, *waits, "--", "./made", "data")
    assert pool.ad(command)["AfterJobs"] == f"{makers[0].cluster} {makers[1].cluster}"
    text = f"executable = made\ninput = data\noutput = copy\nafter = {command}\nqueue"
    last = pool.submit(text)
    assert "must make it" in last.warnings[0]
    for jobs in makers:
        jobs.release()
    assert last.wait(60).ok and pool.read("copy") == pool.cli("logs", command).stdout == "text\n"


def test_one_job_with_an_output_file_still_gives_its_exit_code(pool):
    done = pool.cli("run", "--set", "output=o", "--", "sh", "-c", "exit 5", check=False)
    assert done.returncode == 5


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("submit ''", "-o default"),
        ("dag ''", "-o default"),
        ("run -- python ''", "-o default"),
        ("drain node", "node1 node2 node3 node4"),
        ("why ID.", "ID.0 ID.1"),
        ("rm ID", "ID"),
    ],
)
def test_bash_completes(pool, typed, offered):
    number = str(pool.shell("true", count=2, hold=True).cluster)
    script = f"""
        eval "$(_MINIPOOL_COMPLETE=bash_source {Path(MINIPOOL).name})"
        compopt() {{ echo "$@"; }}
        COMP_WORDS=(minipool {typed.replace("ID", number)}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _minipool_completion minipool; echo "${{COMPREPLY[@]}}"
    """
    assert pool.run("bash", "-c", script).strip() == offered.replace("ID", number)
