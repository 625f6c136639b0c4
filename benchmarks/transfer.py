"""File transfer and checkpoints. It needs 8 GB of disk.

Besides a job on a real pool, orders go straight to one mover, on the head's own host or through the
file server over encrypted loopback, so that a single step can be timed. Files are in the page cache
throughout, for `cp` too.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.measure import Row, finish, running_pool
from minipool.transfer import spool
from tests.transfer.rig import Rig

MB = 1024 * 1024
LARGE_MB = 2048
CHECKPOINT_MB = 1024
SMALL_FILES = {f"many/{i // 100}/{i}": bytes(1024) for i in range(10_000)}


def timed(action):
    start = time.perf_counter()
    result = action()
    assert not any(getattr(result, name, None) for name in ("fault", "error", "corrupt_checkpoint"))
    return time.perf_counter() - start


def timed_after(free, action):
    """A virtual machine is slow to touch fresh memory, so each side gets some just freed."""
    free()
    return timed(action)


def write_large(path, megabytes):
    block = os.urandom(MB)
    with open(path, "wb") as file:
        for _ in range(megabytes):
            file.write(block)
        os.fsync(file.fileno())


def copy_and_sync(source, target):
    subprocess.run(["cp", "-r", source, target], check=True)
    subprocess.run(["sync"], check=True)


def resident_mb(pid):
    """The peak where the system records one, and otherwise the present figure."""
    with contextlib.suppress(FileNotFoundError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return psutil.Process(pid).memory_info().rss / MB


def large_job():
    job = {
        "executable": shutil.which("mv"),
        "arguments": "large back",
        "transfer_input_files": "large",
    }
    write_large("large", LARGE_MB)
    with running_pool("--nodes", 1) as pool:
        start, latencies = time.perf_counter(), []
        jobs = pool.submit(job)
        while not pool.progress(jobs, 0.02).done:
            latencies.append(timed(pool.query) * 1000)
        finish(pool, jobs)
        yield Row("a job with 2 GB in and out", "s", [time.perf_counter() - start])
        peak = resident_mb(pool.home.pid_of("mover-node1"))
    yield Row("the mover's peak memory then", "MB", [peak], target="150 MB")
    yield Row("a queue query meanwhile", "ms", latencies)
    for name in ("large", "back"):
        os.unlink(name)


def beside_copy(work, rounds, target=""):
    """Each round has the seconds of `cp` plus `sync`, and then of minipool."""
    copy, ours = zip(*rounds, strict=True)
    return Row(work, "s", list(ours), "`cp` and `sync`", copy, target)


def checkpoints(where, rig, repeats):
    stores, restores = [], []
    for _ in range(repeats):
        job = rig.job()
        write_large(job.scratch / "state", CHECKPOINT_MB)
        copy = functools.partial(copy_and_sync, job.scratch, job.iwd / "copy")
        free = functools.partial(shutil.rmtree, job.iwd / "copy")
        copy()
        stores.append((timed_after(free, copy), timed_after(free, job.store)))
        job.next_attempt("1-1")
        copy()
        restores.append((timed_after(free, copy), timed_after(free, job.stage_in)))
        shutil.rmtree(job.iwd.parent)
        spool.remove_cluster(rig.home, job.cluster)
    yield beside_copy(f"store a 1 GB checkpoint, {where}", stores, "2x")
    yield beside_copy(f"restore it, {where}", restores, "2x")
    if rig.server:
        peak = max(resident_mb(process.pid) for process in (rig.mover, rig.server))
        yield Row("peak memory of the mover or the file server", "MB", [peak], target="150 MB")


def small_files(where, rig, repeats):
    inward, outward = [], []
    for _ in range(repeats):
        lists = {"TransferInput": "many", "TransferOutput": "many"}
        job = rig.job(SMALL_FILES, **lists, TransferOutputRemaps="many=back")
        os.sync()
        copy = timed(lambda job=job: copy_and_sync(job.iwd / "many", job.iwd / "copy"))
        inward.append((copy, timed(job.stage_in)))
        outward.append((copy, timed(job.stage_out)))
    yield beside_copy(f"10,000 files of 1 KB in, {where}", inward)
    yield beside_copy(f"the same out, {where}", outward)


def rows(repeats):
    yield from large_job()
    for where, joined in (("on the head's host", False), ("over the socket", True)):
        with contextlib.closing(Rig(joined=joined)) as rig:
            yield from checkpoints(where, rig, repeats)
            yield from small_files(where, rig, repeats)
