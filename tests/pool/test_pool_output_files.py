"""A job's output, error and log: their mode, their folders, their umask, and whose they are."""

import os
import signal
import stat

import pytest

from minipool.client.output import OutputChangedError
from minipool.protocol.codes import Status
from minipool.system.files import using_umask
from tests.harness import until
from tests.web.dashboard import serving

SANDBOX = {"should_transfer_files": "YES"}
PLACES = {
    "in place": {},
    "sandbox": SANDBOX,
    "streamed": SANDBOX | {"stream_output": True, "stream_error": True},
    "gang": {"universe": "parallel", "machine_count": 1},
    "gang in sandboxes": SANDBOX | {"universe": "parallel", "machine_count": 1},
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
APPEND = {"output": "out", "output_mode": "append"}


def modes(folder):
    return {
        str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode)
        for path in folder.rglob("*")
    }


@everywhere
def test_append_keeps_what_was_there_and_every_attempt(pool, place):
    pool.write("out", "before\n")
    count = pool.folder / "count"
    script = f"echo >> {count}; n=$(wc -l < {count}); echo try $n; [ $n -ge 3 ] || sleep 100"
    job = pool.shell(f"{script}; [ $n = 4 ]", max_retries=1, **APPEND, **place)
    until(lambda: pool.client.output(job) == b"try 1\n")
    pool.client.vacate(job)
    until(lambda: pool.client.output(job) == b"try 1\ntry 2\n")
    pool.client.hold(job)
    pool.client.release(job)
    assert pool.finish(job)["ExitCode"] == 0
    assert pool.read("out") == "before\ntry 1\ntry 2\ntry 3\ntry 4\n"
    assert pool.client.output(job) == b"try 1\ntry 2\ntry 3\ntry 4\n"


def test_append_survives_the_loss_of_a_starter(start_pool):
    pool = start_pool("--nodes", 2)
    job = pool.shell("echo try; [ -e begun ] || { touch begun; sleep 100; }", **APPEND)
    until(lambda: (pool.folder / "begun").exists() and pool.ad(job)["NumJobStarts"])
    node = pool.ad(job)["RemoteHost"].partition("@")[2]
    os.kill(pool.pid(f"starter-{node}"), signal.SIGKILL)
    assert pool.finish(job)["NumJobStarts"] == 2
    assert pool.read("out") == "try\ntry\n"


def test_a_restore_never_cuts_a_file_that_is_appended_to(pool):
    marks = pool.folder
    script = f"""[ -e state ] || {{ touch state; echo saved; exit 85; }}
        [ -e {marks}/begun ] || {{ echo unsaved; touch {marks}/begun; sleep 100; }}"""
    job = pool.shell(script.replace("\n", ";"), checkpoint_exit_code=85, **APPEND, **SANDBOX)
    until((marks / "begun").exists)
    pool.finish(pool.shell("echo other", **APPEND))
    pool.client.vacate(job)
    pool.finish(job)
    assert pool.read("out") == "saved\nother\nunsaved\n"


def test_edit_takes_the_mode_and_a_bad_one_is_refused(pool):
    pool.write("out", "before\n")
    job = pool.shell("echo after", output="out", hold=True)
    refusal = pool.cli("edit", job.cluster, "output_mode=keep", check=False).stderr
    assert "output_mode" in refusal and "'keep' is not one of: truncate, append" in refusal
    pool.cli("edit", job.cluster, "output_mode=Append")
    pool.client.release(job)
    pool.finish(job)
    assert pool.read("out") == "before\nafter\n"


@everywhere
@pytest.mark.parametrize("umask", [0o077, 0o002], ids=oct)
def test_missing_folders_are_made_and_everything_has_the_submitters_umask(pool, place, umask):
    files = {"output": "o/$(Process)/out", "error": "e/err", "log": "l/log"}
    with using_umask(umask):
        pool.finish(pool.shell("umask; echo > made", **files, **place))
    assert int(pool.read("o/0/out"), 8) == umask
    assert modes(pool.folder) == {
        **dict.fromkeys(("o", "o/0", "e", "l"), 0o777 & ~umask),
        **dict.fromkeys(("o/0/out", "e/err", "l/log", "made"), 0o666 & ~umask),
    }


