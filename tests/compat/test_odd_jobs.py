"""Odd attributes and empty lists of jobs give an answer, not an error."""

import pytest


@pytest.mark.parametrize("value", ["Elsewhere", "{1, 2}"])
def test_a_dag_count_that_is_no_number_does_not_break_the_queue_listing(pool, condor, value):
    counts = f"+DAG_NodesTotal = {value}\n+DAG_NodesDone = {value}"
    job = pool.submit(f"executable = /bin/true\nhold = true\n{counts}\nqueue")
    row = next(line for line in condor("q").splitlines() if f"ID: {job.cluster} " in line)
    assert row.split()[-6:] == ["_", "_", "_", "1", "1", f"{job.cluster}.0"]


def test_waiting_for_no_jobs_is_over_at_once(pool):
    pool.submit("executable = /bin/sleep\narguments = 60\nqueue")
    progress = pool.client.wait([], timeout=0)
    assert (progress.done, progress.ok, progress.total) == (True, True, 0)
    assert pool.client.fetch([]) == []
