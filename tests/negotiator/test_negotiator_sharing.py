"""Fair share, recalls, limits, reservations and preemption, on a virtual clock."""

import json

import pytest

from minipool.daemons.negotiator.store import load_accounts, save_accounts
from minipool.errors import MinipoolError
from minipool.protocol import negotiation as wire
from tests.negotiator.rig import Rig, expr, job_ad, slot_ad

FLOOD = 10**9
BY_PRIORITY = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2\n"
QUICK = "PRIORITY_HALFLIFE = 100\n"


def test_users_with_full_queues_settle_at_the_shares_of_the_formula():
    rig = Rig([slot_ad(f"m{n}", 8) for n in range(4)], "PRIORITY_HALFLIFE = 600")
    factors = {"ann": 1, "bob": 2, "cat": 4}
    for number, (user, factor) in enumerate(factors.items()):
        rig.accounts(submitter=user, factor=factor)
        rig.submit(count=FLOOD, user=user, seconds=31 + 6 * number)
    rig.run(4000)
    rig.used.clear()
    rig.run(3000)
    accounts = rig.accounts()
    for user, factor in factors.items():
        got = rig.used[f"{user}@localhost"] / rig.used.total()
        due = 1 / accounts[user]["Priority"] / sum(1 / a["Priority"] for a in accounts.values())
        assert got == pytest.approx(due, rel=0.05)
        # Real priority settles at usage, so the formula's fixed point goes by the square root.
        assert got == pytest.approx(factor**-0.5 / (1 + 2**-0.5 + 4**-0.5), rel=0.05)


def test_real_priority_follows_usage_with_its_half_life():
    rig = Rig([slot_ad("a", 8)], QUICK)
    rig.submit(job_ad(cpus=8), seconds=100)
    rig.run(100)
    assert rig.accounts()["ann"]["RealPriority"] == pytest.approx(4.25)
    rig.run(100)
    account = rig.accounts()["ann"]
    assert (account["Priority"], account["WeightedAccumulatedUsage"]) == pytest.approx((2125, 800))
    assert rig.accounts(submitter="ann", reset_usage=True)["ann"]["RealPriority"] == 0.5


def test_factors_come_from_the_group_and_from_niceness():
    rig = Rig([slot_ad("a", 3)], "GROUP_PRIO_FACTOR_physics = 10")
    nice = rig.submit(job_ad(NiceUser=True), FLOOD, seconds=5)
    rig.submit(count=FLOOD, user="physics.optics.bob", seconds=5)
    rig.run(20)
    factors = {name: ad["PriorityFactor"] for name, ad in rig.accounts().items()}
    assert factors == {"nice-user.ann": 1e10, "physics.optics.bob": 10}
    assert rig.usage(nice) == 0


def test_accounts_are_saved_without_a_shutdown_and_read_back(tmp_path):
    rig = Rig([slot_ad("a", 8)], QUICK)
    rig.accounts(submitter="ann", factor=7)
    rig.submit(job_ad(cpus=8))
    rig.run(101)
    save_accounts(tmp_path / "accounts.json", rig.saved)
    account = Rig(config=QUICK, saved=load_accounts(tmp_path / "accounts.json")).accounts()["ann"]
    assert (account["PriorityFactor"], account["RealPriority"]) == pytest.approx((7, 4.25), rel=0.1)


@pytest.mark.parametrize(
    ("document", "complaint"),
    [({"format": 99, "accounts": {}}, "newer"), ({"format": 1, "accounts": {"a": 1}}, "damaged")],
)
def test_an_unreadable_accounts_file_is_refused(tmp_path, document, complaint):
    (tmp_path / "accounts.json").write_text(json.dumps(document))
    with pytest.raises(MinipoolError, match=complaint):
        load_accounts(tmp_path / "accounts.json")


