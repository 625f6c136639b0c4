"""Ceilings and group quotas, on a virtual clock."""

import json

import pytest

from minipool.daemons.negotiator.store import load_accounts, save_accounts
from minipool.protocol import negotiation as wire
from tests.negotiator.rig import Rig, expr, job_ad, slot_ad

FLOOD = 10**9
GROUPS = "GROUP_NAMES = phys, phys.hep, phys.lep, chem\n"
STATIC = GROUPS + "GROUP_QUOTA_phys = 8\nGROUP_QUOTA_chem = 4\n"
NESTED = STATIC + "GROUP_QUOTA_phys.hep = 6\nGROUP_QUOTA_phys.lep = 2\n"
SURPLUS = "GROUP_ACCEPT_SURPLUS = true\n"


def settled(config, users, cpus=12):
    rig = Rig([slot_ad("a", cpus, 10**6)], config)
    floods = [rig.submit(count=FLOOD, user=user, seconds=3) for user in users]
    rig.run(20)
    return [rig.usage(flood) for flood in floods]


def with_ceiling(ceiling, slots=None, config=""):
    rig = Rig(slots or [slot_ad("a", 8)], config)
    rig.accounts(submitter="ann", ceiling=ceiling)
    return rig


@pytest.mark.parametrize(
    ("config", "cpus", "usage"),
    [
        (STATIC, 12, {"phys.ann": 8}),
        (STATIC, 24, {"PHYS.ann": 4, "phys.bob": 4, "chem.cat": 4, "dan": 12}),
        (STATIC, 12, {"dan": 8, "chem.cat": 4}),
        (STATIC, 6, {"phys.ann": 4}),
        (STATIC + "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = true", 6, {"phys.ann": 6}),
        (STATIC + SURPLUS, 12, {"chem.cat": 12}),
        (STATIC + SURPLUS, 12, {"chem.cat": 4, "phys.ann": 8}),
        (STATIC + SURPLUS, 24, {"chem.cat": 8, "phys.ann": 16}),
        (STATIC + SURPLUS, 24, {"chem.cat": 4, "phys.ann": 8, "dan": 12}),
        (STATIC + SURPLUS + "GROUP_ACCEPT_SURPLUS_chem = false", 12, {"chem.cat": 4}),
        (NESTED, 12, {"phys.lep.ann": 2}),
        (NESTED + "GROUP_ACCEPT_SURPLUS_phys.lep = true", 12, {"phys.lep.ann": 8}),
        (NESTED + SURPLUS, 12, {"phys.lep.ann": 8, "chem.cat": 4}),
        (NESTED + SURPLUS, 12, {"phys.lep.ann": 2, "phys.hep.bob": 6, "chem.cat": 4}),
        (GROUPS + "GROUP_QUOTA_DYNAMIC_chem = 0.25", 12, {"chem.cat": 3}),
        (GROUPS + "GROUP_QUOTA_DYNAMIC_chem = 0.25", 2, {"chem.cat": 1}),
        (
            GROUPS + "GROUP_QUOTA_DYNAMIC_phys = 0.66667\nGROUP_QUOTA_DYNAMIC_phys.hep = 0.75",
            12,
            {"phys.hep.ann": 6, "phys.bob": 2},
        ),
        (GROUPS + "GROUP_QUOTA_DYNAMIC_phys = 1\nGROUP_QUOTA_DYNAMIC_chem = 1", 12, {"chem.a": 6}),
        (GROUPS + "GROUP_QUOTA_phys = 2\nGROUP_QUOTA_DYNAMIC_chem = 0.5", 8, {"chem.cat": 4}),
        (GROUPS + "GROUP_QUOTA_phys = 6\nGROUP_QUOTA_DYNAMIC_chem = 0.5", 8, {"chem.cat": 2}),
        (GROUPS + "GROUP_QUOTA_chem = 0", 12, {"chem.cat": 0}),
        (GROUPS, 12, {"chem.cat": 6, "dan": 6}),
    ],
)
def test_what_full_queues_settle_at(config, cpus, usage):
    assert settled(config, usage, cpus) == list(usage.values())


def test_a_dynamic_quota_follows_the_pool():
    rig = Rig([slot_ad("a", 4)], GROUPS + "GROUP_QUOTA_DYNAMIC_chem = 0.5")
    flood = rig.submit(count=FLOOD, user="chem.cat")
    rig.advertise(slot_ad("b", 6))
    assert rig.usage(flood) == 5


