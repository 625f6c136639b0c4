"""What the schedd reports of jobs' use, and what it gathers from the nodes of a running one."""

import pytest

from minipool.errors import MinipoolError
from minipool.protocol import execution
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Hold
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId
from minipool.protocol.requests import Inspect
from minipool.runtime.core.context import Caller
from tests.schedd.rig import ADMIN, Rig

ANN, BOB = Principal("user", "ann"), Principal("user", "bob")
GANG = "universe = mpi\nmachine_count = 2\nmpi_ranks_per_slot = 2\nrequest_cpus = 2\nqueue"


def used(cpu, megabytes, **more):
    return execution.Usage(cpu, 0.0, megabytes * 1024, **more)


def end(rig, machine, run, usage, exit=execution.Exit(0), **fields):  # noqa: B008
    rig.hear(machine, execution.RunEnded(run, exit, usage, False, **fields))


def run_one(rig, machine, seconds, usage, **fields):
    [order] = rig.start(machine)
    rig.advance(seconds)
    end(rig, machine, order.run, usage, **fields)


def rows(rig, who=ADMIN, **fields):
    return {row["name"]: row for row in rig.ask("ReportUsage", who, **fields)["rows"]}


def pick(row, *names):
    return tuple(row[name] for name in names)


def test_a_cluster_is_summed_over_the_queue_and_history():
    rig = Rig()
    rig.submit("request_cpus = 4\nrequest_memory = 2G\nrequest_gpus = 1\nqueue 4")
    run_one(rig, "a", 10, used(10, 100, gpus=0.5, gpu_memory_mb=700))
    run_one(rig, "b", 10, used(18, 500, gpus=0.1, gpu_memory_mb=300))
    row = rows(rig, job=(1, None))["1"]
    assert pick(row, "jobs", "cpus", "requested_cpus", "cpu_seconds") == (2, 1.4, 4, 28)
    assert pick(row, "memory_mb", "requested_memory_mb") == (500, 2048)
    assert pick(row, "gpus", "requested_gpus", "gpu_memory_mb") == (0.3, 1, 700)
    assert row["sufficient"] == {"request_cpus": 2, "request_memory": 576, "jobs": 2}
    assert rows(rig, job=(1, 0))["1.0"]["memory_mb"] == 100
    assert rows(rig, job=(1, 3)) == {}


@pytest.mark.parametrize("code", [Hold.OUT_OF_RESOURCES, Hold.EXECUTE_DURATION])
def test_no_request_is_said_to_suffice_for_a_job_stopped_at_its_limit(code):
    rig = Rig()
    rig.submit("request_memory = 200\nqueue 2")
    run_one(rig, "a", 5, used(1, 50))
    run_one(rig, "a", 5, used(1, 300), exit=None, fault=execution.Fault(code, 0, "too much"))
    assert pick(rows(rig, job=(1, None))["1"], "sufficient", "stopped_at_limit") == (None, 1)
    rig.act("remove", 1, 1)
    assert pick(rows(rig, job=(1, None))["1"], "sufficient", "stopped_at_limit") == (None, 1)


def test_each_attempt_counts_on_its_own_machine_and_in_its_own_period():
    rig = Rig()
    rig.submit()
    [order] = rig.start("a")
    rig.advance(20)
    rig.act("hold", 1)
    end(rig, "a", order.run, used(20, 900), exit=None, evicted=Cause("held", "held"))
    rig.advance(30)
    rig.act("release", 1)
    run_one(rig, "b", 10, used(5, 100))
    rig.restart()
    by_machine = rows(rig, by="machine")
    assert [pick(by_machine[m], "seconds", "cpu_seconds") for m in "ab"] == [(20, 20), (10, 5)]
    assert rows(rig, since=rig.ctx.wall - 50)["1"]["cpu_seconds"] == 15
    assert rows(rig, since=rig.ctx.wall + 1) == {}
    assert rows(rig, job=(1, None))["1"]["sufficient"]["request_memory"] >= 900


def test_a_job_that_runs_again_and_again_keeps_a_bounded_record(monkeypatch):
    monkeypatch.setattr("minipool.daemons.schedd.model.usage.MAX_SEPARATE_USES", 2)
    rig = Rig()
    rig.submit("on_exit_remove = false\nqueue")
    for _ in range(5):
        run_one(rig, "a", 20, used(2, 10))
    assert len(rig.core.state.queue.clusters[1].jobs[0].record.uses) <= 2
    assert pick(rows(rig, job=(1, 0))["1.0"], "seconds", "cpu_seconds") == (100, 10)


def test_of_another_user_only_requests_and_times_are_shown():
    rig = Rig()
    for who in (ANN, BOB):
        rig.submit("request_cpus = 2\nqueue", who)
        run_one(rig, "a", 10, used(7, 100))
    names = ("requested_cpu_seconds", "cpu_seconds", "cpus", "memory_mb")
    seen = rows(rig, ANN, by="user")
    assert pick(seen["ann"], *names) == (20, 7, 0.7, 100)
    assert pick(seen["bob"], *names) == (20, None, None, None)
    assert rows(rig, by="user")["bob"]["cpu_seconds"] == 7
    assert list(rows(rig, ANN, by="cluster")) == ["1"]
    assert rows(rig, ANN, by="machine")["a"]["jobs"] == 1
    with pytest.raises(MinipoolError, match="belongs to bob"):
        rig.ask("ReportUsage", ANN, job=(2, None))


def test_each_node_of_a_running_gang_is_listed_for_its_owner():
    rig = Rig()
    rig.submit(GANG, ANN)
    orders = rig.start("a", "b")
    rig.advance(10)
    for machine, order, cpu in zip("ab", orders, (20, 1), strict=True):
        rig.hear(machine, execution.RunUsage(order.run, used(cpu, 64, cpus_now=cpu / 20)))
    rig.advance(4)
    names = ("node", "machine", "cpus", "cpus_now", "requested_cpus", "age_seconds")
    listed = [pick(row, *names) for row in rig.ask("ReportUsage", ANN)["running"]]
    assert listed == [(0, "a", 2, 1, 2, 4), (1, "b", 0.1, 0.05, 2, 4)]
    assert rig.ask("ReportUsage", BOB)["running"] == []


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ("finalizing finalizing running gone", "finalizing finalizing running gone"),
        ("finalizing finalizing before_init", "initializing initializing before_init"),
        ("before_init before_init before_init gone", "running running running gone"),
        ("running finalizing", "running finalizing unknown unknown"),
    ],
)
def test_the_nodes_answers_are_put_together_and_a_silent_node_is_named(reported, expected):
    rig = Rig()
    rig.submit(GANG)
    rig.start("a", "b")
    rig.core.on_request(Caller(b"route", -1, ADMIN), Inspect(job=JobId(1, 0)))
    rig.turn()
    ranks = [{"role": "rank", "number": n, "state": s} for n, s in enumerate(reported.split())]
    for question in rig.take(execution.InspectRun):
        if own := ranks[2 * question.run.node :][:2]:
            rig.hear("ab"[question.run.node], question.answer(own))
    rig.advance(4)
    assert " ".join(rank["state"] for rank in rig.replies[-1][1]) == expected


def test_stacks_are_for_the_owner_alone():
    rig = Rig()
    rig.submit(who=ANN)
    rig.start("a")
    for who in (BOB, ADMIN):
        with pytest.raises(MinipoolError, match="belongs to ann"):
            rig.ask("Inspect", who, job=(1, 0), stacks=True)
    assert not rig.take(execution.InspectRun)