@pytest.mark.parametrize("ad", [job_ad(), job_ad(cpus=2), job_ad(ConcurrencyLimits="x")])
def test_a_lone_flood_does_not_involve_the_negotiator(ad):
    rig = Rig([slot_ad("a", 4)], "X_LIMIT = 3")
    rig.submit(job_ad("false"), user="bob")
    rig.submit(ad, FLOOD, seconds=0.1)
    rig.submit(job_ad(Later=True) | ad)
    rig.run(30)
    assert not rig.no_reuse
    assert len(rig.of_type(wire.Match)) <= 4


def test_two_floods_at_their_shares_keep_their_claims():
    rig = Rig([slot_ad("a", 8)])
    floods = [rig.submit(count=FLOOD, user=user, seconds=1) for user in ("ann", "bob")]
    rig.run(5)
    recalls = len(rig.no_reuse)
    rig.run(100)
    assert list(map(rig.usage, floods)) == [4, 4]
    assert len(rig.no_reuse) == recalls


@pytest.mark.parametrize("newcomer", [{"user": "bob"}, {"priority": 1}])
@pytest.mark.parametrize("cpus", [1, 4])
def test_claim_reuse_does_not_starve_whoever_should_come_first(cpus, newcomer):
    rig = Rig([slot_ad("a", cpus)])
    rig.submit(count=FLOOD, seconds=10)
    rig.run(25)
    job = rig.submit(job_ad(cpus=cpus), **newcomer)
    rig.run(10)
    assert job.times == [30]


def test_an_earlier_job_of_another_kind_gets_the_next_claim():
    rig = Rig([slot_ad("a", Ready=False)])
    earlier = rig.submit(job_ad("Ready"))
    rig.submit(count=FLOOD, seconds=10)
    rig.run(25)
    rig.advertise(slot_ad("a", Ready=True))
    rig.run(10)
    assert earlier.times == [30]


def test_only_claims_that_the_waiting_job_could_use_are_recalled():
    rig = Rig([slot_ad("a"), slot_ad("b")])
    rig.submit(count=FLOOD, seconds=10)
    rig.submit(job_ad('Machine == "b"'), user="bob")
    rig.run(1)
    assert [rig.running[name][0].machine for name in rig.no_reuse] == ["b"]


def test_an_idle_claim_is_recalled_for_anyone():
    rig = Rig([slot_ad("a")])
    claim = rig.gang(1).starts[0][1][0]
    rig.tell(wire.ClaimBusy(claim.id, "", False, rig.ctx.wall, None, None))
    rig.run(1)
    assert not rig.no_reuse
    rig.submit(job_ad(NiceUser=True))
    rig.run(1)
    assert rig.no_reuse == {claim.id}


@pytest.mark.parametrize(
    ("limits", "started"),
    [("a", 3), ("A:2", 1), ("a, b", 2), ("set.x:0.5", 2), ("other", 8), (expr("Licence"), 5)],
)
def test_concurrency_limits(limits, started):
    config = "A_LIMIT = 3\nB_LIMIT = 2\nCONCURRENCY_LIMIT_DEFAULT_SET = 1\nOTHER_LIMIT = a b"
    rig = Rig([slot_ad("m", 4, Licence="a"), slot_ad("n", 4, Licence="b")], config)
    assert len(rig.submit(job_ad(ConcurrencyLimits=limits), 20).starts) == started


def test_a_large_share_of_a_limit_is_not_starved_by_small_ones():
    rig = Rig([slot_ad("a", 8)], "X_LIMIT = 2")
    rig.submit(job_ad(ConcurrencyLimits="x"), seconds=3)
    rig.submit(job_ad(ConcurrencyLimits="x"), FLOOD, seconds=7)
    rig.run(11)
    gang = rig.gang(2, job_ad(ConcurrencyLimits="x"), user="bob")
    rig.run(30)
    assert gang.starts


def test_a_lowered_limit_takes_effect_on_reused_claims():
    rig = Rig([slot_ad("a", 8)], "X_LIMIT = 4")
    flood = rig.submit(job_ad(ConcurrencyLimits="x"), FLOOD, seconds=5)
    rig.reconfigure("X_LIMIT = 1")
    rig.run(11)
    assert rig.usage(flood) == 1