def test_a_ceiling_covers_all_of_a_users_accounts_and_idles_nothing():
    rig = with_ceiling(3, config=GROUPS)
    mine = [
        rig.submit(count=2, user="chem.ann"),
        rig.submit(job_ad(NiceUser=True), FLOOD),
        rig.gang(2),
    ]
    assert [rig.usage(each) for each in mine] == [2, 1, 0]
    assert rig.usage(rig.submit(count=FLOOD, user="bob")) == 5


def test_a_ceiling_counts_slot_weight():
    slots = [slot_ad("a", 4, static=True), slot_ad("b", 8, SlotWeight=expr("Cpus * 2"))]
    rig = with_ceiling(5, slots)
    rig.submit(count=FLOOD)
    assert rig.accounts()["ann"]["WeightedResourcesUsed"] == 4


def test_a_job_takes_a_light_slot_where_the_best_would_pass_its_ceiling():
    rig = with_ceiling(3, [slot_ad("a", 4, static=True), slot_ad("b", 8)])
    rig.submit(job_ad('Machine == "b"', cpus=6), user="bob")
    jobs = rig.submit(job_ad(Rank=expr('Machine == "a"')), 3)
    assert jobs.machines == ["b", "b"]
    assert rig.why(jobs)[0]["code"] == "ceiling"


def test_a_lowered_ceiling_takes_effect_on_reused_claims_and_can_be_lifted():
    rig = Rig([slot_ad("a", 8)])
    flood = rig.submit(count=FLOOD, seconds=5)
    rig.accounts(submitter="ann", ceiling=2)
    rig.run(6)
    assert rig.usage(flood) == 2
    recalls = len(rig.no_reuse)
    rig.run(30)
    assert len(rig.no_reuse) == recalls
    rig.accounts(submitter="ann", ceiling=-1)
    rig.run(1)
    assert rig.usage(flood) == 8


@pytest.mark.parametrize("user", ["chem.ann", "chem.bob"])
def test_a_gang_gets_its_groups_quota_despite_a_flood(user):
    rig = Rig([slot_ad("a", 12)], STATIC)
    rig.submit(job_ad(Kind=1), user="chem.ann", seconds=1.5)
    flood = rig.submit(count=FLOOD, user="chem.ann", seconds=4)
    rig.run(10)
    gang = rig.gang(4, user=user, seconds=1)
    rig.run(15)
    assert gang.starts and rig.usage(flood) == 4


def test_a_gang_in_no_group_starts_beside_a_groups_flood():
    rig = Rig([slot_ad("a", 12)], STATIC)
    rig.submit(job_ad(Kind=1), user="chem.ann", seconds=1.5)
    flood = rig.submit(count=FLOOD, user="chem.ann", seconds=4)
    rig.run(10)
    gang = rig.gang(12, user="bob", seconds=1)
    rig.run(15)
    assert gang.starts and rig.usage(flood) == 4


def test_nobody_is_evicted_for_a_job_past_its_ceiling():
    rig = with_ceiling(1, [slot_ad("a", 4, Rank=expr("Level"))])
    rig.submit(job_ad(Level=0), 4, user="bob")
    rig.submit(job_ad(Level=1), 4)
    rig.run(30)
    assert len(rig.of_type(wire.Preempt)) == 1


def test_why_names_the_ceiling_or_the_quota():
    rig = with_ceiling(2, [slot_ad("a", 12)], STATIC)
    mine, grouped = rig.submit(count=3), rig.submit(count=5, user="chem.cat")
    too_wide = rig.gang(9, user="phys.bob")
    rig.run(1)
    for job, code, words in (
        (mine, "ceiling", "the ceiling of ann@localhost is 2, with 2 in use"),
        (grouped, "group_quota", "GROUP_QUOTA_chem (pool.conf:3), is 4, with 4 in use"),
        (too_wide, "group_quota", "GROUP_QUOTA_phys (pool.conf:2), is only 8"),
    ):
        (entry,) = rig.why(job)
        assert entry["code"] == code and words in entry["message"]
        assert bool(rig.why(job, only_permanent=True)) == (job is too_wide)
    assert grouped.waiting.reason == "quota of group chem"


def test_a_ceiling_is_stored_and_older_accounts_have_none(tmp_path):
    path = tmp_path / "accounts.json"
    save_accounts(path, with_ceiling(2).saved)
    rig = Rig([slot_ad("a", 8)], saved=load_accounts(path))
    assert rig.usage(rig.submit(count=8)) == 2
    document = json.loads(path.read_text())
    del document["accounts"]["ann@localhost"]["ceiling"]
    path.write_text(json.dumps(document))
    assert Rig(saved=load_accounts(path)).accounts()["ann"]["Ceiling"] == -1
