"""Whole schedules: starvation, agreement with textbook policies, and the published figures."""

import random
from itertools import accumulate

import pytest

from minipool.scheduling.planning import POLICIES
from minipool.scheduling.replay.engine import replay
from minipool.scheduling.replay.metrics import measure
from minipool.scheduling.replay.swf import read_swf
from minipool.scheduling.replay.workload import TraceJob, Workload
from tests.harness import CASES

KTH = CASES / "KTH-SP2.swf"


def starts_of(jobs, cpus, policy="default"):
    workload = Workload.of(jobs, cpus, len(jobs), "test")
    return dict(zip(workload.jobs, replay(workload, POLICIES[policy]), strict=True))


def random_workload(seed):
    rng = random.Random(seed)
    jobs = []
    for submitted in accumulate(rng.randrange(40) for _ in range(150)):
        run_time = rng.randint(1, 100)
        width, user = rng.choice([1, 1, 2, 3, 8, 16]), rng.choice("abc")
        jobs.append(TraceJob(submitted, run_time, width, rng.choice([run_time, 100, 300]), user))
    return Workload(jobs, 16)


@pytest.mark.parametrize("blocker_stated", [20, None, 3])
@pytest.mark.parametrize("gang_stated", [None, 600])
@pytest.mark.parametrize("stream_stated", [1, None, 0.1, 3600])
@pytest.mark.parametrize("wide_is_gang", [True, False])
def test_a_stream_of_small_jobs_does_not_delay_a_wide_one(
    blocker_stated, gang_stated, stream_stated, wide_is_gang
):
    blocker = TraceJob(0, 20, 1, blocker_stated, executable="blocker", gang=False)
    wide = TraceJob(1, 5, 4, gang_stated, executable="wide", gang=wide_is_gang)
    short = TraceJob(4, 2, 1, 2, executable="short", gang=False)
    stream = [
        TraceJob(0.5 + n / 3, 1 + n % 3 / 50, 1, stream_stated, gang=False) for n in range(400)
    ]
    starts = starts_of([blocker, wide, short, *stream], 4)
    assert 20 <= starts[wide] < 21.1
    assert starts[short] < 18


def test_a_gang_starts_behind_an_older_flood_that_defeats_the_predictor():
    flood = [TraceJob(n / 1000, 7 if n % 5 == 0 else 0.1, 1, 0.1, gang=False) for n in range(900)]
    gang = TraceJob(10, 5, 4, 600, executable="wide")
    assert starts_of([*flood, gang], 4)[gang] <= 10 + 2 * 7


def test_a_flood_of_gangs_does_not_starve_a_serial_job():
    gangs = [TraceJob(n, 10, 4, 10) for n in range(100)]
    job = TraceJob(1.5, 1000, 1, gang=False)
    assert starts_of([*gangs, job], 4)[job] <= 30


def test_short_gangs_overtake_a_long_one_for_two_days_at_most():
    stream = [TraceJob(n * 500, 1000, 2, 1000, "bob") for n in range(600)]
    long = TraceJob(600, 50_000, 4, 50_000)
    assert 47 * 3600 < starts_of([*stream, long], 4)[long] < 49 * 3600


def textbook(workload, backfill):
    jobs, starts, running = workload.jobs, {}, []
    times = {job.submitted for job in jobs}
    while times:
        now = min(times)
        times.remove(now)
        running = [n for n in running if starts[n] + jobs[n].run_time > now]
        waiting = [n for n, job in enumerate(jobs) if job.submitted <= now and n not in starts]
        shadow = spare = None
        for n in waiting:
            job, free = jobs[n], workload.cpus - sum(jobs[r].width for r in running)
            if shadow is None and job.width > free:
                ends = [(starts[r] + jobs[r].stated, jobs[r].width) for r in running]
                room = {t: free + sum(w for end, w in ends if end <= t) for t, _ in ends}
                shadow = min(t for t in room if room[t] >= job.width)
                spare = room[shadow] - job.width
                continue
            if shadow is not None:
                outlasts = now + job.stated > shadow
                if not backfill or job.width > (min(free, spare) if outlasts else free):
                    continue
                spare -= job.width * outlasts
            starts[n] = now
            running.append(n)
            times.add(now + job.run_time)
    return [starts[n] for n in range(len(jobs))]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("policy", ["fifo", "easy"])
def test_every_start_matches_the_textbook(policy, seed):
    workload = random_workload(seed)
    assert replay(workload, POLICIES[policy]) == textbook(workload, policy == "easy")


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("policy", POLICIES)
def test_wrong_estimates_lose_no_job_and_overfill_nothing(policy, seed):
    rng = random.Random(seed)
    jobs = [
        job._replace(stated=rng.choice([None, 1, job.stated]), gang=rng.random() < 0.5)
        for job in random_workload(seed).jobs
    ]
    runs = list(zip(jobs, replay(Workload(jobs, 16), POLICIES[policy]), strict=True))
    for job, start in runs:
        assert start >= job.submitted
        assert sum(j.width for j, s in runs if s <= start < s + j.run_time) <= 16


def test_a_true_run_time_is_hidden_until_the_job_ends():
    workload = random_workload(0)
    before = replay(workload, POLICIES["default"])
    jobs = list(workload.jobs)
    known_at = before[70] + jobs[70].run_time
    jobs[70] = jobs[70]._replace(run_time=10_000)
    after = replay(Workload(jobs, 16), POLICIES["default"])
    assert after != before
    assert [min(t, known_at) for t in after] == [min(t, known_at) for t in before]


def test_a_huge_machine_is_only_a_number():
    small = random_workload(1)
    huge = Workload([job._replace(width=job.width * 10**9) for job in small.jobs], 16 * 10**9)
    assert replay(huge, POLICIES["easy"]) == replay(small, POLICIES["easy"])


@pytest.mark.skipif(not KTH.exists(), reason="needs KTH-SP2.swf in $MINIPOOL_TEST_CASES")
def test_kth_sp2():
    workload = read_swf(KTH)
    results = {name: measure(workload, replay(workload, POLICIES[name])) for name in POLICIES}
    assert results["easy"].jobs == 28_481
    assert results["easy"].mean_bounded_slowdown == pytest.approx(92.6, rel=0.02)
    assert results["fifo"].mean_bounded_slowdown == pytest.approx(6815, rel=0.02)
    assert results["default"].mean_bounded_slowdown <= 45
    assert results["default"].max_wait <= 110 * 3600
