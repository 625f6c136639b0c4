"""Functions as jobs, on a real pool."""

import concurrent.futures
import os
import subprocess
import sys
import threading
import time

import cloudpickle
import pytest

import minipool
from minipool.executor.outcome import JobFailedError
from tests.harness import is_alive, until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def test_results_arguments_and_printing(pool, capsys):
    earlier = set((pool.home / "output").iterdir())  # of other tests' killed clients
    with pool.client.executor() as executor:
        assert executor.submit(pow, 2, exp=10).result() == 1024
        assert list(executor.map(lambda n: n * n, range(20))) == [n * n for n in range(20)]
        assert (
            executor.submit(lambda: print("hello") or b"x" * 5_000_000).result() == b"x" * 5_000_000
        )
    assert capsys.readouterr().out == "hello\n"
    assert set((pool.home / "output").iterdir()) <= earlier
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


@pytest.mark.parametrize("calls", [1, 2, None])
def test_a_process_makes_its_calls_in_the_callers_present_surroundings(pool, monkeypatch, calls):
    pool.write("local_module.py", "value = 42\n")
    monkeypatch.syspath_prepend(pool.folder)

    def look():
        import local_module

        local_module.value += 1
        return (
            os.getpid(),
            os.environ["MINIPOOL_JOB"],
            os.getcwd(),
            os.environ["TAG"],
            local_module.value,
        )

    pids = []
    with pool.client.executor(max_workers=1, max_tasks_per_child=calls) as executor:
        for number, tag in enumerate("aabbc"):
            monkeypatch.setenv("TAG", tag)
            (folder := pool.folder / tag).mkdir(exist_ok=True)
            monkeypatch.chdir(folder)
            future = executor.submit(look)
            pid, *seen = future.result()
            pids.append(pid)
            assert seen == [future.job_id, str(folder), tag, 43 + number % (calls or 5)]
    assert len(set(pids)) == {1: 5, 2: 3, None: 1}[calls]


def test_an_exception_comes_with_its_remote_traceback(pool):
    def deep_inside():
        raise KeyError("lost")

    def unpicklable():
        raise ValueError(threading.Lock())

    with pool.client.executor() as executor:
        with pytest.raises(KeyError, match="lost") as caught:
            executor.submit(deep_inside).result()
        assert "in deep_inside" in str(caught.value.__cause__)
        with pytest.raises(RuntimeError, match="ValueError"):
            executor.submit(unpicklable).result()
        with pytest.raises(TypeError, match="pickle"):
            executor.submit(threading.Lock).result()
        with pytest.raises(JobFailedError, match="signal 9"):
            executor.submit(lambda: os.kill(os.getpid(), 9)).result()


def test_an_exception_with_its_own_init_keeps_its_class(pool):
    class RefusedError(Exception):
        def __init__(self, code, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def refuse():
        raise RefusedError(7, "no")

    with pytest.raises(RefusedError, match=r"^7: no$") as caught:
        pool.client.executor().submit(refuse).result()
    assert caught.value.code == 7


@pytest.mark.parametrize("ranks", [None, 2])
def test_map_keeps_the_order_with_any_chunksize(pool, ranks):
    with pool.client.executor(ranks, max_workers=2) as executor:
        results = list(executor.map(lambda a, b: a + b, range(70), range(100), chunksize=3))
        with pytest.raises(ValueError, match="chunksize"):
            executor.map(abs, [], chunksize=0)
    assert results == [[n, n] if ranks else n for n in range(0, 140, 2)]


def test_cancelling_removes_the_job_even_while_it_runs(pool):
    path = pool.folder / "pid"
    with pool.client.executor() as executor:
        executor.submit(int).result()
        future = executor.submit(lambda: (path.write_text(str(os.getpid())), time.sleep(600)))
        pid = int(until(lambda: pool.read("pid")))
        until(future.running)
        assert future.cancel()
        assert concurrent.futures.wait([future], 30).done == {future}
    assert not is_alive(pid) and pool.ad(future.job_id)["JobStatus"] == 3


def test_a_held_job_fails_its_future(pool):
    with pool.client.executor(memory=1_000_000) as executor:
        with pytest.warns(RuntimeWarning, match="no machine in the pool can ever run"):
            future = executor.submit(int)
        pool.client.hold(pool.client.totals()[0]["cluster"], "never")
        with pytest.raises(JobFailedError, match="never"):
            future.result()


def test_mpi_functions(pool):
    def total(fail_on=None):
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == fail_on:
            raise ZeroDivisionError
        return MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allreduce(1)

    with pool.client.executor(ranks=4) as executor:
        for _ in range(3):
            assert executor.submit(total).result() == [(rank, 4) for rank in range(4)]
        with pytest.raises(ZeroDivisionError) as caught:
            executor.submit(total, 2).result()
        assert "rank 2" in str(caught.value.__cause__)


def test_futures_outlast_the_schedd(start_pool):
    site = start_pool("--cpus", 2)
    with site.client.executor() as executor:
        futures = [executor.submit(abs, -n) for n in range(30)]
        os.kill(site.pid("schedd"), 9)
        assert [future.result(60) for future in futures] == list(range(30))


def test_a_throwaway_pool_leaves_nothing():
    with minipool.Pool.start(nodes=2, config={"Room": 7, "STARTD_ATTRS": "Room"}) as pool:
        assert [ad["Room"] for ad in pool.status()] == [7, 7]
        events = pool.events(timeout=30)
        jobs = pool.submit({"executable": "/bin/echo", "arguments": "$(Process)"}, count=3)
        assert jobs.wait().ok
        assert (
            sorted(next(events).kind for _ in range(7))
            == ["started"] * 3 + ["submitted"] + ["succeeded"] * 3
        )
        assert pool.executor().submit(abs, -1).result() == 1
        pids = [ad["Pid"] for ad in pool.daemons()]
    assert not any(map(is_alive, pids)) and not pool.home.root.exists()


def test_a_throwaway_pool_stops_when_its_program_is_killed(site):
    program = "import minipool, os, sys; p = minipool.Pool.start(home=sys.argv[1]); os.abort()"
    assert (
        subprocess.run([sys.executable, "-c", program, site.home], cwd=site.folder).returncode == -6
    )
    assert (site.home / "log" / "schedd.log").exists()
    until(lambda: not site.processes())


def test_the_pytest_fixture_serves_another_project(site):
    site.write(
        "test_theirs.py",
        """
        def test_one(minipool_pool):
            minipool_pool.submit({"executable": "/bin/sleep", "arguments": 600})

        def test_two(minipool_pool):
            assert minipool_pool.query() == [] and len(minipool_pool.status("!DynamicSlot")) == 2
        """,
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=site.folder, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout
