"""kill -9 on a real pool under load."""

import os
import signal

import psutil

from tests.faults.ledger import Ledger
from tests.faults.soak import run_kills
from tests.harness import until

SIZES = ("--nodes", 2, "--cpus", 3, "--memory", 2048)


def kill(site, daemon):
    pid = site.pid(daemon)
    os.kill(pid, signal.SIGKILL)
    until(lambda: site.pid(daemon) != pid, what=f"the end of the {daemon}")


def start_lasting_jobs(site):
    """Five of the six CPUs are taken until the gate opens, by gangs that span both nodes."""
    site.cli("up", *SIZES)
    ledger = Ledger(site)
    ledger.submit("gate", universe="mpi", nodes=4)
    ledger.submit("gate")
    until(lambda: len(ledger.lines("started")) == 5)
    return ledger


def test_running_jobs_and_gangs_survive_the_loss_of_any_daemon_but_the_starter(site):
    ledger = start_lasting_jobs(site)
    for daemon in ("schedd", "negotiator", "collector", "startd-node1", "startd-node2", "master"):
        before = len(ledger.lines("started"))
        ledger.submit(0, count=150)
        until(lambda before=before: len(ledger.lines("started")) > before)
        kill(site, daemon)
    schedd = site.pid("schedd")
    site.cli("up")
    assert site.pid("schedd") == schedd, "the new master adopts what runs"
    kill(site, "schedd")
    ledger.open_gate()
    ledger.wait(timeout=60)
    assert ledger.check() == 0


def test_jobs_of_a_killed_starter_run_again_and_no_gang_is_taken_to_have_failed(site):
    ledger = start_lasting_jobs(site)
    kill(site, "starter-node1")
    until(lambda: ledger.lines("started")["1.0.0"] == 2)
    ledger.open_gate()
    ledger.wait(timeout=60)
    assert ledger.check() >= 1


def test_up_recovers_after_everything_is_killed_at_once(site):
    ledger = start_lasting_jobs(site)
    ledger.submit(0, count=300)
    until(lambda: len(ledger.lines("started")) > 20)
    daemons = site.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in daemons:
            process.send_signal(number)
    until(lambda: not site.processes())
    site.forget_client()
    site.cli("up")
    until(lambda: ledger.lines("started")["2.0.0"] == 2)
    ledger.open_gate()
    ledger.wait(timeout=60)
    assert ledger.check() >= 2
    until(lambda: not list(site.home.glob("nodes/*/execute/*.*.*.*")), what="no sandbox left")
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(site.folder)]


def test_a_short_soak(site):
    site.cli("up", *SIZES)
    assert "none lost" in run_kills(site, seconds=3, jobs=300, kills=4, seed=1)
