"""What the dashboard says about a real pool."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import until

STUCK = {"requirements": "Memory > 1e9"}


def scrape(web):
    families = text_string_to_metric_families(web.get("/metrics").body)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_a_waiting_job_has_its_reason_everywhere(pool, web):
    jobs = pool.shell("true", 2, batch_name="too big", **STUCK)

    def reason():
        text = pool.ad(jobs)["WaitReason"]
        return text != "being matched" and text

    text = until(reason)
    for path in "/", "/queue", f"/jobs/{jobs.cluster}":
        assert text in web.get(path).text and "too big" in web.get(path).text
    assert "Memory > 1" in web.get(f"/jobs?id={jobs.cluster}.1").text.partition("Events")[0]
    pool.client.hold(jobs.ids[1], "until Monday")
    assert "until Monday" in web.get("/queue").text


def test_pages_of_jobs_miss_and_repeat_nothing(pool, web):
    jobs = pool.shell("true", 120, **STUCK)
    path = f"/jobs/{jobs.cluster}"
    assert len(web.get(path).ids) == 50 and web.all_ids(path) == jobs.ids
    pool.client.hold(jobs.ids[1::2])
    assert web.all_ids(f"{path}?stage=held") == jobs.ids[1::2]
    assert web.all_ids(f"{path}?stage=idle") == jobs.ids[::2]
    jobs.remove()
    jobs.wait()
    assert sorted(web.all_ids(path)) == sorted(jobs.ids)
    assert web.get("/history").ids == web.get(path).ids


def test_pages_of_clusters_begin_with_the_newest_and_miss_nothing(pool, web):
    numbers = [str(pool.shell("true", hold=n > 2, **STUCK).cluster) for n in range(55)][::-1]
    assert len(web.get("/queue").ids) == 50 and web.all_ids("/queue") == numbers
    assert web.all_ids("/queue?stage=held") == numbers[:-3]
    assert web.all_ids("/queue?stage=idle") == numbers[-3:]


@pytest.mark.parametrize("size", [0, 1, 99, 100, 101, 1600, 1601, 123_457])
def test_a_tail_is_the_end_of_the_file(pool, size):
    jobs = pool.shell(f"seq 99999 | head -c {size}", output="out")
    assert jobs.wait().ok
    whole = pool.read("out").encode()
    assert pool.client.tail(jobs, "stdout", 100) == (whole[-100:], max(0, size - 100), 1)


def test_a_running_job_shows_the_end_of_its_sandboxed_output(pool, web):
    script = "echo FIRST$((1+1)); seq 300000; printf 'LAST\\377\\n'; sleep 100"
    jobs = pool.shell(script, output="out", should_transfer_files="YES")
    until(lambda: "300000 LAST\ufffd" in web.get(f"/jobs/{jobs.cluster}.0").text)
    text = web.get(f"/jobs/{jobs.cluster}.0").text
    assert "FIRST2" not in text and "earlier bytes" in text and "no error line" in text


def test_a_gang_is_drawn_on_each_machine_and_has_each_nodes_output(pool, web):
    gang = {"universe": "parallel", "machine_count": 2, "request_cpus": 2, "output": "o.$(Node)"}
    jobs = pool.shell(
        "echo from-$_CONDOR_PROCNO", **gang, **{"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    )
    assert jobs.wait().ok
    assert web.get("/").body.count(f'href="/jobs/{jobs.cluster}.0" class="succeeded"') == 2
    assert "from-1" in web.get(f"/jobs/{jobs.cluster}.0?node=1").text


@pytest.mark.parametrize("value", ["5", "1e30", '{1, "a"}'])
def test_a_jobs_own_attributes_cannot_break_a_page(pool, web, value):
    names = ("JobBatchName", "ExpectedStartDate", "MemoryUsage", "ExitCode")
    odd = {f"+{name}": value for name in names}
    running, idle = (
        pool.shell("sleep 100", **odd),
        pool.shell("true", 9, max_idle=1, **odd, **STUCK),
    )
    pool.until_started(running)
    for job in running.cluster, idle.cluster, running.ids[0], idle.ids[-1]:
        assert str(job) in web.get(f"/jobs/{job}").text
    assert len(web.get("/").ids) == 2


def test_metrics_and_users_count_what_the_pool_does(pool, web):
    before = scrape(web)
    pool.shell("exit 3").wait()
    pool.shell("true", 5, **STUCK)
    running = pool.shell("sleep 100", request_cpus=2, accounting_group_user="counted")
    pool.until_started(running)
    [name] = [ad["Name"] for ad in pool.client.priorities() if ad["Name"].startswith("counted")]
    until(lambda: scrape(web)["minipool_user_usage", name] == 2)
    until(lambda: scrape(web)["minipool_cpus", "Claimed"] == 2)
    now = scrape(web)
    assert (now["minipool_jobs", "idle"], now["minipool_jobs", "running"]) == (5, 1)
    assert (now["minipool_machines",], now["minipool_cpus", "Unclaimed"]) == (4, 6)
    for kind, count in ("submitted", 7), ("started", 2), ("failed", 1):
        key = ("minipool_job_events_total", kind)
        assert now[key] - before[key] == count
    assert "100%, 2 in use" in web.get("/users").text
    assert f"/jobs/{running.cluster}.0" in web.get("/machines").body


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/jobs/999999.0", "There is no job 999999.0"),
        ("/jobs/9999999999", "There is no job"),
        ("/jobs?id=abc", "not a job id"),
        ("/jobs", "not a job id"),
        ("/queue?after=-1", "where a number belongs"),
        ("/history?after=1.x", "where a number belongs"),
        ("/queue?stage=lost", "must be one of"),
    ],
)
def test_a_wrong_address_is_explained(web, path, message):
    assert message in web.get(path, 404).text
