"""Wide jobs beside other users' jobs, and who may use the CPUs of a reservation."""

import pytest

from minipool.daemons.negotiator.overtaking import MAX_TRIALS, MAX_TRIALS_PER_EXECUTABLE
from minipool.protocol import negotiation as wire
from tests.negotiator.rig import Rig, job_ad, slot_ad

FLOOD = 10**9


def blocked(cpus=8, known=False, seconds=1000):
    """One long job of ann's, and one that waits for the whole pool."""
    rig = Rig([slot_ad("a", cpus)])
    rig.submit(seconds=seconds, known=known)
    rig.run(10)
    return rig, rig.submit(job_ad(cpus=cpus), seconds=1)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("width", "seconds"), [(8, 20), (5, 20), (3, 20), (8, 2)])
def test_gangs_and_serial_jobs_of_equal_users_even_out(width, seconds, known):
    rig = Rig([slot_ad("a", 8)])
    rig.submit(count=FLOOD, user="bob", seconds=5, known=known)
    gangs = []
    while rig.ctx.now < 400:
        while sum(gang.count for gang in gangs[-5:]) < 3:
            gangs.append(rig.gang(width, seconds=seconds, known=known))
        rig.run(2)
    assert rig.used["ann@localhost"] == pytest.approx(rig.used["bob@localhost"], rel=0.1)


def test_a_better_priority_may_delay_a_reservation():
    rig, _ = blocked(known=True)
    assert rig.usage(rig.submit(count=FLOOD, user="bob", seconds=5000)) == 7


def test_a_worse_priority_may_not():
    rig, wide = blocked(known=True)
    rig.accounts(submitter="bob", factor=1e5)
    rig.submit(count=FLOOD, user="bob", seconds=50)
    rig.run(1000)
    assert wide.times == [1000]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("factor", [1, 1000])
def test_a_wide_job_starts_under_the_flood_of_a_better_priority(factor, known):
    rig, wide = blocked(seconds=100)
    rig.accounts(submitter="bob", factor=factor)
    rig.submit(count=FLOOD, user="bob", seconds=7, known=known)
    rig.run(110)
    assert 100 <= wide.times[0] <= 100 + 2 * 7


def test_a_wide_job_that_had_its_turn_says_whom_it_waits_for():
    rig = Rig([slot_ad("a", 4)])
    rig.submit(count=FLOOD, user="bob", seconds=5)
    rig.gang(4, seconds=100)
    second = rig.gang(4, seconds=100)
    rig.run(120)
    busy, *_, share = rig.why(second)
    assert "expected_start" not in busy
    assert "goes to bob@localhost. A wide job waits until" in share["message"]


@pytest.mark.parametrize("known", [True, False])
def test_a_job_with_no_history_tries_only_where_the_start_is_a_guess(known):
    rig, _ = blocked(known=known)
    assert bool(rig.submit(seconds=1, known=False).starts) != known


def test_trials_are_bounded_and_end_with_the_job_that_was_waited_for():
    rig, wide = blocked(cpus=32, seconds=100)
    floods = [rig.submit(job_ad(Cmd=f"p{n}"), FLOOD, seconds=7, known=False) for n in range(9)]
    assert rig.usage(floods[0]) == MAX_TRIALS_PER_EXECUTABLE
    assert sum(map(rig.usage, floods)) == MAX_TRIALS
    rig.run(110)
    assert 100 <= wide.times[0] <= 107


def test_a_job_that_has_outlived_its_prediction_gives_no_time():
    rig = Rig([slot_ad("a", 2)])
    running = rig.submit(seconds=3000)
    (claim,) = running.starts[0][1]
    rig.tell(wire.ClaimBusy(claim.id, running.job, False, rig.ctx.wall, 5, None))
    gang, behind = rig.gang(2), rig.submit(seconds=9000)
    rig.run(15)
    for job in gang, behind:
        entry = rig.why(job)[0]
        assert "waits for job 1.0" in entry["message"] and "expected" not in entry["message"]


def test_jobs_that_overrun_are_not_spared_the_same_cpus_again_and_again():
    rig = Rig([slot_ad("a", 6)])
    for seconds in range(1, 7):
        rig.submit(job_ad(Kind=seconds), seconds=5 * seconds, known=False)
    gang, flood = rig.gang(4, seconds=1), rig.submit(count=0, seconds=30)
    flood.count, flood.predicted = FLOOD, 0.5
    rig._report(flood)
    rig.run(30 + 2 * 30)
    assert gang.starts


def test_a_reservation_that_everybody_passes_keeps_no_other_wide_job_from_one():
    rig = Rig([slot_ad("a", 4)])
    rig.submit(job_ad(Kind=1), user="cat", seconds=3)
    nice = rig.gang(4, job_ad(NiceUser=True))
    rig.submit(count=FLOOD, user="cat", seconds=5)
    rig.run(20)
    gang = rig.gang(4, user="bob", seconds=1)
    rig.run(20)
    assert gang.starts and not nice.starts
