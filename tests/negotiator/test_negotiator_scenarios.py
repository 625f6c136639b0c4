"""The idle MPI job and the unexplained evictions, on real pools, from the examples' own files."""

import os
import re

from tests.harness import EXAMPLES, needs_cc, until


def run_example(site, name):
    """What the script shows for each command."""
    parts = site.run("sh", EXAMPLES / name / "run.sh").split("\n$ ")
    return {command: text for command, _, text in (part.partition("\n") for part in parts)}


def holds(text, *patterns):
    for pattern in patterns:
        assert re.search(pattern, text, re.DOTALL), f"{pattern} is not in:\n{text}"


@needs_cc
def test_the_mpi_job_that_never_starts(site):
    shown = run_example(site, "scenario1-idle-mpi")
    assert shown["minipool status"].count("Owner") == 3
    holds(shown["cat cpi.0.out"], r"3\.14159")
    holds(
        shown["minipool why 2"],
        r"START on node2 and node3 \(\S+worker.conf:3\) requires Scheduler =\?=",
        r"START on node1 \(\S+head.conf:2\) requires KeyboardIdle > 15 \* 60.*175.*12 min 6 s",
    )
    holds(shown["minipool why 3"], "needs 3 slots", "only 2 can serve", "node1.*KeyboardIdle")
    for command in ("minipool why 4", "minipool doctor"):
        holds(shown[command], '@head"', '@head.lab.example"', "worker.conf:2")
    holds(shown["minipool doctor"], "MPI_CONDOR_RSH_PATH has no effect")


def test_the_evictions_that_nobody_could_explain(site):
    shown = run_example(site, "scenario2-evictions")
    for command in ("minipool why 1", "cat heavy.log"):
        holds(
            shown[command],
            r"light\S+ \(priority 500.00\) displaced heavy\S+ \(priority \d+.*priority.conf:2",
            r'PREEMPT = .*desktop.conf:7.*Activity = "Suspended".*Run time lost: \d+ s',
        )
    events = re.findall(r"^(00[145]|01[01]) ", shown["cat heavy.log"], re.MULTILINE)
    # No 005: a second attempt that met the first one's files would have ended at once.
    assert events[:7] == ["001", "004", "001", "010", "011", "010", "004"]
    holds(
        shown["minipool doctor"],
        r"PREEMPT \(\S+desktop.conf:7\)",
        r"SUSPEND \(\S+desktop.conf:5\)",
        r"PREEMPTION_REQUIREMENTS \(\S+priority.conf:2\)",
    )


def test_a_gang_outranks_a_serial_job_which_then_runs_again_without_overlap(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1, config="RANK = Scheduler =!= undefined")
    serial = site.shell("flock -n lock sleep 600")
    site.until_started(serial)
    assert site.shell("flock -n lock true", universe="parallel", machine_count=1).wait(30).ok
    site.until_started(serial, 2)
    (eviction,) = site.client.why(serial)["evictions"]
    assert eviction["code"] == "rank_preemption"
    holds(eviction["message"], r"at 1, above .* at 0: RANK \(\S+pool.conf:1\)")


def test_a_short_job_fills_the_gap_before_a_wide_gang(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 1)
    blocker = site.shell("until [ -e go ]; do sleep 0.02; done", estimated_runtime="10m")
    site.until_started(blocker)
    on_node_0 = "[ $_CONDOR_PROCNO != 0 ] || echo wide >> order"
    wide = site.shell(on_node_0, universe="parallel", machine_count=2)
    long = site.shell("echo long >> order", estimated_runtime="2h")
    assert site.shell("echo short >> order", estimated_runtime="1m").wait(30).ok
    assert site.client.why(wide)["reasons"][0]["code"] == "gang_waiting"
    until(
        lambda: f"after job {blocker.cluster}.0" in site.client.why(wide)["reasons"][0]["message"]
    )
    assert until(lambda: site.ad(wide).get("ExpectedStartDate")) > site.ad(wide)["QDate"] + 500
    site.write("go", "")
    assert site.client.wait([wide, long], 30).ok
    assert site.read("order").split() == ["short", "wide", "long"]


def test_a_gang_and_a_newcomer_start_despite_endless_serial_jobs(pool):
    flood = pool.shell("sleep 0.1", count=100_000)
    until(lambda: pool.client.progress(flood).succeeded > 8)
    assert pool.shell("true", universe="parallel", machine_count=8).wait(30).ok
    assert pool.shell("true", accounting_group="newcomer").wait(30).ok
    assert pool.client.progress(flood).idle > 90_000


def test_accounts_survive_a_killed_negotiator(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 4, config="PRIORITY_HALFLIFE = 1000")
    job = site.shell("sleep 600", request_cpus=4)
    site.until_started(job)
    user = site.ad(job)["User"]
    (before,) = site.client.priorities(user, factor=7)
    os.kill(killed := site.pid("negotiator"), 9)
    until(lambda: site.pid("negotiator") not in (None, killed))
    waiting = site.shell("true")
    assert site.client.why(waiting)["reasons"][0]["code"] == "resources"
    (after,) = site.client.priorities()
    assert (after["PriorityFactor"], after["WeightedResourcesUsed"]) == (7, 4)
    assert after["WeightedAccumulatedUsage"] >= before["WeightedAccumulatedUsage"] > 0
