"""A filter that a script puts behind its output loses none of it when the script ends."""

import gzip

import pytest

from tests.harness import is_alive

SCRIPT = """
    #!/bin/bash
    sleep 1000 &
    echo $! > "stray.$_CONDOR_PROCNO"
    exec > >(sleep 0.3; tee >(gzip > "copy.$_CONDOR_PROCNO.gz"))
    seq 3000
"""
LINES = "".join(f"{number}\n" for number in range(1, 3001))


@pytest.mark.parametrize(
    "commands", [{}, {"should_transfer_files": "YES"}, {"universe": "mpi", "machine_count": 2}]
)
def test_filters_finish_and_other_leftovers_are_killed(pool, commands):
    job = pool.submit(executable=pool.write("job.sh", SCRIPT, True), output="out", **commands)
    assert pool.finish(job)["ExitCode"] == 0
    nodes = commands.get("machine_count", 1)
    assert sorted(pool.read("out").split()) == sorted(LINES.split() * nodes)
    for node in range(nodes):
        assert gzip.decompress((pool.folder / f"copy.{node}.gz").read_bytes()).decode() == LINES
        assert not is_alive(int(pool.read(f"stray.{node}")))


def test_run_passes_on_all_that_a_filter_writes(pool):
    assert pool.cli("run", "--", pool.write("job.sh", SCRIPT, True)).stdout == LINES


def test_a_leftover_that_has_the_jobs_own_input_is_no_filter(pool):
    script = "exec 3<&0; (sleep 5; echo late) <&3 & echo done"
    assert pool.cli("run", "--", "sh", "-c", script, input="").stdout == "done\n"
