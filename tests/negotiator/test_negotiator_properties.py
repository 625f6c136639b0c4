"""On random pools: the matcher agrees with plain evaluation, and `why` with the matcher."""

import random

import pytest

from minipool.languages.classad import ClassAd
from minipool.protocol.ads import Invalidate
from minipool.protocol.ids import COLLECTOR
from tests.negotiator.rig import SCHEDULER, Rig, expr, job_ad, slot_ad

JOB_CLAUSES = [
    'Arch == "{arch}"',
    "Speed >= {n}",
    "Speed < {n}",
    "{n} < TARGET.Speed",
    "Speed > MY.Wish",
    "Memory > {n}000",
    "HasThing",
    '(Speed == {n} || Arch != "{arch}")',
]
START_CLAUSES = [
    "KeyboardIdle > {n}",
    "TARGET.RequestMemory <= {n}000",
    "Wish != {n}",
    'Scheduler =?= "{scheduler}"',
    "Cpus > 1",
]
RESOURCES = ("Cpus", "Memory", "GPUs")
NOT_OBSTACLES = {"starting"}


def conjunction(rng, templates, most):
    chosen = rng.sample(templates, rng.randint(0, most))
    words = {"arch": rng.choice("xy"), "scheduler": SCHEDULER}
    return " && ".join(each.format(n=rng.randint(1, 5), **words) for each in chosen)


def random_slot(rng, number):
    optional = {"HasThing": True, "DedicatedScheduler": rng.choice([SCHEDULER, "other"])}
    return slot_ad(
        f"m{number}",
        rng.randint(1, 4),
        rng.randint(1000, 6000),
        static=rng.random() < 0.3,
        custom={"GPUs": rng.choice([0, 0, 1, 2])},
        Arch=rng.choice("xy"),
        Speed=rng.randint(1, 5),
        KeyboardIdle=rng.randint(0, 9),
        Draining=rng.random() < 0.1,
        Start=expr(conjunction(rng, START_CLAUSES, rng.randint(0, 2)) or "true"),
        Rank=expr(rng.choice(["0", "0", "Wish"])),
        **{name: value for name, value in optional.items() if rng.random() < 0.3},
    )


def random_job(rng):
    return job_ad(
        conjunction(rng, JOB_CLAUSES, 2),
        rng.choice([1, 1, 1, 2, 3, 5]),
        rng.choice([100, 100, 900, 2500, 5000]),
        RequestGPUs=rng.choice([0, 0, 0, 0, 1, 3]),
        Wish=rng.randint(1, 5),
        Rank=expr(rng.choice(["0", "Speed", "Memory"])),
    )


def takes(slot, free, job):
    """What is left of the slot with the job on it, or None: straight from the two ads."""
    my, target = ClassAd(job), ClassAd({**slot, **free})
    left = {name: free[name] - job[f"Request{name}"] for name in RESOURCES}
    serves = "Scheduler" not in job or slot.get("DedicatedScheduler", SCHEDULER) == SCHEDULER
    agree = my.boolean("Requirements", target=target) and target.boolean("Requirements", target=my)
    if slot["Draining"] or min(left.values()) < 0 or not (serves and agree):
        return None
    return left if slot["PartitionableSlot"] else dict.fromkeys(left, 0)


def fits(slots, nodes, free=None):
    free = free or [{name: slot[name] for name in RESOURCES} for slot in slots]
    return not nodes or any(
        (left := takes(slot, free[at], nodes[0])) is not None
        and fits(slots, nodes[1:], [*free[:at], left, *free[at + 1 :]])
        for at, slot in enumerate(slots)
    )


def pool(rng):
    return [random_slot(rng, number) for number in range(rng.randint(1, 5))]


def machines_taking(slots, job):
    return sum(fits([slot], [job]) for slot in slots)


