"""Times file transfer and checkpoints. From the repository's root: python -m benchmarks.transfer

`pool` runs jobs on a real pool of local nodes. `local` and `socket` give orders straight to one
mover, on the head's own host or through the file server over encrypted loopback, so that a single
step can be timed. Files are in the page cache throughout, for `cp` too. It needs 8 GB of disk.
"""

import argparse
import contextlib
import functools
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

import minipool
from minipool.protocol.transfer import StagedIn, StageIn, StageOut
from minipool.transfer import spool
from tests.transfer.rig import Rig, write_tree

MB = 1024 * 1024
SLOTS = 16
SMALL_FILES = {f"many/{i // 100}/{i}": bytes(1024) for i in range(10_000)}


def report(where, what, figure):
    print(f"{where:7}{what:44}{figure}", flush=True)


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


def pool_benchmarks(options):
    with (
        tempfile.TemporaryDirectory() as folder,
        minipool.Pool.start(nodes=1, cpus=SLOTS, memory=65536) as pool,
    ):

        def submit(program, arguments, count=1, **commands):
            fixed = {"transfer_executable": False, "should_transfer_files": "YES"}
            job = {"executable": shutil.which(program), "arguments": arguments}
            return pool.submit(job | fixed | commands, count, cwd=folder)

        def run(*job, **commands):
            progress = pool.wait(submit(*job, **commands))
            assert progress.succeeded == progress.total

        write_tree(folder, {"in": bytes(1024), "out/": ""})
        small = {"transfer_input_files": "in", "output": "out/$(Cluster).$(Process)"}
        run("cat", "in", SLOTS, **small)
        times = [
            timed(lambda: run("cat", "in", options.jobs, **small)) for _ in range(options.repeat)
        ]
        rate = options.jobs / min(times)
        report("pool", "jobs with 1 KB in and 1 KB out", f"{rate:.0f} a second")

        write_large(f"{folder}/large", options.large)
        start, latencies = time.perf_counter(), []
        job = submit("mv", "large back", transfer_input_files="large")
        while not (progress := pool.progress(job, 0.02)).done:
            latencies.append(timed(pool.query) * 1000)
        assert progress.succeeded
        seconds, mover = time.perf_counter() - start, pool.home.pid_of("mover-node1")
        report("pool", f"a job with {options.large} MB in and out", f"{seconds:.2f} s")
        report("pool", "  the mover's peak memory", f"{resident_mb(mover):.0f} MB")
        middle, worst = statistics.median(latencies), max(latencies)
        report("pool", "  a queue query meanwhile", f"{middle:.1f} ms, at worst {worst:.0f} ms")


def beside_copy(where, what, rounds):
    """Each round has the seconds of `cp` plus `sync`, and then of minipool."""
    copy, ours = (min(column) for column in zip(*rounds, strict=True))
    report(where, what, f"{ours:.2f} s, {ours / copy:.2f}x cp plus sync ({copy:.2f} s)")


def checkpoints(where, rig, options):
    stores, restores = [], []
    for _ in range(options.repeat):
        job = rig.job()
        write_large(job.scratch / "state", options.checkpoint)
        copy = functools.partial(copy_and_sync, job.scratch, job.iwd / "copy")
        free = functools.partial(shutil.rmtree, job.iwd / "copy")
        copy()
        stores.append((timed_after(free, copy), timed_after(free, job.store)))
        job.next_attempt("1-1")
        copy()
        restores.append((timed_after(free, copy), timed_after(free, job.stage_in)))
        shutil.rmtree(job.iwd.parent)
        spool.remove_cluster(rig.home, job.cluster)
    beside_copy(where, f"store a checkpoint of {options.checkpoint} MB", stores)
    beside_copy(where, "restore it", restores)


def small_files(where, rig, options):
    inward, outward = [], []
    for _ in range(options.repeat):
        lists = {"TransferInput": "many", "TransferOutput": "many"}
        job = rig.job(SMALL_FILES, **lists, TransferOutputRemaps="many=back")
        os.sync()
        copy = timed(lambda job=job: copy_and_sync(job.iwd / "many", job.iwd / "copy"))
        inward.append((copy, timed(job.stage_in)))
        outward.append((copy, timed(job.stage_out)))
    beside_copy(where, f"{len(SMALL_FILES):,} files of 1 KB in", inward)
    beside_copy(where, "the same out", outward)


def large_file(where, rig, options):
    job = rig.job(TransferInput="large", TransferOutput="large", TransferOutputRemaps="large=back")
    write_large(job.iwd / "large", options.large)
    figure = f"{timed(job.stage_in):.2f} s in, {timed(job.stage_out):.2f} s out"
    report(where, f"a file of {options.large} MB", figure)
    peaks = [f"{resident_mb(each.pid):.0f} MB" for each in (rig.mover, rig.server) if each]
    report(where, "  peak memory of the mover, and the server", ", ".join(peaks))
    shutil.rmtree(job.iwd.parent)


def small_runs(where, rig, options):
    jobs = [
        rig.job({"in": bytes(1024)}, TransferInput="in", Out="out") for _ in range(options.jobs)
    ]
    for job in jobs:
        job.print("x" * 1024)
    sites = {job.site.run: job.site for job in jobs}
    waiting = [StageIn(site) for site in sites.values()]
    os.sync()

    def serve():
        rig.send(*(waiting.pop() for _ in range(SLOTS)))
        for _ in range(2 * len(jobs)):
            result = rig.result()
            assert result.fault is None
            if isinstance(result, StagedIn):
                rig.send(StageOut(sites[result.run], True))
            elif waiting:
                rig.send(waiting.pop())

    report(where, "runs with 1 KB in and 1 KB out", f"{len(jobs) / timed(serve):.0f} a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["pool", "local", "socket"])
    parser.add_argument("--large", type=int, default=2048, help="MB in the large file")
    parser.add_argument("--checkpoint", type=int, default=1024, help="MB in the checkpoint")
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--repeat", type=int, default=3, help="runs of which the best counts")
    options = parser.parse_args()
    if options.only in (None, "pool"):
        pool_benchmarks(options)
    for where in ("local", "socket"):
        if options.only in (None, where):
            with contextlib.closing(Rig(joined=where == "socket")) as rig:
                for benchmark in (large_file, checkpoints, small_runs, small_files):
                    benchmark(where, rig, options)


if __name__ == "__main__":
    main()
