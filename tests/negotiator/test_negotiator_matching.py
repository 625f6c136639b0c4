"""Which slot a job or a gang gets."""

import pytest

from minipool.protocol import negotiation as wire
from minipool.protocol.ads import Advertise, Invalidate
from minipool.protocol.claims import Claim
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.protocol.message import Synced
from tests.negotiator.rig import SCHEDULER, Rig, expr, job_ad, slot_ad


def test_nothing_is_matched_until_both_peers_have_synced():
    rig = Rig([slot_ad("a")], synced=False)
    job = rig.submit()
    rig.tell(Synced(), COLLECTOR)
    rig.settle()
    assert not job.starts
    rig.tell(Synced())
    rig.settle()
    assert job.machines == ["a"]


def test_a_claim_takes_the_request_of_a_partitionable_slot_and_all_of_a_static_one():
    rig = Rig([slot_ad("a", 4, custom={"GPUs": 2}), slot_ad("b", 8, 9000, static=True)])
    small = rig.submit(job_ad('Machine == "a"', 2, 100.5, RequestGPUs=1))
    whole = rig.submit(job_ad('Machine == "b"'), 2)
    assert small.starts[0][1][0].resources == {"Cpus": 2, "Memory": 101, "GPUs": 1}
    assert [claims[0].resources["Memory"] for _, claims in whole.starts] == [9000]


@pytest.mark.parametrize(
    ("ad", "started"),
    [
        (job_ad(), 8),
        (job_ad(cpus=0), 8),
        (job_ad(cpus=3), 2),
        (job_ad(memory=1365), 3),
        (job_ad(memory=1366), 2),
        (job_ad(RequestGPUs=1), 2),
        (job_ad("TARGET.Cogs >= RequestCogs", RequestCogs=1), 0),
        (job_ad(RequestTicket=7), 8),
        (job_ad(memory="lots"), 0),
        (job_ad("Cpus > 5"), 3),
        (job_ad(cpus=expr("TARGET.Cpus")), 1),
        (job_ad(memory=expr("TotalSlotMemory / 4")), 4),
        (job_ad(memory=expr("ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 2048)")), 2),
        (job_ad("NoSuchThing"), 0),
        (job_ad('eval("Ar" + "ch") == "X86_64"'), 0),
        (job_ad('eval(strcat("Ar", "ch")) == "X86_64"'), 8),
    ],
)
def test_how_many_fit(ad, started):
    assert len(Rig([slot_ad("a", 8, custom={"GPUs": 2})]).submit(ad, 20).starts) == started


def test_start_sees_what_would_be_free():
    rig = Rig([slot_ad("a", 8, Start=expr("Cpus - TARGET.RequestCpus >= 2"))])
    assert len(rig.submit(count=20).starts) == 6


def test_references_are_followed_back_and_forth_between_the_ads():
    slots = [
        slot_ad(name, 9, Fits=expr("TARGET.Wish <= Size"), Size=size, Base=base)
        for name, size, base in [("a", 5, 1), ("b", 5, 4)]
    ]
    rig = Rig(slots)
    near = rig.submit(job_ad("Fits", Wish=expr("TARGET.Base + More"), More=3), 20)
    far = rig.submit(job_ad("Fits", Wish=expr("TARGET.Base + More"), More=5))
    assert set(near.machines) == {"a"}
    assert not far.starts
    assert "wish" in rig.of_type(wire.SignificantAttributes)[-1].attributes


def test_values_that_python_confuses_are_told_apart():
    rig = Rig([slot_ad(name, X=x) for name, x in zip("abcd", (1, True, 1.0, "1"), strict=True)])
    assert rig.submit(job_ad("X =?= true"), 4).machines == ["b"]


