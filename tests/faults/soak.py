"""Long runs on a real pool: `python -m tests.faults.soak kills`, or `level`. See --help."""

import contextlib
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import psutil

from minipool.errors import MinipoolError
from minipool.membership.ownership import live_daemons
from minipool.system.home import Home
from tests.faults.ledger import Ledger
from tests.harness import Site

NODES = ("--nodes", 3, "--cpus", 2, "--memory", 2048)
# From the middle of a run to its end. Caches, all bounded, fill up in the first half.
LEVEL_MEMORY_MB, LEVEL_DESCRIPTORS = 2, 2


@contextlib.contextmanager
def own_pool():
    """Its folder is kept if the run fails."""
    root = Path(tempfile.mkdtemp(prefix="minipool-soak-"))
    (root / "work").mkdir()
    site = Site(root / "home", root / "work")
    print(f"Working in {root}", flush=True)
    site.cli("up", *NODES)
    try:
        yield site
    finally:
        site.forget_client()
        site.cli("down")
    assert not site.internal_errors(), site.internal_errors()
    shutil.rmtree(root)


def kill_one(site, chance):
    """Returns what kind of daemon it was. A master is replaced as a person would, with `up`."""
    name, pid = chance.choice(sorted(live_daemons(Home(site.home)).items()))
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    if name == "master":
        while site.pid("master") == pid:
            time.sleep(0.01)
        site.cli("up")
    return name.partition("-")[0]


def run_kills(site, seconds, jobs, kills, seed):
    ledger, chance, killed = Ledger(site), random.Random(seed), Counter()
    began = time.monotonic()
    for step in range(kills):
        gang = "mpi" if step % 3 == 0 else "parallel"
        ledger.submit(chance.choice((1, 3)), universe=gang, nodes=chance.choice((2, 3)))
        ledger.submit(2, count=2)
        ledger.submit(0, count=-(-jobs // kills))
        time.sleep(chance.random() ** 2)
        killed[kill_one(site, chance)] += 1
        time.sleep(max(0, began + (step + 1) * seconds / kills - time.monotonic()))
    ledger.wait(timeout=600)
    again = ledger.check()
    gangs = sum(nodes > 1 for nodes in ledger.nodes.values())
    return (
        f"{len(ledger.nodes):,} jobs ({gangs} gangs) in {time.monotonic() - began:.0f} s: none "
        f"lost, none recorded twice, {again} run again. {kills} kills: {dict(killed)}"
    )


def footprints(site):
    """Each daemon's resident megabytes and open descriptors."""
    daemons = {name: psutil.Process(pid) for name, pid in live_daemons(Home(site.home)).items()}
    return {name: (p.memory_info().rss / 2**20, p.num_fds()) for name, p in sorted(daemons.items())}


def run_level(site, jobs, rounds=20):
    commands = {"executable": "/bin/true", "transfer_executable": False, "log": "jobs.log"}
    samples = []
    for _ in range(rounds):
        clusters = [site.submit(count=jobs // rounds // 10, **commands) for _ in range(10)]
        clusters.append(site.submit(universe="parallel", machine_count=2, **commands))
        progress = site.client.wait([each.cluster for each in clusters])
        if progress.succeeded != progress.total:
            raise MinipoolError(f"Not every job succeeded: {progress}")
        time.sleep(2.5)  # for user logs to be flushed and closed
        samples.append(footprints(site))
    first, middle, last = samples[0], samples[rounds // 2 - 1], samples[-1]
    print(f"MB / descriptors after {jobs // rounds:,}, {jobs // 2:,} and {jobs:,} jobs")
    for name in last:
        cells = (f"{each[name][0]:6.1f} / {each[name][1]:<3}" for each in (first, middle, last))
        print(f"{name:16}", *cells)
    for name, (memory, descriptors) in last.items():
        assert memory <= middle[name][0] + LEVEL_MEMORY_MB, f"the {name}'s memory grows"
        assert descriptors <= middle[name][1] + LEVEL_DESCRIPTORS, f"the {name} leaks descriptors"


@click.group()
def main():
    """Long runs on a throwaway pool."""


@main.command("kills")
@click.option("--seconds", default=600, show_default=True)
@click.option("--jobs", default=20_000, show_default=True)
@click.option("--kills", default=150, show_default=True)
@click.option("--seed", default=1, show_default=True)
def kills_command(**options):
    """Kills random daemons under load, and then accounts for every job."""
    with own_pool() as site:
        print(run_kills(site, **options))


@main.command("level")
@click.option("--jobs", default=200_000, show_default=True)
def level_command(jobs):
    """Runs many jobs, and checks that no daemon grows."""
    with own_pool() as site:
        run_level(site, jobs)


if __name__ == "__main__":
    main()
