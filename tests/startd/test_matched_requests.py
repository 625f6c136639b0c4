"""A job's limits are the amounts that it was matched with, however its requests are written."""

import pytest

from minipool.protocol.execution import GangNode, RunEnded, Usage
from minipool.protocol.starter import Measured, Spawn
from tests.startd.bench import Bench

GROWING = {"expr": "ifThenElse(isUndefined(MemoryUsage), 150, MemoryUsage * 3 / 2)"}


@pytest.mark.parametrize("config", ["", "NUM_SLOTS = 2"])
@pytest.mark.parametrize("gang", [None, [GangNode("node", "10.0.0.1", 1, 1)]])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_request_that_reads_the_usage_does_not_chase_it(config, gang, restarts):
    node = Bench(config)
    node.claim(Memory=150)
    node.end(node.activate(gang=gang, RequestMemory=GROWING))
    run = node.activate(gang=gang, RequestMemory=GROWING)  # the claim's second job
    node.spawned(run)
    node.report(Measured(run, Usage(memory_kb=200 * 1024)))
    if restarts:
        node.restart()
    node.report(Measured(run, Usage(memory_kb=230 * 1024)))
    node.end(run, signal=9, stopped="kill")
    assert "230 MB of memory, far over the 150 MB" in node.take(RunEnded)[-1].fault.message


def test_a_request_that_reads_the_slot_is_not_worked_out_again_on_the_smaller_one():
    node = Bench()
    node.claim(Cpus=2, Memory=4096)
    node.activate(
        RequestCpus={"expr": "TARGET.Cpus / 2"}, RequestMemory={"expr": "TARGET.Memory / 2"}
    )
    spawn = node.one(Spawn)
    assert spawn.setup.isolation.memory_limit_kb == 4096 * 1536
    assert spawn.program.environment["OMP_NUM_THREADS"] == "2"


@pytest.mark.parametrize(
    ("default", "job", "cores"),
    [
        (False, {}, 0),
        (False, {"CpuBind": "cores"}, 3),
        (True, {}, 3),
        (True, {"CpuBind": "none"}, 0),
    ],
)
def test_the_job_or_else_the_node_asks_for_the_slots_cores(default, job, cores):
    node = Bench(f"ASSIGN_CPU_AFFINITY = {default}")
    node.claim(Cpus=3)
    node.activate(**job)
    assert node.one(Spawn).setup.isolation.cores == cores
