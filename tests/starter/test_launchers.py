"""Every launcher's contract: a job is isolated from its first instruction, and leaves nothing."""

import os
import re
import sys
from pathlib import Path

import pytest

from minipool.daemons.starter.process.cgroup_parents import find_parent
from minipool.languages.classad import ClassAd
from minipool.protocol import starter as wire
from minipool.protocol.execution import GangNode
from minipool.protocol.isolation import Isolation
from tests.harness import CRIU, needs_criu, needs_root, until
from tests.starter.driver import setup
from tests.starter.fixtures import NOBODY
from tests.starter.limits import can_cap_memory, needs_memory_cgroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMIT_KB = 64 << 10
# One process that looks at itself and exits, too soon for anything done to it from outside.
LOOK = ["/bin/cat", "/proc/self/stat", "/proc/self/status", "/proc/self/cgroup"]
HOG = ["/bin/dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1"]


def direct(driver, argv, isolation):
    return driver.run(argv, setup(**isolation))


def forked(driver, argv, isolation):
    """A FIFO among its streams leaves no other way."""
    fifo = driver.work / "fifo"
    os.mkfifo(fifo)
    fifo.chmod(0o666)
    with open(fifo, "r+b", buffering=0):
        ended = driver.run(argv, setup(**isolation), stdin="fifo")
    fifo.unlink()
    return ended


def under_criu(driver, argv, isolation):
    return driver.run(argv, setup(**isolation), kind=wire.UnderCriu(CRIU))


def as_rank(driver, argv, isolation):
    gang = wire.Gang([GangNode("node0", "127.0.0.1", 1, 1)], mpi=True)
    return driver.run(argv, setup(**isolation), gang=gang)


@pytest.fixture(params=[direct, forked, pytest.param(under_criu, marks=needs_criu), as_rank])
def launch(request):
    return request.param


def look(driver, launch, **isolation):
    (driver.work / "out").unlink(missing_ok=True)  # a gang would append to it
    assert launch(driver, LOOK, isolation).exit.code == 0, driver.text("err")
    stat, *lines = driver.text().splitlines()
    status = dict(line.split(":\t") for line in lines if ":\t" in line)
    return {
        "niceness": int(stat.split()[18]),
        "umask": int(status["Umask"], 8),
        "uids": set(map(int, status["Uid"].split())),
        "cgroups": [line.rpartition("/")[2] for line in lines if "/minipool-" in line],
    }


def test_the_umask_is_the_jobs_own_and_covers_its_output(driver, launch):
    assert look(driver, launch, umask=0o027)["umask"] == 0o027
    assert (driver.work / "out").stat().st_mode & 0o777 == 0o640


def test_niceness_is_in_force_at_once_and_only_for_its_job(driver, launch):
    assert look(driver, launch, niceness=19)["niceness"] == 19
    assert look(driver, launch)["niceness"] == os.nice(0)


@needs_root
def test_the_account_is_taken_with_all_the_rest(open_driver, launch):
    isolation = {"niceness": 19, "umask": 0o027, "memory_limit_kb": LIMIT_KB}
    seen = look(open_driver, launch, account=NOBODY, **isolation)
    assert (seen["uids"], seen["niceness"], seen["umask"]) == ({NOBODY.uid}, 19, 0o027)
    assert seen["cgroups"] or not can_cap_memory()


@needs_memory_cgroup
def test_a_job_that_allocates_at_once_is_stopped_at_its_limit(driver, launch):
    assert launch(driver, HOG, {"memory_limit_kb": LIMIT_KB}).stopped == "memory"
    failed = launch(driver, ["/bin/false"], {"memory_limit_kb": LIMIT_KB})
    assert failed.stopped is None and failed.exit.code == 1
    assert launch(driver, HOG, {"memory_limit_kb": 8 * LIMIT_KB}).exit.code == 0


@needs_memory_cgroup
def test_its_cgroup_is_removed_and_never_holds_the_starter(driver, launch):
    """One that the job has left a process in is not kept for the next."""
    script = ["/bin/sh", "-c", "sleep 60 & cat /proc/self/cgroup"]
    assert launch(driver, script, {"memory_limit_kb": LIMIT_KB}).exit.code == 0
    (name,) = set(re.findall(r"/(minipool-[0-9a-f]+-\d+)\n", driver.text()))
    assert name not in Path(f"/proc/{driver.pids['node0']}/cgroup").read_text()
    until(lambda: not os.path.exists(find_parent("memory").child(name).path))


def test_nothing_outlives_the_job(driver, launch):
    """The daemon holds a FIFO open, since its pid may be of another namespace."""
    os.mkfifo(fifo := driver.work / "held")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
        script = "exec 3>held; echo up >&3; setsid env -i sleep 60 & exit 0"
        assert launch(driver, ["/bin/sh", "-c", script], {}).exit.code == 0
        assert (held.read(9), held.read(9)) == (b"up\n", b"")


@needs_memory_cgroup
def test_the_next_job_reuses_a_cgroup_unless_memory_is_still_charged_to_it(driver):
    def cgroup():
        return look(driver, direct, memory_limit_kb=LIMIT_KB)["cgroups"][0]

    until(lambda: cgroup() == cgroup())
    left = Path(f"/dev/shm/minipool-test-{os.getpid()}")
    script = f"head -c 30M /dev/zero > {left}; cat /proc/self/cgroup"
    try:
        assert driver.run(script, setup(memory_limit_kb=LIMIT_KB)).exit.code == 0
        charged = driver.text()
        assert "/minipool-" in charged and f"/{cgroup()}\n" not in charged
    finally:
        left.unlink()


@needs_memory_cgroup
@pytest.mark.parametrize("cgroups", [True, False])
def test_a_job_with_no_limit_starts_in_a_cgroup_unless_they_are_off(driver, cgroups):
    assert bool(look(driver, direct, cgroups=cgroups)["cgroups"]) == cgroups


def test_isolation_is_read_from_the_job():
    job = ClassAd({"JobUmask": 0o1027, "NiceUser": True})
    assert Isolation.for_job(job, NOBODY, True, 5) == Isolation(NOBODY, True, 5, 0o027, 19)
    assert Isolation.for_job(ClassAd({"JobUmask": "x"}), None, False, 5) == Isolation(cgroups=False)
