"""The dedicated scheduler: numbering, ending, and never deadlocking."""

import psutil

from tests.harness import until

REPORT = "echo $_CONDOR_PROCNO of $_CONDOR_NPROCS on $MINIPOOL_MACHINE"
WAIT_FOR_ALL = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}


def test_nodes_are_numbered_across_kinds(pool):
    pool.write("node.sh", '#!/bin/sh\necho "$1 $2 $_CONDOR_PROCNO/$_CONDOR_NPROCS"\n', True)
    gang = pool.submit(
        """
        universe = parallel
        executable = node.sh
        output = out.$(NODE)
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
        arguments = head $(Node)
        machine_count = 1
        requirements = Machine == "node4"
        queue
        arguments = worker $(Node)
        machine_count = 2
        requirements = Machine != "node4"
        queue
        """
    )
    assert gang.wait(30).ok
    outputs = [pool.read(f"out.{node}") for node in range(3)]
    assert outputs == ["head 0 0/3\n", "worker 1 1/3\n", "worker 2 2/3\n"]
    assert [(ad["ProcId"], ad["JobStatus"]) for ad in gang.ads()] == [(0, 4), (1, 4)]


def test_placement_and_a_shared_output_file(pool):
    pool.write("out", "stale\n")
    for placement, machines in (("pack", 2), ("spread", 4)):
        options = {"universe": "mpi", "machine_count": 4, "mpi_placement": placement}
        assert pool.shell(REPORT, output="out", **options).wait(30).ok
        lines = [line.split() for line in pool.read("out").splitlines()]
        assert sorted(line[0] for line in lines) == ["0", "1", "2", "3"]
        assert len({line[-1] for line in lines}) == machines


def test_a_parallel_job_ends_with_node_zero(pool):
    script = '[ "$_CONDOR_PROCNO" = 0 ] && exit 4; exec sleep 600'
    gang = pool.shell(script, universe="parallel", machine_count=3)
    assert gang.wait(30).failed == 1 and pool.ad(gang)["ExitCode"] == 4


def test_wait_for_all_outlasts_node_zero(pool):
    script = '[ "$_CONDOR_PROCNO" = 0 ] || until [ -e go ]; do sleep 0.02; done; echo >> ended'
    gang = pool.shell(script, universe="parallel", machine_count=2, log="log", **WAIT_FOR_ALL)
    until(lambda: "Node 0 terminated" in pool.read("log"))
    assert pool.client.progress(gang).running == 1
    pool.write("go", "")
    assert gang.wait(30).ok and pool.read("ended") == "\n\n"


def test_gangs_that_each_need_most_of_the_pool_take_turns(pool):
    gangs = [pool.shell("true", universe="mpi", machine_count=5 + n % 4) for n in range(12)]
    serial = pool.shell("true", count=40)
    assert pool.client.wait([*gangs, serial], 60).ok


def test_a_gang_too_large_blocks_nobody(pool):
    huge = pool.shell("true", universe="mpi", machine_count=9)
    assert pool.shell("true", universe="mpi", machine_count=8).wait(30).ok
    assert pool.json("why", huge.cluster)["reasons"][0]["code"] == "gang_too_large"
    pool.cli("edit", huge.cluster, "machine_count=2")
    assert huge.wait(30).ok


def test_a_gang_is_suspended_continued_and_vacated_as_one(pool):
    gang = pool.shell("echo $$ >> pids; exec sleep 600", universe="parallel", machine_count=3)
    until(lambda: len(pool.read("pids").split()) == 3)
    ranks = [psutil.Process(int(pid)) for pid in pool.read("pids").split()]
    pool.cli("suspend", gang.cluster)
    until(lambda: all(rank.status() == psutil.STATUS_STOPPED for rank in ranks))
    assert pool.ad(gang)["JobStatus"] == 7
    pool.cli("continue", gang.cluster)
    until(lambda: all(rank.status() != psutil.STATUS_STOPPED for rank in ranks))
    pool.cli("vacate", gang.cluster)
    until(lambda: len(pool.read("pids").split()) == 6)
    assert not any(rank.is_running() for rank in ranks)
    assert [entry["code"] for entry in pool.client.why(gang)["evictions"]] == ["vacated"]


def test_unused_claims_are_kept_for_their_timeout_but_yield_to_work(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 1, config="UNUSED_CLAIM_TIMEOUT = 0\n")
    assert site.shell("true", universe="mpi", machine_count=2).wait(30).ok
    until(lambda: len(site.client.status('State == "Claimed" && Activity == "Idle"')) == 2)
    assert site.shell("true", count=4).wait(30).ok
    site.write("pool.conf", "UNUSED_CLAIM_TIMEOUT = 1\n")
    site.cli("reconfig")
    assert site.shell("true", universe="mpi", machine_count=2).wait(30).ok
    until(lambda: not site.client.status('State == "Claimed"'))
