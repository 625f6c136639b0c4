#!/usr/bin/env python3
"""The pool split three ways by its processors: where may a checkpoint from each kind restart?

Three nodes stand for 116 slots. A job checkpoints on each, and is then held, so that its real ad
can be put to each slot's real Requirements under three gates.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import minipool
from minipool.languages.classad import ClassAd

BASE = "LINUX X86_64 2.6.x normal 0x2aaaaaaab000"
KINDS = {1: (20, "ssse3"), 2: (40, "ssse3 sse4_1"), 3: (56, "ssse3 sse4_1 sse4_2")}
SITE_GATE = Path(__file__).resolve().with_name("substring-gate.conf")
JOB = {
    "shell": "[ -e saved ] && exec sleep 600; touch saved; exit 85",
    "checkpoint_exit_code": 85,
    "should_transfer_files": "YES",
}


def command(*arguments):
    subprocess.run(["minipool", *arguments], check=True)


def start_pool():
    options = []
    for node, (slots, features) in KINDS.items():
        Path(f"node{node}.conf").write_text(
            f"NUM_CPUS = {slots}\nNUM_SLOTS = {slots}\nMEMORY = {slots * 256}\n"
            f"CHECKPOINT_PLATFORM = {BASE} {features}\n"
        )
        options += ["--node-config", f"{node}:node{node}.conf"]
    Path("pool.conf").touch()
    command("up", "--nodes", "3", "--config", "pool.conf", *options)


def checkpoint_on(pool, node):
    job = pool.submit(JOB | {"requirements": f'Machine == "node{node}" || NumCkpts > 0'})
    await_job(job, lambda ad: ad.get("NumCkpts"))
    job.hold()
    return job


def await_job(job, condition):
    deadline = time.monotonic() + 30
    while not condition(ad := job.ads()[0]):
        assert time.monotonic() < deadline, job.pool.why(job)
        time.sleep(0.02)
    return ad


def restart_elsewhere(pool, job):
    """With only the older processors free the job waits; it takes the newer ones at once."""
    pool.drain("node2")
    pool.drain("node3")
    job.release()
    await_job(job, lambda ad: ad["JobStatus"] == 1 and "RemoteHost" not in ad)
    command("why", str(job.cluster))
    pool.undrain("node3")
    ad = await_job(job, lambda ad: ad["NumJobStarts"] == 2)
    print(f"node2's checkpoint restarted on {ad['RemoteHost']}", flush=True)


def report(title, pool, jobs):
    slots = [ClassAd(ad) for ad in pool.status()]
    ads = [ClassAd(job.ads()[0]) for job in jobs]
    counts = [sum(slot.boolean("Requirements", target=ad) for slot in slots) for ad in ads]
    print(f"{title}: a checkpoint from each kind may restart on {counts} slots", flush=True)


def show():
    command("status", "--platforms")
    with minipool.Pool.connect() as pool:
        jobs = [checkpoint_on(pool, node) for node in KINDS]
        report("default", pool, jobs)
        restart_elsewhere(pool, jobs[1])
        pool.edit(jobs, {"CheckpointPlatformMode": "exact"})
        report("exact", pool, jobs)
        Path("pool.conf").write_text(SITE_GATE.read_text())
        command("reconfig")
        report("the site's own gate", pool, jobs)


with tempfile.TemporaryDirectory() as work:
    os.chdir(work)
    os.environ["MINIPOOL_HOME"] = f"{work}/pool"
    start_pool()
    try:
        show()
    finally:
        command("down")
