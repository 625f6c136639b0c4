"""What `minipool.checkpoint` adds to a loop of 1 ms steps, in a real pool.

The job adds up the processor time of its calls of `step()`, in which MPI spins while it waits.
Steps end on a fixed schedule, so that a rank which loses its processor for a while catches up.
"""

import sys
import time

STEPS = 3000
STEP_SECONDS = 0.001


def loop():
    from minipool.checkpoint import Checkpointer

    inside = 0.0
    with Checkpointer(0) as job:
        began = time.perf_counter()
        for step in range(1, STEPS + 1):
            while time.perf_counter() < began + step * STEP_SECONDS:
                pass
            before = time.thread_time()
            job.step()
            inside += time.thread_time() - before
    print(inside / (time.perf_counter() - began))


def rows(repeats):
    from benchmarks.measure import Row, finish, running_pool

    job = {"executable": sys.executable, "arguments": [__file__], "output": "out"}
    kinds = {"serial": {}, "2 ranks": {"universe": "mpi", "machine_count": 2}}
    with running_pool("--nodes", 2) as pool:
        for name, commands in kinds.items():
            shares = []
            for _ in range(repeats):
                finish(pool, jobs := pool.submit(job | commands))
                shares.append(100 * max(map(float, pool.output(jobs).split())))
            yield Row(
                f"`minipool.checkpoint` in a loop of 1 ms steps, {name}", "%", shares, target="1%"
            )


if __name__ == "__main__":
    loop()
