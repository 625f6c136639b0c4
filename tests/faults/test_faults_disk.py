"""A full disk under the queue, stored data from a newer release, and what a long life leaves."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from minipool.errors import MinipoolError
from tests.faults.ledger import Ledger
from tests.harness import until

IMAGE_SIZE = 6  # an event that comes again whenever a job has grown


@pytest.fixture
def small_home(site):
    site.home.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", site.home]
    if os.geteuid() != 0 or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield site
    site.forget_client()
    site.cli("down")
    errors, logs = site.internal_errors(), site.daemon_logs()
    subprocess.run(["umount", "--lazy", site.home], check=True)
    assert not errors, logs


def fill(path):
    with open(path, "ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(65536))


def test_on_a_full_disk_results_and_removals_go_on_and_submits_are_refused(small_home):
    site, filler = small_home, small_home.home / "filler"
    site.cli("up", "--cpus", 2)
    ledger = Ledger(site)
    running = ledger.submit("gate", count=2)
    waiting = ledger.submit(0, count=3)
    unwanted = site.shell("true", count=500, hold=True)
    until(lambda: len(ledger.lines("started")) == 2)
    fill(filler)
    assert site.client.remove(unwanted).changed == 500
    with pytest.raises(MinipoolError, match=r"is full.*Nothing was queued"):
        site.shell("true")
    fill(filler)
    os.kill(schedd := site.pid("schedd"), signal.SIGKILL)
    until(lambda: site.pid("schedd") not in (schedd, None))
    ledger.open_gate()
    assert site.client.wait(running, timeout=30).succeeded == 2
    assert "is full" in site.client.why(waiting.cluster)["reasons"][0]["message"]
    assert "is full" in site.cli("q").stdout
    filler.unlink()
    assert site.client.wait(waiting, timeout=30).succeeded == 3
    assert site.client.wait(site.shell("true"), timeout=30).succeeded == 1
    assert {n for (event, *_), n in ledger.events().items() if event != IMAGE_SIZE} == {1}
    sizes = re.findall(r"^006 (\S+) .* (\d+)$", site.read("jobs.log"), re.MULTILINE)
    assert len(set(sizes)) == sum(n for (e, *_), n in ledger.events().items() if e == IMAGE_SIZE)


def make_newer(path):
    if path.suffix == ".db":
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


def test_data_from_a_newer_release_is_refused_untouched(site):
    site.cli("up", "--nodes", 1)
    site.client.wait(site.shell("true"))
    site.client.drain("node1")
    site.forget_client()
    site.cli("down")
    stored = ["state/queue.db", "state/accounts.json", "layout.json", "contact.json"]
    for path in (site.home / name for name in [*stored, "nodes/node1/drain.json"]):
        original = path.read_bytes()
        make_newer(path)
        newer = path.read_bytes()
        done = site.cli("up", check=False)
        assert done.returncode and f"{path} was written by a newer minipool" in done.stderr
        assert path.read_bytes() == newer and not site.processes()
        path.write_bytes(original)
    site.cli("up")
    assert len(site.client.history()) == 1


def test_logs_rotate_and_take_stderr_with_them(start_pool):
    site = start_pool("--nodes", 1, config="MAX_DEFAULT_LOG = 2000")
    for _ in range(30):
        site.client.drain("node1")
        site.client.undrain("node1")
    logs = sorted(site.home.glob("log/startd-node1.log*"))
    assert len(logs) == 2 and all(log.stat().st_size <= 2000 for log in logs)
    if os.path.exists(stderr := f"/proc/{site.pid('startd-node1')}/fd/2"):
        until(lambda: os.readlink(stderr) == str(logs[0]))


def test_a_restart_clears_the_spool_and_output_of_jobs_that_have_left(start_pool):
    site = start_pool()
    in_use, abandoned, fresh = (Path(site.client.home.make_output_folder()) for _ in range(3))
    held = site.shell("true", hold=True, output=str(in_use / "out"))
    for folder in (in_use, abandoned):
        os.utime(folder, (0, 0))
    ended = site.finish(site.shell("true"))["ClusterId"]
    kept, stray = (site.home / f"spool/{n}/0/checkpoints/1-1" for n in (held.cluster, ended))
    kept.mkdir(parents=True)
    stray.mkdir(parents=True)
    os.kill(site.pid("schedd"), signal.SIGKILL)
    until(lambda: not ((site.home / "spool/77").exists() or abandoned.exists()))
    assert kept.exists() and in_use.exists() and fresh.exists()


def test_with_the_reserve_gone_too_a_submit_is_refused_and_nothing_is_lost(small_home):
    site, filler = small_home, small_home.home / "filler"
    site.cli("up", "--cpus", 1)
    ledger = Ledger(site)
    ledger.submit("gate")
    until(lambda: ledger.lines("started"))
    os.truncate(site.home / "state/reserve", 0)
    fill(filler)
    with pytest.raises(MinipoolError, match="is full"):
        site.shell("true", count=5000, log="other.log")
    ledger.open_gate()
    until(lambda: ledger.lines("finished"))
    filler.unlink()
    ledger.wait(timeout=60)
    assert ledger.check() == 0