def test_significant_attributes_are_sent_when_they_change():
    rig = Rig([slot_ad("a")])
    rig.advertise(slot_ad("b", Start=expr("Good"), Good=expr('Project == "x"')))
    rig.advertise(slot_ad("c", Start=expr("Good"), Good=expr('Project == "y"')))
    before, after = rig.of_type(wire.SignificantAttributes)
    assert set(after.attributes) - set(before.attributes) == {"project"}


def test_best_fit_keeps_whole_machines_free():
    rig = Rig([slot_ad("a", 4), slot_ad("b", 4), slot_ad("c", 2)])
    assert rig.submit(count=5).machines == ["c", "c", "a", "a", "a"]


def test_rank_orders_the_slots_and_sees_them_fill():
    rig = Rig([slot_ad("a", 8, 3000), slot_ad("b", 8, 4500)])
    job = rig.submit(job_ad(memory=1000, Rank=expr("Memory")), 5)
    assert job.machines == ["b", "b", "a", "b", "a"]


def test_the_sites_ranks_come_before_and_after_the_jobs():
    values = {"a": (0, 9, 9), "b": (1, 1, 9), "c": (1, 2, 0), "d": (1, 2, 1)}
    slots = [slot_ad(name, Pre=x, Own=y, Post=z) for name, (x, y, z) in values.items()]
    rig = Rig(slots, "NEGOTIATOR_PRE_JOB_RANK = MY.Pre\nNEGOTIATOR_POST_JOB_RANK = Post")
    assert rig.submit(job_ad(Rank=expr("Own")), 4).machines == ["d", "c", "b", "a"]


def test_a_waiting_job_starts_when_an_ad_changes_or_a_slot_arrives():
    rig = Rig([slot_ad("a", Start=expr("KeyboardIdle > 60"), KeyboardIdle=5)])
    job = rig.submit(count=2)
    rig.advertise(slot_ad("a", Start=expr("KeyboardIdle > 60"), KeyboardIdle=61))
    rig.advertise(slot_ad("b"))
    assert job.machines == ["a", "b"]


def test_time_is_swept_only_while_something_depends_on_it():
    rig = Rig([slot_ad("a")])
    never = rig.submit(job_ad("false"))
    timed = rig.submit(job_ad(f"time() > {rig.ctx.wall + 22}"), seconds=1)
    rig.run(60)
    assert 22 < timed.times[0] < 28
    turns = rig.turns
    rig.run(3600)
    assert rig.turns == turns
    assert never.waiting.reason == "no machine satisfies false"


def test_draining_unlinked_and_vanished_slots_are_not_matched():
    rig = Rig([slot_ad("a", Draining=True), slot_ad("b"), slot_ad("c"), slot_ad("d")])
    rig.tell(wire.NodeDown("b"))
    rig.tell(Invalidate("Machine", "slot1@c"), COLLECTOR)
    rig.tell(Advertise(slot_ad("d", number="1_1", DynamicSlot=True)), COLLECTOR)
    assert rig.submit(count=9).machines == ["d"]


def test_claims_from_before_a_restart_count_even_if_they_arrive_before_their_slot():
    rig = Rig(synced=False)
    rig.tell(wire.ClaimExists(Claim("old", "a", "slot1@a", "bob@localhost", {"Cpus": 3})))
    rig.advertise(slot_ad("a", 4))
    rig.tell(Synced())
    rig.tell(Synced(), COLLECTOR)
    assert len(rig.submit(count=4).starts) == 1
    assert rig.accounts()["bob"]["WeightedResourcesUsed"] == 3


def test_a_new_link_replaces_what_the_old_one_said():
    rig = Rig([slot_ad("a"), slot_ad("b")])
    rig.submit(count=2)
    for peer in (COLLECTOR, SCHEDD):
        rig.core.on_disconnect(peer)
        rig.core.on_connect(peer)
    rig.running.clear()
    rig.advertise(slot_ad("b"))
    rig.tell(wire.NodeUp("a"))
    rig.tell(Synced(), COLLECTOR)
    rig.tell(Synced())
    assert rig.submit(count=2).machines == ["b"]


