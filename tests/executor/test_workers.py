"""Workers come and go, share the calls, and carry large values."""

import gc
import os
import sys
import time

import cloudpickle
import numpy as np
import pytest

from minipool.client.executor import dispatcher, worker
from minipool.executor import shared_memory
from minipool.executor.outcome import JobFailedError
from tests.executor.test_like_a_process_pool import wait_for
from tests.harness import until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def meet(folder, count):
    """Returns once this many processes have called it."""
    (folder / f"{os.getpid()}.pid").touch()
    while len(list(folder.glob("*.pid"))) < count:
        time.sleep(0.01)
    return os.environ["MINIPOOL_JOB"]


@pytest.mark.parametrize(("most", "count"), [(3, 3), (None, 8)])
def test_workers_come_up_to_the_limit_or_what_the_pool_gives(pool, most, count):
    with pool.client.executor(max_workers=most) as executor:
        jobs = set(executor.map(meet, [pool.folder] * 30, [count] * 30))
    assert len(jobs) == count and pool.client.query() == []
    assert {pool.ad(job)["ExitCode"] for job in jobs} == {0}


def test_an_idle_worker_goes_and_another_comes(pool, executor, monkeypatch):
    monkeypatch.setattr(dispatcher, "IDLE_SECONDS", 0.1)
    first = executor.submit(os.getenv, "MINIPOOL_JOB").result()
    assert pool.finish(first)["ExitCode"] == 0
    assert "executor" in pool.cli("rerun", first, check=False).stderr
    assert executor.submit(os.getenv, "MINIPOOL_JOB").result() != first


def test_no_call_waits_behind_a_slow_one_and_none_runs_twice(pool):
    def note(number):
        with open(pool_folder / "notes", "a") as notes:
            print(number, file=notes)

    pool_folder, gate = pool.folder, pool.folder / "gate"
    with pool.client.executor(max_workers=2) as executor:
        list(executor.map(meet, [pool.folder] * 2, [2, 2]))
        list(executor.map(abs, range(500)))
        slow = executor.submit(wait_for, gate)
        list(executor.map(note, range(300), timeout=60))
        assert not slow.done()
        gate.touch()
    assert sorted(map(int, pool.read("notes").split())) == list(range(300))


def test_a_call_that_kills_its_worker_fails_alone(executor):
    def work(number):
        if number == 150:
            os.write(2, b"last words\n")
            os._exit(7)
        return number

    futures = [executor.submit(work, number) for number in range(300)]
    with pytest.raises(JobFailedError, match=r"code 7.*\nlast words"):
        futures.pop(150).result()
    assert [future.result() for future in futures] == [*range(150), *range(151, 300)]


def test_cancelling_a_queued_call_spares_the_running_one(pool, executor):
    list(executor.map(abs, range(100)))
    gate = pool.folder / "gate"
    slow, doomed = executor.submit(wait_for, gate, 1), executor.submit(os.abort)
    until(gate.with_suffix(".begun").exists)
    job = slow.job_id
    assert doomed.cancel()
    until(lambda: [len(w.calls) for w in executor._manager.dispatcher._workers.values()] == [1])
    gate.touch()
    assert slow.result() == 1 and executor.submit(os.getenv, "MINIPOOL_JOB").result() == job


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("shared", [True, False])
def test_large_values_arrive_whole_and_private(pool, monkeypatch, shared, ranks):
    def spoil(values):
        values["c"] += 1
        table[0] += 1
        return values, int(table[0])

    if not shared:
        monkeypatch.setattr(shared_memory, "_is_spare", lambda descriptor: False)
    table, grid = np.zeros(100_000), np.arange(600_000.0).reshape(600, -1)
    fixed = grid.copy()
    fixed.flags.writeable = False
    values = {"c": grid, "f": grid.T, "step": grid[::2], "fixed": fixed, "b": os.urandom(3 << 20)}
    with pool.client.executor(ranks, max_workers=1) as executor:
        futures = [executor.submit(spoil, values) for _ in range(2)]
        expected = grid + 1
        grid[:] = 0
        futures.append(executor.submit(spoil, values))
    for future, c in zip(futures, (expected, expected, grid + 1), strict=True):
        for result, count in future.result() if ranks else [future.result()]:
            assert count == 1 and result["b"] == values["b"] and (result["fixed"] == fixed).all()
            assert (result["c"] == c).all() and result["c"].flags.writeable
            assert (c - 1 == result["f"].T).all() and (result["step"] == c[::2] - 1).all()


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memory files")
def test_calls_share_one_copy_of_an_array_in_memory_that_is_then_freed(pool, executor, request):
    def mapped(array):
        with open("/proc/self/maps") as maps:
            return [line.split()[4] for line in maps if "memfd:minipool" in line], array

    def stored():
        links = [entry.path for entry in os.scandir("/proc/self/fd")]
        files = [link for link in links if "memfd:minipool" in os.path.realpath(link)]
        return sum(os.stat(file).st_blocks for file in files)

    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    before, array, gate = stored(), np.ones(1 << 20), pool.folder / "gate"
    executor.submit(wait_for, gate)
    futures = [executor.submit(mapped, array) for _ in range(5)]
    gate.touch()
    assert len({inode for future in futures for inode in future.result()[0]}) == 1
    executor.shutdown()
    assert stored() <= before