@pytest.mark.parametrize("policy", ["default", "easy"])
def test_a_short_job_fills_the_gap_without_delaying_the_gang(policy):
    rig = Rig([slot_ad(name) for name in "abcd"], f"DEDICATED_SCHEDULER_POLICY = {policy}")
    rig.gang(2, seconds=100)
    wide = rig.gang(4, seconds=10)
    long = rig.submit(job_ad(Long=True), seconds=500)
    short = rig.submit(count=FLOOD, seconds=30)
    rig.run(1)
    assert wide.waiting.expected_start == rig.ctx.wall + 99
    rig.run(100)
    assert (wide.times, long.times, short.times) == ([100], [], [0, 0, 30, 30, 60, 60])


def test_a_long_job_takes_what_the_gang_can_spare():
    rig = Rig([slot_ad(name) for name in "abcd"])
    rig.gang(2, job_ad('Machine >= "c"'), seconds=100)
    wide = rig.gang(3)
    long = rig.submit(job_ad('Machine == "a"'), seconds=500)
    too_many = rig.submit(job_ad('Machine == "b"'), seconds=500)
    rig.run(101)
    assert (wide.times, long.times, too_many.times) == ([100], [0], [])


@pytest.mark.parametrize("user", ["ann", "bob"])
@pytest.mark.parametrize("known", [True, False])
def test_a_gang_starts_despite_endless_serial_jobs(user, known):
    rig = Rig([slot_ad(name, 2) for name in "ab"])
    for seconds in (1, 2, 3):
        rig.submit(job_ad(Kind=seconds), seconds=seconds)
    rig.submit(count=FLOOD, seconds=4, known=known)
    rig.run(21)
    gang = rig.gang(4, user=user, seconds=1)
    rig.run(10)
    assert gang.starts


def two_floods():
    rig = Rig([slot_ad(name, 6) for name in "ab"], "PRIORITY_HALFLIFE = 30")
    for user, seconds in (("ann", 5), ("bob", 5.7)):
        rig.submit(count=FLOOD, user=user, seconds=seconds)
        rig.run(1.3)
    rig.run(100)
    return rig


@pytest.mark.parametrize("user", ["ann", "bob"])
def test_a_gang_starts_although_its_owners_serial_jobs_hold_their_whole_share(user):
    rig = two_floods()
    gang = rig.gang(12, user=user, seconds=1)
    rig.run(20)
    assert gang.starts


ON_A = 'Machine == "a"'


@pytest.mark.parametrize("owner", ["ann", "bob"])
@pytest.mark.parametrize(
    "floods",
    [
        [("ann", job_ad()), ("ann", job_ad(cpus=2))],
        [("ann", job_ad(ON_A, cpus=2)), ("ann", job_ad())],
        [("ann", job_ad(ON_A, cpus=2)), ("bob", job_ad())],
        [("bob", job_ad()), ("ann", job_ad(ON_A, cpus=2)), ("ann", job_ad(ON_A))],
    ],
)
def test_a_gang_starts_among_floods_of_several_widths(floods, owner):
    rig = Rig([slot_ad(name, 2) for name in "abc"])
    for number, (user, ad) in enumerate(floods):
        rig.submit(ad, FLOOD, user=user, seconds=2.3 + 1.7 * number)
        rig.run(1)
    rig.run(30)
    gang = rig.gang(5, user=owner, seconds=1)
    rig.run(60)
    assert gang.starts


def test_each_gang_out_of_turn_costs_its_owner_a_turn():
    rig = two_floods()
    rig.accounts(submitter="ann@localhost", factor=1e9)
    gangs = [rig.gang(12, user="ann", seconds=20) for _ in range(3)]
    rig.run(300)
    assert sum(len(gang.starts) for gang in gangs) == 1


