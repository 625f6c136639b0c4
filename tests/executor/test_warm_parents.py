"""Calls that are forked from a warm parent behave like any other job."""

import os
import signal
import subprocess
import sys

import cloudpickle
import psutil
import pytest

from minipool.executor.outcome import JobFailedError
from tests.harness import is_alive, until

cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")

PARENT = "minipool.executor.warm_parent"


def when_warm(executor, function):
    """Calls until a call is warm in every process, and returns what `function` gave there."""

    def call():
        return (PARENT in sys.orig_argv, function())

    def attempt():
        result = executor.submit(call).result()
        results = result if isinstance(result, list) else [result]
        return all(warm for warm, _ in results) and [value for _, value in results]

    return until(attempt)


def test_a_warm_call_is_a_job_of_its_own_and_leaves_nothing(pool):
    def look():
        daemon = subprocess.Popen(["sleep", "60"], env={}, start_new_session=True)
        return {
            "leader": os.getsid(0) == os.getpid(),
            "parent": psutil.Process().parent().cmdline(),
            "descriptors": sorted(os.listdir("/proc/self/fd")),
            "job": subprocess.check_output("echo $MINIPOOL_JOB", shell=True),
            "daemon": daemon.pid,
        }

    with pool.client.executor() as executor:
        (first,), (second,) = when_warm(executor, look), when_warm(executor, look)
    assert first["leader"] and "minipool.daemons.starter" in first["parent"]
    assert first["descriptors"] == ["0", "1", "2", "3"]  # 3 is the one that listdir reads
    assert first["job"].strip() and first["job"] != second["job"]
    assert not is_alive(first["daemon"])


def test_warm_ranks_form_a_world_and_a_dead_one_is_named(pool):
    def total():
        from mpi4py import MPI

        return MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank)

    def die():
        if os.environ["PMI_RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return total()

    with pool.client.executor(ranks=2) as executor:
        assert when_warm(executor, total) == [1, 1]
        with pytest.raises(JobFailedError, match=r"(?i)rank 1 .*signal 9"):
            executor.submit(die).result()


def test_calls_go_on_when_the_parent_is_stopped_and_down_ends_it(start_pool):
    pool = start_pool("--nodes", 1, "--cpus", 1)
    with pool.client.executor() as executor:
        when_warm(executor, int)
        starter = psutil.Process(pool.pid("starter-node1"))
        parent = min(
            (p for p in starter.children() if PARENT in p.cmdline()), key=psutil.Process.create_time
        )
        parent.suspend()
        assert list(executor.map(abs, [-1, -2, -3, -4])) == [1, 2, 3, 4]
    children = starter.children()
    pool.cli("down")
    assert not any(is_alive(child.pid) for child in children)
