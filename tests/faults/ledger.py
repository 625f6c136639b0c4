"""Jobs that keep their own record of running, and the check of it against the pool's."""

import re
from collections import Counter

# A second live attempt finds the lock taken. The lock goes with the last process that holds it.
SCRIPT = """#!/bin/sh
name=$MINIPOOL_JOB.$_CONDOR_PROCNO
if [ "$1" != 0 ]; then
    exec 9>"locks/$name"
    if command -v flock >/dev/null && ! flock -n 9; then echo "$name" >>overlaps; fi
fi
echo "$name" >>started
[ "$1" = 0 ] || [ "$1" = gate ] || sleep "$1"
while [ "$1" = gate ] && [ ! -e gate ]; do sleep 0.05; done
echo "$name" >>finished
"""
MPI_PROGRAM = """#!/usr/bin/env python3
import os, sys, time
from mpi4py import MPI

def note(file):
    with open(file, "a") as record:
        print(f"{os.environ['MINIPOOL_JOB']}.{os.environ['_CONDOR_PROCNO']}", file=record)

world, wait = MPI.COMM_WORLD, sys.argv[1]
note("started")
end = time.monotonic() + (600 if wait == "gate" else float(wait))
while not world.allreduce(time.monotonic() > end or os.path.exists("gate"), MPI.LOR):
    time.sleep(0.05)
note("finished")
"""
EVENT = re.compile(r"(\d{3}) \((\d+)\.(\d+)\.(\d+)\) [^\n]*\n(?:\t[^\n]*\n)*\.\.\.\n")


class Ledger:
    def __init__(self, site):
        self.site = site
        self.nodes = {}  # of each acknowledged job
        site.write("job.sh", SCRIPT, executable=True)
        site.write("job.py", MPI_PROGRAM, executable=True)
        (site.folder / "locks").mkdir()

    def submit(self, wait, count=1, universe="vanilla", nodes=1, token=None):
        """`wait` is in seconds, or "gate" to run until `open_gate`."""
        commands = {
            "universe": universe,
            "executable": "job.py" if universe == "mpi" else "job.sh",
            "arguments": str(wait),
            "log": "jobs.log",
            "request_memory": 128,
            "should_transfer_files": "NO",
        }
        if universe != "vanilla":
            commands |= {"machine_count": nodes, "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
        jobs = self.site.client.submit(commands, count, cwd=str(self.site.folder), token=token)
        self.nodes.update({(jobs.cluster, proc): nodes for proc in range(count)})
        return jobs

    def open_gate(self):
        self.site.write("gate", "")

    def lines(self, name):
        return Counter(self.site.read(name).split())

    def events(self):
        """Counts of (event, cluster, proc, node). The log must hold nothing but whole events."""
        text = self.site.read("jobs.log")
        assert not (torn := EVENT.sub("", text)), f"the log is torn: {torn[:500]!r}"
        return Counter(tuple(map(int, found)) for found in EVENT.findall(text))

    def wait(self, timeout):
        self.site.client.wait(sorted({cluster for cluster, _ in self.nodes}), timeout=timeout)

    def check(self):
        """Once every job has ended. Returns how many were started more than once."""
        names = ["ClusterId", "ProcId", "JobStatus", "ExitCode", "ExitReason", "NumJobStarts"]
        queued = self.site.client.query(attributes=[*names, "HoldReason"])
        assert not queued, f"still in the queue: {queued[:5]}"
        history = self.site.client.history(attributes=names)
        recorded = Counter((ad["ClusterId"], ad["ProcId"]) for ad in history)
        assert recorded == Counter(self.nodes.keys()), "a job is lost, or recorded twice"
        failed = [ad for ad in history if (ad["JobStatus"], ad.get("ExitCode")) != (4, 0)]
        assert not failed, f"these did not succeed: {failed[:5]}"
        assert not self.lines("overlaps"), f"two attempts at once: {self.lines('overlaps')}"
        events, finished = self.events(), self.lines("finished")
        for ad in history:
            job = cluster, proc = ad["ClusterId"], ad["ProcId"]
            assert events[0, *job, 0] == events[5, *job, 0] == 1, f"the log of {job} is wrong"
            assert 1 <= events[1, *job, 0] <= ad["NumJobStarts"], f"the log of {job} is wrong"
            for node in range(self.nodes[job]):
                assert finished[f"{cluster}.{proc}.{node}"], f"{job} ended without finishing"
        return len({name.rpartition(".")[0] for name, n in self.lines("started").items() if n > 1})
