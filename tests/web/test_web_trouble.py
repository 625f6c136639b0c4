"""Finding what went wrong on the dashboard: with a job, or with a daemon."""

import re
import sys

import psutil
import pytest

from minipool.web import pages
from tests.harness import until
from tests.web.dashboard import HOSTILE, serving
from tests.web.test_web_pages import STUCK, scrape

RAISES = """
import sys
from mpi4py import MPI
print("\\033[32mgreen\\033(B\\033[m", MPI.COMM_WORLD.rank, flush=True)
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank == 2:
    raise ValueError("\\033[31mbad mesh\\033[0m")
MPI.COMM_WORLD.Barrier()
"""


def section(reply, name):
    return re.search(rf'<section id="{name}".*?</section>', reply.body, re.DOTALL)[0]


def test_one_failure_in_a_sweep_is_counted_listed_and_found_by_name(pool, web):
    jobs = pool.submit(
        count=100,
        executable="/usr/bin/test",
        transfer_executable=False,
        arguments="$(Process) != 7",
        batch_name="Melting sweep",
    )
    assert jobs.wait().failed == 1
    failed, path = [jobs.ids[7]], f"/jobs/{jobs.cluster}"
    assert f'href="{path}?stage=failed">1 failed' in web.get(path).body
    assert web.all_ids(f"{path}?stage=failed") == failed
    assert web.get("/history?stage=failed").ids[:1] == failed
    owner = pool.ad(jobs)["Owner"]
    assert web.all_ids(f"/history?stage=failed&q=melting+{owner}") == failed
    assert sorted(web.all_ids("/search?q=melting")) == sorted(jobs.ids)
    overview = web.get("/")
    assert re.search(r'href="/history\?stage=failed"><h2>Failed</h2><b>[1-9]', overview.body)
    assert f"{failed[0]} failed" in overview.text  # the timeline's mark
    last = web.get(web.get(path).next)
    assert (len(last.ids), last.next) == (50, None)


def test_failed_jobs_are_listed_while_their_cluster_is_in_the_queue(pool, web):
    jobs = pool.shell("exit 1", 60, leave_in_queue="ProcId < 55")
    assert jobs.wait().failed == 60
    assert sorted(web.all_ids(f"/jobs/{jobs.cluster}?stage=failed")) == sorted(jobs.ids)
    assert web.get("/queue?stage=failed").ids == [str(jobs.cluster)]


def test_a_search_takes_an_id_or_any_text(pool, web):
    jobs = pool.shell("true", 2, batch_name=f'a" || b {HOSTILE} 999999', **STUCK)
    pool.shell("true", **STUCK)
    for text in "a%22+||", "%3Cimg+src", "999999":
        reply = web.get(f"/search?q={text}")
        assert reply.ids[0] == str(jobs.cluster) and "<img src=x" not in reply.body
    assert web.get(f"/search?q=+{jobs.ids[1]}", 303).headers["location"] == f"/jobs/{jobs.ids[1]}"
    assert "at most 200" in web.get(f"/search?q={'x' * 201}", 404).text


def test_a_search_that_runs_out_of_time_goes_on_from_there(pool, monkeypatch):
    jobs = pool.shell("false")
    jobs.wait()
    monkeypatch.setattr(pages, "SEARCH_SECONDS", -1)
    asked = {"id": str(jobs.cluster), "stage": "failed"}
    first = pages.cluster(pool.client, asked)
    second = pages.cluster(pool.client, asked | {"after": first["next"]})
    assert first["is_unfinished"] and (len(second["jobs"]), second["next"]) == (1, None)


@pytest.mark.parametrize(
    ("nodes", "each", "tab"), [(4, 1, "rank 2"), (2, 2, "ranks 2-3")], ids=["one", "two"]
)
def test_errors_open_on_the_rank_that_failed(pool, web, nodes, each, tab):
    jobs = pool.submit(
        universe="mpi",
        executable=sys.executable,
        arguments=[str(pool.write("raises.py", RAISES))],
        transfer_executable=False,
        machine_count=nodes,
        mpi_ranks_per_slot=each,
        request_cpus=2,
        output="out",
        error="err.$(Node)",
    )
    machine = re.match(r"rank 2 on (\w+)", pool.finish(jobs)["ExitReason"])[1]
    page = web.get(f"/jobs/{jobs.cluster}.0")
    assert f'aria-current="true">{tab} on {machine}<' in section(page, "stderr")
    assert "ValueError: bad mesh" in section(page, "stderr")
    assert "green" in section(page, "stdout") and "\x1b" not in page.body
    assert "bad mesh" not in section(web.get(f"/jobs/{jobs.cluster}.0?node=0"), "stderr")


def test_a_gang_of_two_queue_statements_is_one_job_everywhere(pool, web):
    jobs = pool.submit(
        """
        universe = parallel
        executable = /bin/sleep
        transfer_executable = false
        arguments = 100
        machine_count = 1
        queue
        machine_count = 2
        request_cpus = 2
        request_memory = 512
        queue
        """
    )
    first = [f"{jobs.cluster}.0"]
    until(lambda: len(pool.client.usage(jobs)["running"]) == 3)
    assert pool.cli("q").stdout.endswith("1 job: 1 running\n")
    assert web.get(f"/jobs/{jobs.cluster}").ids == first and "running 1" in web.get("/queue").text
    for job in jobs.ids:
        text = web.get(f"/jobs/{job}").text
        assert "Asks for 1 node of 1 CPU 2 nodes of 2 CPUs, 512 MB" in text
        assert re.search(r"rank 2 on node\d CPUs [\d.]+ of 2", text)
    jobs.remove()
    jobs.wait()
    assert re.findall(r"^\d+\.\d+", pool.cli("history", jobs.cluster).stdout, re.M) == first
    assert web.get(f"/jobs/{jobs.cluster}").ids == first


def test_a_long_command_line_is_shown_whole(pool, web):
    jobs = pool.shell(f"true {'word ' * 500}LAST", **STUCK)
    for path in f"/jobs/{jobs.cluster}", f"/jobs/{jobs.cluster}.0":
        assert "word LAST" in web.get(path).text.partition("The job's ad")[0]


def test_an_unknown_address_has_the_navigation(web):
    for path in "/nothing", "/static/nothing", "/jobs/1/2":
        assert 'href="/queue"' in web.get(path, 404).body


def test_a_daemon_that_is_stopped_alone_is_named(start_pool):
    site = start_pool("--nodes", 1)
    jobs = site.shell("true", batch_name="still listed", **STUCK)
    daemons = [psutil.Process(site.pid(name)) for name in ("negotiator", "collector")]
    with serving(site, "--port", 0) as web:
        try:
            for daemon in daemons:
                daemon.suspend()
            text = until(lambda: "still listed" in (text := web.get("/", None).text) and text, 60)
            assert "The negotiator does not answer" in text
            assert "The collector does not answer" in text
            until(lambda: "The negotiator" in web.get(f"/jobs/{jobs.cluster}.0", None).text)
            assert "The collector does not answer" in web.get("/machines", 503).text
            metrics = scrape(web)
            assert (metrics["minipool_up",], metrics["minipool_daemon_up", "negotiator"]) == (1, 0)
        finally:
            for daemon in daemons:
                daemon.resume()
        until(lambda: "does not answer" not in web.get("/", None).text)