@pytest.mark.parametrize("seed", [0, 1, 4, 8])
def test_why_reports_an_obstacle_exactly_when_the_job_is_not_placed_and_its_fix_works(seed):
    rng, fixed = random.Random(seed), 0
    for _ in range(100):
        slots, ad = pool(rng), random_job(rng)
        rig = Rig(slots)
        job = rig.submit(ad)
        reasons = [entry for entry in rig.why(job) if entry["code"] not in NOT_OBSTACLES]
        assert bool(job.starts) == fits(slots, [ad]) == (not reasons)
        if not job.starts:
            named = {machine for entry in reasons for machine in entry["machines"]}
            assert named >= {slot["Machine"] for slot in slots if not slot["Draining"]}
        for entry in (entry for entry in reasons if "change" in entry):
            new_slots, new_ad = applied(entry, slots, ad)
            assert machines_taking(new_slots, new_ad) == entry["change"]["matches"]
            rig = Rig(new_slots)
            retried = rig.submit(new_ad)
            assert bool(retried.starts) == bool(entry["change"]["matches"])
            assert rejection(entry) not in map(rejection, rig.why(retried)), entry
            fixed += bool(retried.starts)
    assert fixed > 20


def rejection(entry):
    return entry["code"], entry["message"], entry["machines"]


def applied(entry, slots, ad):
    change = entry["change"]
    if change["side"] == "job":
        return slots, {**ad, change["attribute"]: change["value"]}
    return [without(slot, change["value"], entry["machines"]) for slot in slots], ad


def without(slot, clause, machines):
    if slot["Machine"] not in machines:
        return slot
    return {**slot, "Start": expr(slot["Start"]["expr"].replace(clause, "true"))}


@pytest.mark.parametrize("seed", range(3))
def test_a_gang_is_placed_exactly_when_some_assignment_exists(seed):
    rng, placed = random.Random(seed), 0
    for _ in range(100):
        slots = [random_slot(rng, number) for number in range(5)]
        parts = [
            (
                {**random_job(rng), "RequestGPUs": 0, "RequestCpus": rng.randint(1, 2)},
                rng.randint(1, 2),
            )
            for _ in range(rng.randint(1, 3))
        ]
        rig = Rig(slots)
        gang = rig.submit(parts=parts)
        nodes = [part.ad for part in gang.request.parts for _ in range(part.count)]
        assert bool(gang.starts) == fits(slots, nodes) == (not rig.why(gang, only_permanent=True))
        placed += bool(gang.starts)
        for entry in rig.why(gang):
            if entry["code"] == "gang_too_large" and "change" in entry:
                assert fits(slots, nodes[: entry["change"]["value"]])
    assert placed > 10


@pytest.mark.parametrize("seed", range(12))
def test_in_a_changing_pool_all_that_could_run_does_and_the_rest_has_a_reason(seed):
    rng = random.Random(seed)
    slots = [random_slot(rng, number) for number in range(6)]
    policy = ("default", "easy", "fifo")[seed % 3]
    preemption = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > 2 * SubmitterUserPrio" * (seed % 2)
    config = f"PRIORITY_HALFLIFE = 50\nDEDICATED_SCHEDULER_POLICY = {policy}\n{preemption}"
    rig, work = Rig(slots, config), []
    for _ in range(30):
        options = {
            "user": rng.choice(["ann", "bob", "cat"]),
            "seconds": rng.randint(1, 20),
            "known": rng.random() < 0.5,
            "priority": rng.choice([0, 0, 1]),
        }
        if rng.random() < 0.3:
            work.append(rig.gang(rng.randint(1, 3), random_job(rng), **options))
        else:
            work.append(rig.submit(random_job(rng), rng.randint(1, 4), **options))
        changed = slots[at := rng.randrange(len(slots))]
        if rng.random() < 0.2:
            rig.tell(Invalidate("Machine", changed["Name"]), COLLECTOR)
            rig.run(1)
        slots[at] = {**changed, "KeyboardIdle": rng.randint(0, 9), "Speed": rng.randint(1, 5)}
        rig.advertise(slots[at])
        rig.run(rng.random() * 3)
        for queued in [queued for queued in work if queued.count][-3:]:
            codes = {entry["code"] for entry in rig.why(queued)}
            assert not queued.count or codes - NOT_OBSTACLES
    rig.run(2000)
    assert not rig.running
    for queued in work:
        nodes = [part.ad for part in queued.request.parts for _ in range(part.count)]
        assert not queued.count or not fits(slots, nodes)
