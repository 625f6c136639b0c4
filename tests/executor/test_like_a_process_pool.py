"""What `concurrent.futures` documents, and what programs expect of `ProcessPoolExecutor`."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures.process import BrokenProcessPool

import cloudpickle
import pytest

from minipool.executor.outcome import JobFailedError
from tests.harness import until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def wait_for(path, value=None):
    """Says that it has begun, and returns once there is a file at `path`."""
    path.with_suffix(".begun").touch()
    while not path.exists():
        time.sleep(0.01)
    return value


def run_program(site, text):
    program = site.write("program.py", text)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, program], cwd=site.folder, env=site.env, **options)


def test_bad_options_are_refused(pool):
    for options in ({"max_workers": 0}, {"max_tasks_per_child": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            pool.client.executor(**options)
    for options in ({"max_tasks_per_child": 1.5}, {"initializer": 3}, {"memory": "2G"}):
        with pytest.raises(TypeError, match=next(iter(options))):
            pool.client.executor(**options)


def test_what_cannot_travel_fails_only_its_own_call(executor):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    pid = executor.submit(os.getpid).result()
    for call, kind in [
        ((id, threading.Lock()), TypeError),
        ((threading.Lock,), TypeError),
        ((id, Unloadable()), ValueError),
        ((Unloadable(),), ValueError),
        ((Unloadable,), ValueError),
        ((sys.exit, 3), SystemExit),
    ]:
        assert type(executor.submit(*call).exception()) is kind
    assert executor.submit(os.getpid).result() == pid


def test_a_call_sees_its_function_and_arguments_as_they_were_at_submit(executor):
    items, futures = [], []

    def constant():
        return number

    def changing(given):
        items.append(None)
        return len(items), len(given)

    for number in range(3):  # noqa: B007
        futures += executor.submit(constant), executor.submit(changing, items)
        futures.append(executor.submit(changing, items))
        items.append(None)
    expected = [each for n in range(3) for each in (n, (n + 1, n), (n + 1, n))]
    assert [future.result() for future in futures] == expected


@pytest.mark.parametrize(
    "code", ["sys.stdout.close()", "sys.stdout = None", "os.close(1)", "sys.stdin.read()"]
)
def test_a_result_outlives_what_is_done_to_the_standard_streams(executor, capsys, code):
    text = "import os, sys\nprint('out', end='')\nprint('err', file=sys.stderr)\n"
    assert executor.submit(exec, f"{text}sys.stdout.flush()\n{code}", {}).result() is None
    assert capsys.readouterr() == ("out", "err\n")
    assert executor.submit(abs, -1).result() == 1


def test_callbacks_waiting_and_timeouts(pool, executor):
    gate, later = pool.folder / "gate", []
    slow = executor.submit(wait_for, gate, 5)
    slow.add_done_callback(lambda done: later.append(executor.submit(abs, -done.result())))
    with pytest.raises(TimeoutError):
        slow.result(0.01)
    with pytest.raises(TimeoutError):
        next(executor.map(abs, [1, 2], timeout=0.01))
    waiting = executor.submit(int)
    until(slow.running)
    assert not waiting.running() and waiting.cancel() and waiting.cancel()
    assert concurrent.futures.wait([slow, waiting], 30, "FIRST_COMPLETED").done == {waiting}
    gate.touch()
    assert list(concurrent.futures.as_completed([slow])) == [slow] and not slow.cancel()
    assert until(lambda: later)[0].result() == 5


def test_shutdown_cancels_only_calls_that_have_not_begun(pool):
    executor, gate = pool.client.executor(max_workers=1), pool.folder / "gate"
    assert sum(executor.map(abs, range(100))) == 4950  # after which calls are queued at the worker
    futures = [executor.submit(wait_for, gate, number) for number in range(20)]
    until(gate.with_suffix(".begun").exists)
    executor.shutdown(wait=False, cancel_futures=True)
    until(lambda: all(future.cancelled() for future in futures[1:]))
    gate.touch()
    executor.shutdown()
    assert futures[0].result(0) == 0 and pool.client.query() == []


def test_an_initializer_leaves_state_in_the_main_module(pool):
    program = run_program(
        pool,
        """
        import minipool
        model, seen = None, []
        def load(name):
            global model
            model = name
            seen.append("loaded")
        def use(n):
            seen.append(n)
            return model, len(seen)
        def other():
            return model
        pool = minipool.Pool.connect()
        with pool.executor(max_workers=1, initializer=load, initargs=["m"]) as executor:
            print(*executor.map(use, range(2)), executor.submit(other).result())
            print(executor.submit(lambda f: f(0), use).result())
        with pool.executor(max_tasks_per_child=1, initializer=load, initargs=["n"]) as executor:
            print(*executor.map(use, range(2)))
        """,
    )
    assert program.communicate() == ("('m', 2) ('m', 3) m\n('m', 4)\n('n', 2) ('n', 2)\n", "")


@pytest.mark.parametrize(
    ("initializer", "cause"), [(lambda: 1 / 0, ZeroDivisionError), (os.abort, JobFailedError)]
)
def test_a_failed_initializer_breaks_the_executor(pool, initializer, cause):
    with pool.client.executor(initializer=initializer) as executor:
        error = executor.submit(int).exception()
        assert type(error) is BrokenProcessPool and type(error.__cause__) is cause
        with pytest.raises(BrokenProcessPool):
            executor.submit(int)
    assert pool.client.query() == []


def test_asyncio_and_dask_can_use_it(pool):
    dask = pytest.importorskip("dask")

    async def gather(executor):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, pow, 2, n) for n in range(4)))

    with pool.client.executor(max_workers=2) as executor:
        assert asyncio.run(gather(executor)) == [1, 2, 4, 8]
        jobs = [dask.delayed(os.getenv)("MINIPOOL_JOB") for _ in range(8)]
        assert dask.delayed(all)(jobs).compute(scheduler=executor)


def test_dask_is_told_how_many_calls_the_pool_can_run(pool, monkeypatch):
    scheduler_for = pytest.importorskip("dask.base").get_scheduler
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    cpus = sum(slot["Cpus"] for slot in pool.client.status())
    for options, most in [({}, cpus), ({"ranks": 2}, cpus // 2), ({"max_workers": 99}, 99)]:
        assert scheduler_for(scheduler=pool.client.executor(**options)).args[1] == most


def test_an_exception_that_is_false_is_raised(executor):
    class Problems(Exception):
        def __len__(self):
            return 0

    def fail():
        raise Problems

    with pytest.raises(Problems):
        executor.submit(fail).result()


def test_a_script_may_use_cached_functions_its_arguments_and_a_managers_queue(pool):
    program = run_program(
        pool,
        """
        import functools, minipool, multiprocessing, sys

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        sys.argv[1:] = ["--fast"]
        with multiprocessing.Manager() as manager, minipool.Pool.connect().executor() as executor:
            queue = manager.Queue()
            executor.submit(lambda: queue.put(sys.argv[1:])).result()
            print(queue.get(), executor.submit(fibonacci, 80).result())
        """,
    )
    assert program.communicate(timeout=60)[0] == "['--fast'] 23416728348467685\n"


def test_a_program_that_ends_lets_its_calls_finish(pool):
    program = run_program(
        pool,
        """
        import minipool, warnings
        warnings.simplefilter("ignore")
        minipool.Pool.connect().executor(cpus=1000).submit(print, "never")
        executor = minipool.Pool.connect().executor(max_workers=1)
        for number in range(3):
            executor.submit(print, number)
        """,
    )
    assert program.communicate() == ("0\n1\n2\n", "") and pool.client.query() == []


@pytest.mark.parametrize(
    ("number", "waiting"),
    [
        (signal.SIGINT, "with executor: future.result()"),
        (signal.SIGINT, "executor.shutdown()"),
        (signal.SIGINT, "future.result()"),
        (signal.SIGKILL, "future.result()"),
    ],
)
def test_an_interrupted_program_leaves_no_job(pool, number, waiting):
    program = run_program(
        pool,
        f"""
        import minipool, os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executor = minipool.Pool.connect().executor(max_workers=2)
        for _ in range(5):
            future = executor.submit(os.system, "touch begun; sleep 600")
        {waiting}
        """,
    )
    until((pool.folder / "begun").exists)
    program.send_signal(number)
    program.communicate()
    assert program.returncode == -number
    until(lambda: pool.client.query() == [])
