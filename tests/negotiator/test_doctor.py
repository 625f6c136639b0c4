"""`minipool doctor`, on real pools."""

from tests.harness import until

FAULTS = """
PREEMPT = KeybordIdle < 60
KILL = False && LoadAvg > 1
RANK = Owner == "ann"
SYSTEM_PERIODIC_REMOVE = NumJobStarts > 5
NEGOTIATOR_INTERVALL = 3
Shared = 4
"""


def about_settings(report):
    """The findings that do not depend on what the test's host has."""
    return [
        each for each in report["findings"] if each["code"] not in ("no_gpus", "probing", "limits")
    ]


def test_the_default_pool_is_healthy(pool):
    report = pool.json("doctor")
    assert report["ok"] and about_settings(report) == []


def test_each_fault_is_named_with_its_line(start_pool):
    nodes = {
        1: "START = TotalCpus > $(Shared)",
        2: 'START = Scheduler =?= "DedicatedScheduler@elsewhere"',
    }
    site = start_pool("--nodes", 2, "--cpus", 1, config=FAULTS, node_configs=nodes)
    site.env["MPI4PY_LIBMPI"] = str(site.folder / "no-such-library.so")
    report = site.json("doctor")
    found = {
        (each["code"], each["setting"], each["origin"].rpartition("/")[2], *each["machines"])
        for each in about_settings(report)
    }
    assert found == {
        ("can_evict", "PREEMPT", "pool.conf:1", "node1", "node2"),
        ("can_evict", "RANK", "pool.conf:3", "node1", "node2"),
        ("can_evict", "SYSTEM_PERIODIC_REMOVE", "pool.conf:4"),
        ("undefined_attribute", "PREEMPT", "pool.conf:1", "node1", "node2"),
        ("misspelt_setting", "NEGOTIATOR_INTERVALL", "pool.conf:5"),
        ("never_starts", "START", "node1.conf:1", "node1"),
        ("dedicated_scheduler_name", "START", "node2.conf:1", "node2"),
        ("broken_mpi", "", ""),
    }
    messages = " ".join(each["message"] for each in report["findings"])
    assert "did you mean KeyboardIdle?" in messages
    assert "no-such-library.so" in messages
    assert not report["ok"]


def test_a_node_that_has_gone_is_named(start_pool):
    site = start_pool("--nodes", 2, node_configs={2: "STARTD_NOCLAIM_SHUTDOWN = 1"})
    until(lambda: "node2" not in {ad["Name"] for ad in site.client.daemons()})
    [finding] = about_settings(site.json("doctor"))
    assert (finding["code"], finding["machines"]) == ("daemon_down", ["node2"])


def test_without_a_pool(site):
    assert "No pool is running" in site.cli("doctor", check=False).stderr
