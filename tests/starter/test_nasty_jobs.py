"""Ill-behaved jobs on a real pool."""

import sys

import pytest

from minipool.protocol.codes import Status
from tests.harness import is_alive, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and a subreaper")


def wait_for_pids(pool, count):
    until(lambda: pool.read("pids").count("\n") >= count)
    return list(map(int, pool.read("pids").split()))


def remove(pool, job):
    pool.client.remove(job)
    pool.client.wait(job, timeout=30)
    assert pool.ad(job)["JobStatus"] == Status.REMOVED


def test_a_job_that_ignores_sigterm_is_killed(pool):
    job = pool.shell("trap '' TERM; sleep 60 & echo $! $$; wait", output="pids")
    pids = wait_for_pids(pool, 1)
    remove(pool, job)
    until(lambda: not any(map(is_alive, pids)))


def test_a_daemon_dies_with_its_job(pool):
    job = pool.shell("(env -i setsid sleep 60 & echo $!)", output="pids")
    pool.client.wait(job, timeout=30)
    assert pool.ad(job)["ExitCode"] == 0 and not is_alive(*wait_for_pids(pool, 1))


def test_a_job_that_is_still_forking_leaves_nothing(pool):
    script = "for i in $(seq 600); do (setsid sleep 60 & echo $!); done; sleep 60"
    job = pool.shell(script, output="pids")
    wait_for_pids(pool, 150)
    remove(pool, job)
    until(lambda: not any(map(is_alive, wait_for_pids(pool, 150))))


@pytest.mark.parametrize("gang", [{}, {"universe": "mpi", "machine_count": 2}])
def test_a_flood_of_output_arrives_whole_while_other_jobs_run(pool, gang):
    burst = "head -c 20000000 /dev/zero"
    script = f"{burst}; {burst} >&2; while [ ! -e go ]; do sleep 0.02; done"
    flood = pool.shell(script, output="out", error="err", **gang)
    pool.until_started(flood)
    pool.client.wait(pool.shell("touch go"), timeout=30)
    pool.client.wait(flood, timeout=30)
    sizes = {(pool.folder / name).stat().st_size for name in ("out", "err")}
    assert sizes == {20_000_000 * gang.get("machine_count", 1)}