def test_a_backlog_that_crossed_a_match_is_not_matched_twice():
    rig = Rig([slot_ad("a", 4)])
    job = rig.submit()
    rig.tell(wire.RequestCount(job.request.id, 1, 0, job.job, 0.0, None, None))
    rig.settle()
    assert len(rig.of_type(wire.Match)) == 1


def test_a_refusing_slot_is_offered_ever_less_often():
    rig = Rig([slot_ad("a")])
    rig.refuses = lambda claim: "its disk is full"
    job = rig.submit()
    rig.run(600)
    assert 5 < len(rig.of_type(wire.Match)) < 20
    assert "its disk is full" in rig.why(job)[0]["message"]
    rig.refuses = lambda claim: None
    rig.run(61)
    assert job.machines == ["a"]


def test_gpus_are_matched_by_their_properties():
    def with_gpu(name, capability):
        devices = expr(f"{{ [Capability = {capability}] }}")
        return slot_ad(name, custom={"GPUs": 1}, AvailableGPUs=devices)

    rig = Rig([with_gpu("old", 6.1), with_gpu("new", 8.0), slot_ad("mute", custom={"GPUs": 1})])
    job = rig.submit(job_ad(RequestGPUs=1, RequireGPUs=expr("Capability >= 7")), 3)
    assert job.machines == ["new"]


def test_a_gang_starts_whole_or_not_at_all():
    rig = Rig([slot_ad(name) for name in "abc"])
    first, second = rig.gang(2, seconds=10), rig.gang(2, seconds=10)
    assert len(rig.running) == 2
    rig.run(30)
    assert (first.times, second.times) == ([0], [10])


@pytest.mark.parametrize(
    ("nodes", "placement", "machines"),
    [(3, "pack", "bbb"), (10, "pack", "ccccccccaa"), (4, "spread", "aabc"), (3, "spread", "abc")],
)
def test_placement(nodes, placement, machines):
    rig = Rig([slot_ad("a", 2), slot_ad("b", 4), slot_ad("c", 8)])
    assert "".join(rig.gang(nodes, job_ad(MpiPlacement=placement)).machines) == machines


def test_parts_get_a_real_assignment():
    rig = Rig([slot_ad(f"m{number}", N=number) for number in range(30)])
    parts = [(job_ad(f"N == {n} || N == {(n + 1) % 30}", Rank=expr("N % 3")), 1) for n in range(30)]
    assert len(set(rig.submit(parts=parts).machines)) == 30


def test_parts_of_different_sizes_are_packed():
    rig = Rig([slot_ad("a", 7), slot_ad("b", 7)])
    gang = rig.submit(parts=[(job_ad(cpus=3), 2), (job_ad(cpus=2), 4)])
    assert [claim.resources["Cpus"] for claim in gang.starts[0][1]] == [3, 3, 2, 2, 2, 2]


def test_a_slot_serves_the_scheduler_that_it_names_or_else_any():
    slots = [slot_ad("a", DedicatedScheduler="DedicatedScheduler@other"), slot_ad("b")]
    rig = Rig([*slots, slot_ad("c", DedicatedScheduler=SCHEDULER.upper())])
    assert not rig.gang(3).starts
    assert rig.gang(2).machines == ["b", "c"]
    assert rig.submit().machines == ["a"]


def test_a_gang_stays_within_one_scheduling_group():
    groups = {"a": "x", "b": "y", "c": "y", "d": "z", "e": "z"}
    slots = [slot_ad(name, ParallelSchedulingGroup=group) for name, group in groups.items()]
    rig = Rig([*slots, slot_ad("f", 9)])
    ad = job_ad(WantParallelSchedulingGroups=True, Rank=expr('Machine == "e"'))
    assert not rig.gang(3, ad).starts
    assert rig.gang(2, ad).machines == ["e", "d"]
