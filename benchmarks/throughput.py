"""Short jobs a second, on 16 slots."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import SLOTS, TRUE, Row, command, finish, interleaved, rates, running_pool
from benchmarks.peers import batch, hyperqueue, spawn_loop

JOBS = 4000
HTCONDOR_RATE = 49.0
FILES = {"output": "job.$(Process).out", "error": "job.$(Process).err", "log": "job.log"}
TRANSFER = {"should_transfer_files": "YES", "transfer_input_files": "input.txt"}


def rows(repeats: int) -> Iterator[Row]:
    Path("true.sub").write_text(f"executable = /bin/true\nqueue {JOBS}\n")
    Path("input.txt").write_text("some input\n" * 100)
    with running_pool("--cpus", SLOTS) as pool:
        timings = interleaved(
            repeats,
            lambda: finish(pool, pool.submit(TRUE, JOBS)),
            lambda: command("minipool", "submit", "true.sub", "--wait"),
            lambda: hyperqueue(batch, ["/bin/true"], JOBS),
            lambda: spawn_loop(JOBS),
            lambda: finish(pool, pool.submit(TRUE | FILES, JOBS)),
            lambda: hyperqueue(batch, ["/bin/true"], JOBS, True),
            lambda: finish(pool, pool.submit(TRUE | FILES | TRANSFER, JOBS)),
        )
    api, cli, theirs, floor, files, their_files, moved = (rates(JOBS, t) for t in timings)
    yield Row("short jobs, by API", "/s", api, "HyperQueue", theirs, "2x")
    yield Row("short jobs, by command", "/s", cli, "HyperQueue", theirs, "2x")
    yield Row("short jobs, by API", "/s", api, "`posix_spawn` loop", floor, "0.5x")
    yield Row("with output files and a user log", "/s", files, "HyperQueue", their_files, "1.5x")
    yield Row("with file transfer too", "/s", moved, "HTCondor, stated", [HTCONDOR_RATE], "10x")
