"""Open MPI's helper processes end with the ranks that they serve."""

import time

from minipool.daemons.starter.process.tree import FILTER_SECONDS


def test_rank_0s_stand_in_is_not_waited_for_as_a_filter(driver, programs):
    """It has a pipe for its stdin, and is told nothing of an exit for a checkpoint."""
    script = '"$0"; touch exited; exit 85'
    command = ["/bin/sh", "-c", script, *programs.c("openmpi4")]
    (ended,) = driver.run_gang(command, [1], flavor="openmpi", checkpoint_exit_code=85)
    assert ended.exit.code == 85
    assert time.time() - (driver.work / "exited").stat().st_mtime < FILTER_SECONDS
