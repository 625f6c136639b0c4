"""A job's `output` and `error` files, which the starter writes for it."""

import os
import signal
import subprocess

import pytest

from minipool.protocol.codes import Status
from tests.harness import needs_root, until

SCRIPT = "echo one; echo a >&2; echo two > /dev/stdout; echo b > /dev/stderr; echo three"
PLACES = {
    "in place": {},
    "sandbox": {"should_transfer_files": "YES"},
    "mpi": {"universe": "mpi", "machine_count": 1},
    "parallel": {"universe": "parallel", "machine_count": 1},
}


@pytest.mark.parametrize("place", PLACES)
def test_opening_dev_stdout_empties_nothing(pool, place):
    assert pool.finish(pool.shell(SCRIPT, output="o", error="e", **PLACES[place]))["ExitCode"] == 0
    assert (pool.read("o"), pool.read("e")) == ("one\ntwo\nthree\n", "a\nb\n")


@pytest.mark.parametrize("place", ["in place", "sandbox", "parallel"])
def test_one_file_for_both_keeps_their_order(pool, place):
    pool.finish(pool.shell(SCRIPT, output="o", error="o", **PLACES[place]))
    assert pool.read("o") == "one\na\ntwo\nb\nthree\n"


def test_output_goes_on_while_there_is_no_startd(start_pool):
    site = start_pool("--nodes", 1)
    script = "until [ -e go ]; do sleep 0.02; done; seq 200000; touch written"
    job, startd = site.shell(script, output="o"), site.pid("startd-node1")
    site.until_started(job)
    os.kill(startd, signal.SIGSTOP)
    site.write("go", "")
    until((site.folder / "written").exists)
    os.kill(startd, signal.SIGKILL)
    assert site.finish(job)["NumJobStarts"] == 1
    assert site.read("o").split() == [str(n) for n in range(1, 200001)]


@needs_root
@pytest.mark.parametrize("script", ["head -c 70000 /dev/zero; true", "yes"])
def test_output_that_does_not_fit_holds_the_job(pool, script):
    disk = pool.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small file system")
    try:
        ad = pool.finish(pool.shell(script, output="disk/o"))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert ad["JobStatus"] == Status.HELD and "disk/o: No space left" in ad["HoldReason"]
