from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.web import timeline


def runs(status, *events, now=100):
    story = [
        {"time": when, "kind": kind, "attempt": 1, "machines": ["a"], "message": ""}
        for when, kind in events
    ]
    ad = {"ClusterId": 1, "ProcId": 0, "JobStatus": status, "Story": story}
    return list(timeline.runs_of(ad, now))


def test_a_story_becomes_attempts():
    story = [(1, "held"), (2, "released"), (10, "started"), (15, "checkpointed"), (20, "evicted")]
    found = runs(2, *story, (30, "started"), (40, "suspended"), (50, "continued"))
    assert [(run.began, run.ended, run.outcome, run.checkpoints) for run in found] == [
        (10, 20, "evicted", [15]),
        (30, 100, "running", []),
    ]


def test_a_job_that_is_idle_again_is_not_drawn_as_running():
    [run] = runs(1, (10, "started"), (15, "checkpointed"))
    assert (run.ended, run.outcome) == (15, "requeued")


def test_close_checkpoints_are_drawn_as_one():
    found = runs(2, (0, "started"), *((n / 10, "checkpointed") for n in range(999)))
    [row] = timeline.lay_out(found, [], 0, 100).rows
    assert len(row.bars[0].checkpoints) == timeline.MAX_MARKS


def test_busy_machines_are_drawn_before_empty_ones():
    names = [f"{n}" for n in range(100)]
    drawn = timeline.lay_out(runs(2, (0, "started")), names, 0, 100)
    assert drawn.rows[-1].machine == "a" and drawn.machines_left_out == 101 - len(drawn.rows) > 0


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 80), st.integers(1, 20)), min_size=1, max_size=20))
def test_bars_never_overlap_and_use_the_fewest_lanes(spans):
    found = [runs(4, (at, "started"), (at + length, "succeeded"))[0] for at, length in spans]
    [row] = timeline.lay_out(found, [], 0, 100).rows
    for one, other in combinations(row.bars, 2):
        assert one.lane != other.lane or one.right <= other.left
    assert row.lanes == max(sum(a <= t < a + n for a, n in spans) for t in range(100))