def test_an_argument_that_a_call_has_kept_is_never_overwritten(executor):
    def keep(array):
        kept = vars(sys).setdefault("kept", [])
        kept += [array] if array[0] % 2 else []
        return [int(each[-1]) for each in kept], array

    for number in range(8):
        size = 3_000_000 - 200_000 * number
        kept, array = executor.submit(keep, np.full(size, number)).result()
        assert kept == list(range(1, number + 1, 2))
        assert len(array) == size and (array == number).all()


def test_a_gang_keeps_its_mpi_until_a_rank_fails(pool, capsys):
    def total(failing=None, how=None):
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == failing:
            how()
        print("rank", MPI.COMM_WORLD.rank)
        return os.getpid(), MPI.COMM_WORLD.allreduce(1)

    with pool.client.executor(ranks=3, max_workers=1) as executor:
        first = executor.submit(total).result()
        assert sorted(capsys.readouterr().out.splitlines()) == ["rank 0", "rank 1", "rank 2"]
        assert executor.submit(total).result() == first
        died, next_one = executor.submit(total, 1, os.abort), executor.submit(total)
        with pytest.raises(JobFailedError, match=r"rank 1 .*signal 6"):
            died.result()
        assert [size for _, size in next_one.result()] == [3, 3, 3]


def test_a_call_that_ends_its_gangs_mpi_costs_the_next_call_nothing(pool):
    def run(last_act):
        from mpi4py import MPI

        if last_act == "finalize":
            MPI.Finalize()
        elif last_act == "abort" and MPI.COMM_WORLD.rank:
            MPI.COMM_WORLD.Abort(4)
        return last_act

    with pool.client.executor(ranks=2, max_workers=1) as executor:
        finalized, aborted, last = (executor.submit(run, act) for act in ("finalize", "abort", ""))
    assert (finalized.result(), last.result()) == (["finalize"] * 2, ["", ""])
    with pytest.raises(JobFailedError, match="MPI_Abort"):
        aborted.result()


def test_a_gang_does_not_give_way_to_its_own_executors_next_gang(pool, monkeypatch):
    monkeypatch.setattr(worker, "MAX_RECALL_DELAY_SECONDS", 0)
    with pool.client.executor(ranks=2, cpus=2) as executor:
        futures = [executor.submit(time.sleep, 0.1) for _ in range(16)]
    assert len({future.job_id for future in futures}) <= 2


@pytest.mark.parametrize(("ranks", "module"), [(None, "msgpack"), (2, "mpi4py")])
def test_calls_fail_with_the_cause_if_no_worker_can_start(pool, monkeypatch, ranks, module):
    pool.write(f"{module}.py", "raise ImportError('it is broken here')")
    monkeypatch.setenv("PYTHONPATH", str(pool.folder))
    with pool.client.executor(ranks) as executor:
        errors = [executor.submit(int) for _ in range(3)]
    assert all("it is broken here" in str(future.exception()) for future in errors)


@pytest.mark.parametrize("asked", [{"gpus": 1}, {"attributes": {"request_gpus": 1}}])
def test_workers_ask_for_gpus(pool, asked):
    with pool.client.executor(**asked) as executor:
        with pytest.warns(RuntimeWarning, match="GPU"):
            future = executor.submit(int)
        assert [ad["RequestGPUs"] for ad in pool.client.query()] == [1]
        future.cancel()
