"""Every launcher's contract: a job is isolated from its first instruction, and leaves nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from minipool.daemons.starter.process.cgroups import writable_parents
from minipool.daemons.starter.process.system import own_children
from minipool.languages.classad import ClassAd
from minipool.protocol import starter as wire
from minipool.protocol.execution import GangNode
from minipool.protocol.isolation import Isolation
from tests.harness import CRIU, needs_criu, needs_root, until
from tests.starter.driver import setup
from tests.starter.fixtures import NOBODY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMIT_KB = 64 << 10
# One process that looks at itself and exits, too soon for anything done to it from outside.
LOOK = ["/bin/cat", "/proc/self/stat", "/proc/self/status", "/proc/self/cgroup"]
HOG = ["/bin/dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1"]


def can_cap_memory():
    for parent in writable_parents()[:1]:
        controllers = Path(parent, "cgroup.subtree_control")
        return not controllers.exists() or "memory" in controllers.read_text()
    return False


needs_memory_cgroup = pytest.mark.skipif(not can_cap_memory(), reason="needs a memory cgroup")


def direct(driver, argv, isolation):
    """Or forked, where the isolation needs it."""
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
    (name,) = look(driver, launch, memory_limit_kb=LIMIT_KB)["cgroups"]
    assert name not in Path(f"/proc/{driver.pids['node0']}/cgroup").read_text()
    until(lambda: not os.path.exists(f"{writable_parents()[0]}/{name}"))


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
def test_a_job_with_no_limit_is_gathered_later_unless_cgroups_are_off(driver, cgroups):
    run = driver.spawn("sleep 60 & echo; wait", setup(cgroups=cgroups))
    pid = driver.expect(wire.Spawned, run).pid
    driver.lines(1)
    driver.inbox.clear()
    for _ in range(2):
        driver.expect(wire.Measured, run)
    assert ("/minipool-" in Path(f"/proc/{pid}/cgroup").read_text()) == cgroups


def test_isolation_is_read_from_the_job():
    job = ClassAd({"JobUmask": 0o1027, "NiceUser": True})
    assert Isolation.for_job(job, NOBODY, True, 5) == Isolation(NOBODY, True, 5, 0o027, 19)
    assert Isolation.for_job(ClassAd({"JobUmask": "x"}), None, False, 5) == Isolation(cgroups=False)


@pytest.mark.skipif(own_children() is None, reason="this kernel lists no children")
def test_a_long_list_of_children_is_read_whole():
    script = """
import os
from minipool.daemons.starter.process.system import own_children
children = [os.posix_spawn("/bin/true", ["true"], {}) for _ in range(900)]
assert own_children() == children
"""
    subprocess.run([sys.executable, "-c", script], check=True)
