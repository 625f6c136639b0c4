"""Asking for a checkpoint changes nothing else about a job."""

import subprocess

import pytest

from tests.harness import needs_cc, until

WAYS = {
    "exit code": {"checkpoint_exit_code": 85},
    "listed": {"checkpoint_exit_code": 85, "transfer_checkpoint_files": "state"},
    "eviction": {"when_to_transfer_output": "ON_EXIT_OR_EVICT"},
}
COUNTS_UP = """
    #!/bin/sh
    trap 'exit 85' TERM
    cat unlisted state 2>/dev/null
    echo "in $PWD" >> state
    [ -e go ] && exit
    touch up
    while :; do sleep 0.02; done
"""


def stopped_at_a_checkpoint(site, **commands):
    site.write("unlisted", "input\n")
    site.write("job.sh", COUNTS_UP, executable=True)
    job = site.submit(executable="job.sh", output="out", **commands)
    until((site.folder / "up").exists)
    site.cli("edit", job.cluster, "DeferralTime", 2**40)
    site.client.vacate(job)
    until(lambda: site.ad(job)["JobStatus"] == 1)
    assert site.ad(job)["NumCkpts"] == 1 and site.ad(job)["LastCheckpointPlatform"]
    site.write("go", "")
    return job


def resume(site, job):
    site.client.hold(job)
    site.cli("edit", job.cluster, "DeferralTime", 0)
    site.client.release(job)


@pytest.mark.parametrize("way", WAYS)
def test_it_runs_in_place_and_its_output_goes_on(pool, way):
    job = stopped_at_a_checkpoint(pool, **WAYS[way])
    resume(pool, job)
    assert job.wait(60).ok and pool.read("out") == f"input\ninput\nin {pool.folder}\n"


def test_listed_files_are_put_back(pool):
    job = stopped_at_a_checkpoint(pool, **WAYS["listed"])
    pool.write("state", "torn")
    resume(pool, job)
    assert job.wait(60).ok and pool.read("state") == f"in {pool.folder}\n" * 2


def test_a_discard_sets_the_listed_files_aside(pool):
    job = stopped_at_a_checkpoint(pool, **WAYS["listed"])
    pool.cli("checkpoint", "--discard", job.cluster)
    resume(pool, job)
    assert job.wait(60).ok and pool.read("out") == "input\n"
    assert pool.read("state.discarded") == f"in {pool.folder}\n"


def test_a_checkpoint_that_is_in_the_folder_waits_for_a_node_that_has_the_folder(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 1, node_configs={2: "FILESYSTEM_DOMAIN = far"})
    job = stopped_at_a_checkpoint(site, rank='Machine == "node1"', **WAYS["exit code"])
    site.client.drain("node1")
    resume(site, job)
    assert site.shell("true").wait(60).ok and site.ad(job)["NumJobStarts"] == 1
    site.cli("undrain", "node1")
    assert job.wait(60).ok and site.read("state") == f"in {site.folder}\n" * 2


@pytest.mark.parametrize("way", ["listed", "exit code"])
def test_jobs_that_have_the_same_checkpoint_file_get_a_folder_each(pool, way):
    script = "[ -e state ] && exec cat state; echo $MINIPOOL_JOB > state; exit 85"
    pool.write("state", "an earlier sweep's")
    jobs = pool.shell(script, 3, output="out.$(Process)", **WAYS[way])
    assert jobs.wait(60).ok
    for proc in range(3):
        assert pool.read(f"out.{proc}") == f"{jobs.cluster}.{proc}\n"


@pytest.mark.parametrize(
    "commands",
    [
        {"shell": "sh ./job.sh $(Process)"},
        {"executable": "job.sh", "should_transfer_files": "NO"},
        {"executable": "job.sh", "transfer_checkpoint_files": "state.$(Process)"},
    ],
)
def test_a_sweep_that_needs_its_folder_or_names_its_state_stays_in_place(pool, commands):
    pool.write("job.sh", "#!/bin/sh\npwd\n", executable=True)
    jobs = pool.submit(count=2, output="out.$(Process)", **WAYS["exit code"], **commands)
    assert jobs.wait(60).ok and pool.read("out.0") == pool.read("out.1") == f"{pool.folder}\n"


@needs_cc
@pytest.mark.parametrize(
    "commands", [WAYS["exit code"], {"transfer_input_files": "lib.c"}], ids=["in place", "sandbox"]
)
def test_a_program_stays_with_its_libraries(pool, commands):
    pool.write("lib.c", "int answer(void) { return 42; }")
    pool.write("main.c", "int answer(void); int main(void) { return answer(); }")
    build = """mkdir lib build; cc -shared -fPIC -o lib/libanswer.so lib.c
        cc -o build/main main.c -Llib -lanswer -Wl,-rpath,'$ORIGIN/../lib'"""
    subprocess.run(["sh", "-ec", build], cwd=pool.folder, check=True)
    assert pool.finish(pool.submit(executable="build/main", **commands))["ExitCode"] == 42


def test_an_installed_script_finds_its_own_folder_from_a_sandbox(pool):
    pool.write("tool/bin/run", '#!/bin/sh\ncat "$(dirname "$0")/../share" data > both\n', True)
    pool.write("tool/share", "shared\n")
    pool.write("work/data", "data\n")
    job = pool.submit(executable="tool/bin/run", initialdir="work", transfer_input_files="data")
    assert job.wait(60).ok and pool.read("work/both") == "shared\ndata\n"


def test_a_script_of_the_job_is_still_copied_beside_its_inputs(pool):
    pool.write("bin/run", '#!/bin/sh\ncat "$(dirname "$0")/data" > copy\n', True)
    pool.write("data", "data\n")
    assert pool.submit(executable="bin/run", transfer_input_files="data").wait(60).ok
    assert pool.read("copy") == "data\n"
