"""Retries, exit and periodic policies, limits and resources, acting on a real pool."""

import re
import sys
import time

from tests.harness import until

COUNT_RUNS = "echo >> runs; n=$(wc -l < runs);"
HOG = "import time; block = bytearray(b'x') * (400 << 20); time.sleep({})"


def python_job(pool, code, **commands):
    return pool.submit(executable=sys.executable, arguments=["-c", code], **commands)


def test_max_retries_stops_at_success_or_at_the_limit(pool):
    assert pool.shell(f"{COUNT_RUNS} [ $n = 3 ]", max_retries=5).wait(30).ok
    assert pool.read("runs") == "\n" * 3
    failing = pool.shell("exit 2", max_retries=2)
    assert failing.wait(30).failed == 1
    assert (pool.ad(failing)["NumJobStarts"], pool.ad(failing)["ExitCode"]) == (3, 2)


def test_retry_until_gives_up_on_its_code(pool):
    job = pool.shell(f"{COUNT_RUNS} exit $n", max_retries=9, retry_until=2)
    assert job.wait(30).failed == 1 and pool.ad(job)["ExitCode"] == 2


def test_on_exit_hold_then_periodic_release(pool):
    job = pool.shell(
        f"{COUNT_RUNS} [ $n = 2 ]",
        on_exit_hold="ExitCode != 0",
        on_exit_hold_reason='"first try"',
        on_exit_hold_subcode=42,
        periodic_release="HoldReasonSubCode == 42",
    )
    pool.until_status(job, 4)
    ad = pool.ad(job)
    assert (ad["ExitCode"], ad["LastHoldReason"], ad["LastHoldReasonCode"]) == (0, "first try", 3)


def test_periodic_rules_reach_running_and_idle_jobs_and_name_their_values(pool):
    running = pool.shell("sleep 600", periodic_hold="RemoteWallClockTime > 0.2")
    idle = pool.shell("true", count=3, requirements="false", periodic_remove="ProcId > 0")
    assert running.wait(30).held == 1
    assert "RemoteWallClockTime > 0.2" in pool.ad(running)["HoldReason"]
    assert "RemoteWallClockTime = " in pool.ad(running)["HoldReason"]
    until(lambda: pool.client.progress(idle).removed == 2)
    assert [ad["ProcId"] for ad in pool.client.query(idle)] == [0]


def test_system_periodic_hold_names_its_file_and_line(start_pool):
    config = "PERIODIC_EXPR_INTERVAL = 0.1\nSYSTEM_PERIODIC_HOLD = Risky =?= true\n"
    site = start_pool(config=config)
    job = site.shell("sleep 600", **{"+Risky": "true"})
    assert job.wait(30).held == 1
    assert site.ad(job)["HoldReasonCode"] == 26 and "pool.conf:2" in site.ad(job)["HoldReason"]


def test_allowed_execute_duration(pool):
    job = pool.shell("sleep 600", allowed_execute_duration=1)
    assert job.wait(30).held == 1 and pool.ad(job)["HoldReasonCode"] == 47


def test_leave_in_queue_keeps_a_finished_job_until_it_is_removed(pool):
    job = pool.shell("true", leave_in_queue="JobStatus == 4")
    assert job.wait(30).ok
    assert [ad["JobStatus"] for ad in pool.client.query(job)] == [4]
    pool.cli("rm", job.cluster)
    assert [ad["JobStatus"] for ad in pool.client.history(job)] == [4]


def test_max_idle_lets_jobs_in_a_few_at_a_time(pool):
    jobs = pool.shell("until [ -e go ]; do sleep 0.02; done", count=30, max_idle=3)
    until(lambda: pool.client.progress(jobs).running == 8)
    assert len(pool.client.query(jobs, "JobStatus == 1")) == 3
    pool.write("go", "")
    assert jobs.wait(60).succeeded == 30


def test_deferral_time(pool):
    start = int(time.time()) + 2
    job = pool.shell("true", deferral_time=start)
    assert job.wait(30).ok and pool.ad(job)["JobStartDate"] >= start


def test_a_job_far_over_its_memory_is_held_with_both_figures(pool):
    job = python_job(pool, HOG.format(600), request_memory=100)
    assert job.wait(60).held == 1
    ad = pool.ad(job)
    assert ad["HoldReasonCode"] == 34 and ad["MemoryUsage"] > 150
    assert re.search(r"used [1-4]\d\d MB .* the 100 MB", ad["HoldReason"])


def test_a_job_that_asked_for_no_memory_is_not_held(pool):
    job = python_job(pool, HOG.format(600))
    until(lambda: pool.ad(job).get("MemoryUsage", 0) >= 400)
    assert pool.ad(job)["JobStatus"] == 2


def test_retry_request_memory(pool):
    job = python_job(pool, HOG.format(600), request_memory=100, retry_request_memory="600")
    pool.until_started(job, starts=2)
    assert pool.ad(job)["RequestMemory"] == 600


def test_gpus_are_distinct_and_threads_follow_cpus(start_pool):
    site = start_pool("--cpus", 8, config="MACHINE_RESOURCE_GPUs = CUDA0, CUDA1, CUDA2\n")
    script = "echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $MKL_NUM_THREADS >> seen; sleep 600"
    site.shell(script, request_gpus=2, request_cpus=3)
    site.shell(script, request_gpus=1, count=2)
    until(lambda: len(site.read("seen").splitlines()) == 2)
    seen = [line.split() for line in site.read("seen").splitlines()]
    assert sorted(",".join(devices for devices, _, _ in seen).split(",")) == ["0", "1", "2"]
    assert sorted(threads for _, *threads in seen) == [["1", "1"], ["3", "3"]]