def test_the_default_configuration_evicts_nothing():
    rig = Rig([slot_ad("a", 4)], QUICK)
    rig.submit(count=4)
    rig.run(1000)
    rig.submit(user="bob", priority=9)
    rig.run(1000)
    assert not rig.of_type(wire.Preempt)


def test_priority_preemption_names_both_users_and_stops_at_the_share():
    rig = Rig([slot_ad("a", 8)], QUICK + BY_PRIORITY)
    heavy = rig.submit(count=20)
    rig.run(30)
    light = rig.submit(count=20, user="bob")
    rig.run(2)

    cause = rig.of_type(wire.Preempt)[0].cause
    assert cause.code == "priority_preemption"
    assert (
        "bob@localhost (priority 500.00) displaced ann@localhost (priority 1908." in cause.message
    )
    assert "PREEMPTION_REQUIREMENTS (pool.conf:2)" in cause.message
    assert (rig.usage(heavy), rig.usage(light)) == (2, 6)


def test_what_a_preemption_frees_goes_to_the_job_that_caused_it():
    ad = slot_ad("a", 4, Rank=expr("TARGET.Vip =?= true"), ConfigOrigins=["Rank=node.conf:7"])
    rig = Rig([ad])
    rig.vacate_seconds = 5
    rig.submit(count=3)
    rig.accounts(submitter="vip", factor=1e9)
    vip = rig.submit(job_ad(cpus=3, Vip=True), user="vip")
    rig.run(1)
    rig.submit(count=FLOOD, user="bob", seconds=100)
    assert rig.why(vip)[0]["code"] == "preempting"
    rig.run(60)
    causes = [preempt.cause for preempt in rig.of_type(wire.Preempt)]
    assert [cause.code for cause in causes] == ["rank_preemption"] * 2
    assert "at 1, above this job of ann@localhost at 0: RANK (node.conf:7)" in causes[0].message
    assert 5 <= vip.times[0] < 5.1


def test_nobody_is_evicted_for_a_job_that_would_still_not_fit():
    rig = Rig([slot_ad("a", 2, Rank=expr("Level"))])
    rig.submit(job_ad(Level=0))
    rig.submit(job_ad(Level=5))
    rig.submit(job_ad(cpus=2, Level=3))
    rig.run(60)
    assert not rig.of_type(wire.Preempt)


def test_an_idle_claim_is_taken_before_a_running_job():
    rig = Rig([slot_ad("a", 3, Rank=expr("Level"))])
    *_, (_, [idle]) = rig.submit(job_ad(Level=0), 3).starts
    rig.tell(wire.ClaimBusy(idle.id, "", False, rig.ctx.wall, None, None))
    rig.submit(job_ad(cpus=2, Level=1))
    rig.run(0.5)
    (preempt,) = rig.of_type(wire.Preempt)
    assert rig.no_reuse == {idle.id, preempt.claim} != {idle.id}


def test_a_gang_is_one_victim():
    rig = Rig([slot_ad("a", Rank=expr("Level")), slot_ad("b"), slot_ad("c")])
    rig.gang(3, job_ad(Level=0))
    job = rig.submit(job_ad(Level=1))
    rig.run(60)
    assert len(rig.of_type(wire.Preempt)) == 3
    assert job.machines == ["a"]


def test_a_removed_preemptor_gives_up_what_it_was_promised():
    rig = Rig([slot_ad("a", Rank=expr("Level"))])
    victim = rig.submit(job_ad(Level=0))
    preemptor = rig.submit(job_ad(Level=1))
    rig.run(0.5)
    rig.remove(preemptor)
    rig.run(5)
    assert len(victim.starts) == 2


def test_preemption_can_be_turned_off():
    rig = Rig([slot_ad("a", Rank=expr("Level"))], "NEGOTIATOR_CONSIDER_PREEMPTION = false")
    rig.submit(job_ad(Level=0))
    rig.submit(job_ad(Level=1))
    rig.run(60)
    assert not rig.of_type(wire.Preempt)
