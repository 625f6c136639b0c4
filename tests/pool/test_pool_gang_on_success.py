"""Under `when_to_transfer_output = ON_SUCCESS`, a gang's outputs come home only if it succeeds."""

import pytest

from minipool.protocol.codes import Status
from tests.harness import until

GANG = {"machine_count": 3, "should_transfer_files": "YES", "when_to_transfer_output": "ON_SUCCESS"}


def gang(site, universe, ends):
    """Each node writes its result, and then takes its own way among `ends`."""
    for node in range(3):
        site.write(f"result.{node}", "good\n")
    ways = " ".join(f"{node}) {end};;" for node, end in enumerate(ends))
    script = f"echo new > result.$_CONDOR_PROCNO; case $_CONDOR_PROCNO in {ways} esac"
    site.write("job.sh", f"#!/bin/sh\n{script}\n", executable=True)
    return {"executable": "job.sh", "universe": universe, **GANG}


def results(site):
    return [site.read(f"result.{node}").strip() for node in range(3)]


@pytest.mark.parametrize(
    ("universe", "ends", "code"),
    [
        ("mpi", ["exit 0", "exit 0", "sleep 0.3; exit 3"], 3),
        ("mpi", ["exec sleep 600", "exit 0", "sleep 0.3; exit 3"], 3),
        ("mpi", ["exit 0", "exit 0", "sleep 0.3"], 0),
        ("parallel", ["sleep 0.3; exit 3", "exit 0", "exec sleep 600"], 3),
    ],
)
def test_the_outputs_follow_the_whole_gangs_exit(pool, universe, ends, code):
    assert pool.finish(pool.submit(**gang(pool, universe, ends)))["ExitCode"] == code
    assert results(pool) == ["good" if code else "new"] * 3


def test_nodes_that_outlive_a_good_node_0_bring_their_outputs(pool):
    ready = pool.folder / "ready"
    ends = [f"until [ -e {ready}1 -a -e {ready}2 ]; do sleep 0.02; done"]
    ends += [f"touch {ready}{node}; exec sleep 600" for node in (1, 2)]
    assert pool.submit(**gang(pool, "parallel", ends)).wait(60).ok
    assert results(pool) == ["new"] * 3


def test_a_node_that_waits_for_the_others_ends_with_a_removed_gang(pool):
    ends = ["exec sleep 600", f"touch {pool.folder}/done", "exec sleep 600"]
    job = pool.submit(**gang(pool, "parallel", ends))
    until((pool.folder / "done").exists)
    pool.client.remove(job)
    assert pool.finish(job)["JobStatus"] == Status.REMOVED and results(pool) == ["good"] * 3


def test_a_node_that_waits_for_the_others_does_not_hold_up_their_checkpoint(pool):
    ends = ["[ -e again ] && exit; touch again; sleep 0.3; exit 85", "exit 0", "exit 0"]
    job = pool.submit(**gang(pool, "parallel", ends), checkpoint_exit_code=85)
    assert job.wait(60).ok and results(pool) == ["new"] * 3
