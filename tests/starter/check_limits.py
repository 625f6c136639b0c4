"""Checks that a running pool's cgroups hold: `python tests/starter/check_limits.py [MACHINE]`.

It needs only an installed minipool, and an otherwise idle node with two CPUs or more, all of which
the node offers. The node may be on another host. It exits 1 if a limit does not hold.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import minipool

HOG = "dd if=/dev/zero of=/dev/null bs=600M count=1"
STORM = """perl -e 'for $n (1..5000) { defined($p = fork) or last; $p or exec "sleep", "7654";
$made = $n } print $made'"""
SLEEPERS = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'slee[p] 7654' | wc -l"
SPIN = "for i in $(seq {}); do (while :; do :; done) & done; wait"
# The share of a CPU that one busy thread gets.
SHARE = """perl -e '$t = time; 1 while time == $t; ($u, $s) = times; 1 while time < $t + 6;
($v, $z) = times; print(($v + $z - $u - $s) / 5)'"""


class Node:
    def __init__(self, pool, machine=None):
        self.pool = pool
        slots = (ad for ad in pool.status() if machine in (None, ad["Machine"]))
        self.ad = next(slots)

    def submit(self, script, count=1, **commands):
        job = {
            "executable": "/bin/sh",
            "transfer_executable": False,
            "arguments": ["-c", " ".join(script.splitlines())],
            "requirements": f'Machine == "{self.ad["Machine"]}"',
            "request_disk": 1,
        }
        return self.pool.submit(job | commands, count=count)

    def output(self, script):
        self.submit(script, output="out").wait()
        return Path("out").read_text()


def memory(node):
    held = {}
    for name, script in (("at once", f"exec {HOG}"), ("in a child", f"{HOG}; exit 0")):
        jobs = node.submit(script, 20, request_memory=64)
        node.pool.wait(jobs)
        held[name] = sum("MB of memory" in ad.get("HoldReason", "") for ad in node.pool.ads(jobs))
        node.pool.remove(jobs)
    return set(held.values()) == {20}, f"held, of 20: {held}"


def storm(node):
    made, left = int(node.output(STORM)), int(node.output(SLEEPERS))
    return 100 < made < 5000 and not left, f"{made} of 5000 forks worked, and {left} outlived it"


def neighbour(node):
    shares = {1: [], 8: []}
    for threads in (1, 8) * 3:
        others = node.submit(SPIN.format(threads), int(node.ad["TotalCpus"]) - 1)
        while any(ad["JobStatus"] != 2 for ad in node.pool.ads(others)):
            time.sleep(0.1)
        shares[threads].append(float(node.output(SHARE)))
        node.pool.remove(others)
        node.pool.wait(others)
    one, eight = map(statistics.median, shares.values())
    return one <= 1.15 * eight, f"{one:.0%} of a CPU beside one thread, {eight:.0%} beside eight"


def main(machine=None):
    with tempfile.TemporaryDirectory() as folder:
        node = Node(minipool.Pool.connect(), machine)
        os.chdir(folder)
        print(node.ad["Machine"], "enforces:", node.ad.get("EnforcedLimits"))
        if problem := node.ad.get("LimitsProblem"):
            sys.exit(problem)
        passed = []
        for check in (memory, storm, neighbour):
            holds, what = check(node)
            print("ok  " if holds else "FAIL", f"{check.__name__}: {what}", flush=True)
            passed.append(holds)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