def test_ranks_function_calls_and_dags_have_the_umask(pool):
    pool.write("node.sub", "shell = echo > by_node\noutput = logs/out\nqueue\n")
    pool.write("a.dag", "JOB a node.sub\nSCRIPT POST a /bin/touch by_script\n")
    before = modes(pool.folder)
    with using_umask(0o027):
        pool.cli("dag", "a.dag", "--wait")
        pool.finish(pool.shell("umask", universe="mpi", machine_count=2, output="$(Node)/out"))
    made = {name: mode for name, mode in modes(pool.folder).items() if name not in before}
    assert {"by_node", "by_script", "logs/out", "a.dag.dagman.log", "1/out"} <= made.keys()
    assert set(made.values()) == {0o640, 0o750}
    assert pool.read("0/out") == pool.read("1/out") == "0027\n"
    with using_umask(0o007), pool.client.executor() as executor:
        assert executor.submit(os.umask, 0).result() == 0o007


def test_a_folder_is_made_when_it_is_needed_and_not_before(pool):
    pool.write("job.sub", "shell = echo hi\noutput = o/out\nlog = l/log\nhold = true\nqueue\n")
    pool.cli("submit", "job.sub", "--dry-run")
    pool.cli("submit", "job.sub", "input=absent", check=False)
    assert os.listdir(pool.folder) == ["job.sub"]
    job = pool.cli("submit", "job.sub", "--terse").stdout.split(".")[0]
    until(lambda: pool.read("l/log"))
    (pool.folder / "l/log").unlink()
    (pool.folder / "l").rmdir()
    pool.cli("edit", job, "error=e/err")
    pool.client.release(job)
    pool.finish(job)
    assert pool.read("o/out") == "hi\n" and (pool.folder / "e/err").exists()
    assert "Job terminated" in pool.read("l/log")


def test_a_deleted_initialdir_is_not_made_again(pool):
    (pool.folder / "run").mkdir()
    job = pool.shell("true", initialdir="run", log="l/log", output="o/out", hold=True)
    until(lambda: pool.read("run/l/log"))
    (pool.folder / "run").rename(pool.folder / "moved")
    pool.client.release(job)
    assert pool.finish(job)["HoldReasonCode"] == 14
    assert not (pool.folder / "run").exists()


@everywhere
def test_a_later_runs_output_is_not_shown_as_an_ended_jobs(pool, place):
    first = pool.shell("echo first; echo own >&2", output="out", error="err", **place)
    pool.finish(first)
    assert pool.cli("logs", first.cluster).stdout == "first\n"
    second = pool.shell("echo later", output="out", **place)
    pool.finish(second)
    for options in ((), ("-f",), ("--json",)):
        shown = pool.cli("logs", first.cluster, *options, check=False)
        assert (shown.returncode, shown.stdout) == (1, "")
        assert f"{pool.folder}/out has changed since job {first.cluster}.0" in shown.stderr
    with pytest.raises(OutputChangedError):
        pool.client.tail(first, "stdout", 100)
    assert pool.client.output(first, "stderr") == b"own\n"
    assert pool.client.output(second) == b"later\n"


def test_nor_as_a_held_jobs(pool):
    job = pool.shell("echo first; exit 1", output="out", on_exit_hold="true")
    assert pool.finish(job)["JobStatus"] == Status.HELD
    assert pool.client.output(job) == b"first\n"
    pool.cli("run", "--", "sh", "-c", "echo later > out")
    pool.client.remove(job)
    with pytest.raises(OutputChangedError):
        pool.client.output(job)


def test_each_job_that_appended_is_shown_its_own_part_until_the_file_is_rewritten(pool):
    jobs = []
    for word in ("one", "two", "three"):
        jobs.append(pool.shell(f"echo {word}", **APPEND))
        pool.finish(jobs[-1])
    assert [pool.client.output(job) for job in jobs] == [b"one\n", b"two\n", b"three\n"]
    assert pool.client.tail(jobs[1], "stdout", 2)[:2] == (b"o\n", 2)
    pool.write("out", "something else, and longer\n")
    with pytest.raises(OutputChangedError):
        pool.client.output(jobs[1])


def test_a_cluster_that_appends_to_one_file_is_shown_it_once(pool):
    job = pool.shell("echo ${MINIPOOL_JOB#*.}", count=3, **APPEND, **SANDBOX)
    pool.finish(job)
    assert sorted(pool.cli("logs", job.cluster).stdout.split()) == ["0", "1", "2"]


def test_the_dashboard_says_that_a_file_has_changed(pool):
    job = pool.shell("echo first", output="out")
    pool.finish(job)
    pool.cli("run", "--", "sh", "-c", "echo rewritten > out")
    with serving(pool, "--port", 0) as web:
        page = web.get(f"/jobs/{job.cluster}.0").text
    assert f"{pool.folder}/out has changed" in page and "rewritten" not in page
