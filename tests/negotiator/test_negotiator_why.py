"""What `why` says about a waiting job, and about a machine."""

import pytest

from minipool.languages.classad import ClassAd, is_true, parse
from minipool.protocol import negotiation as wire
from minipool.scheduling.matching.column import Columns
from tests.negotiator.rig import EPOCH, SCHEDULER, Rig, expr, job_ad, slot_ad

DESKTOP = (
    "KeyboardIdle > 15 * 60 && "
    '((LoadAvg - CondorLoadAvg) <= 0.3 || (State != "Unclaimed" && State != "Owner"))'
)
BASE = "LINUX X86_64 2.6.x normal 0x2aaaaaaab000 ssse3"
PLATFORMS = {BASE: 20, f"{BASE} sse4_1": 40, f"{BASE} sse4_1 sse4_2": 56}


def says(entry, code, *phrases):
    print(entry)
    assert entry["code"] == code
    for phrase in phrases:
        assert phrase in f"{entry['message']} {entry.get('fix')}"


def lab(scheduler=SCHEDULER):
    head = slot_ad(
        "head",
        Start=expr(DESKTOP),
        KeyboardIdle=175,
        LoadAvg=0.1,
        CondorLoadAvg=0.0,
        State="Owner",
        ConfigOrigins=["Start=head.conf:1"],
    )
    worker = {
        "DedicatedScheduler": scheduler,
        "Start": expr(f'Scheduler =?= "{scheduler}"'),
        "ConfigOrigins": ["DedicatedScheduler=worker.conf:1", "Start=worker.conf:2"],
    }
    return Rig([head, slot_ad("w1", **worker), slot_ad("w2", **worker)])


def test_start_clauses_are_named_with_values_lines_and_time_left():
    rig = lab()
    workers, head = rig.why(job := rig.submit())
    says(workers, "machine_start", "Scheduler =?= ", "Scheduler is undefined", "worker.conf:2")
    says(head, "machine_start", "KeyboardIdle > 15 * 60", "= 175", "12 min 6 s", "head.conf:1")
    assert (workers["machines"], head["machines"]) == (["w1", "w2"], ["head"])
    assert job.waiting.reason == "every machine's START refuses it"


def test_another_schedulers_name():
    rig = lab("DedicatedScheduler@old")
    name, head = rig.why(gang := rig.gang(1))
    assert gang.waiting.reason == "DedicatedScheduler names another scheduler"
    says(name, "dedicated_scheduler_name", "DedicatedScheduler@old", SCHEDULER, "worker.conf:1")
    assert head["machines"] == ["head"]


def test_a_gang_too_large_says_who_can_serve_and_why_the_rest_cannot():
    rig = lab()
    gang, head = rig.why(rig.gang(3))
    says(gang, "gang_too_large", "needs 3", "only 2", "KeyboardIdle", "machine_count = 2")
    assert (gang["machines"], head["machines"]) == (["w1", "w2"], ["head"])


def test_a_gang_is_offered_smaller_nodes():
    rig = Rig([slot_ad(name, 4, 1000) for name in "ab"])
    says(rig.why(rig.gang(4, job_ad(memory=600)))[0], "gang_too_large", "request_memory = 500")


def test_the_smallest_change_to_a_request():
    sizes = [7800, 7800, 7800, 4000]
    slots = [slot_ad(f"m{n}", 1, size) for n, size in enumerate(sizes)]
    rig = Rig([*slots, slot_ad("closed", 1, 7900, Start=False)])
    entry = rig.why(rig.submit(job_ad(memory=8000, SubmitOrigins=["RequestMemory=a.sub:4"])))[0]
    says(entry, "resources", "a.sub:4", "request_memory = 7800 would match 3 machines")


@pytest.mark.parametrize(
    ("ad", "code", "phrases"),
    [
        (job_ad('Arch == "ARM"'), "job_requirements", ['Arch = "X86_64"', "match 2 machines"]),
        (job_ad("Speed > 9"), "job_requirements", ["Speed = 1 or 5", "Speed >= 5 would match 1"]),
        (job_ad("Speed >= Wish", Wish=9), "job_requirements", ["+Wish = 5 would match 1"]),
        (job_ad("Sped > 1"), "job_requirements", ["No machine defines Sped (did you mean Speed?)"]),
        (job_ad(f"time() >= {EPOCH + 90}"), "job_requirements", ["1 min 30 s"]),
        (job_ad('Speed > 2 && Machine == "a"'), "job_requirements", ["only together", "Speed > 2"]),
        (job_ad(cpus=4, memory=8000), "resources", ["only together", "would match 1 machine"]),
        (job_ad(RequestGPUs=2), "resources", ["request_gpus = 1 would match 1 machine"]),
        (job_ad(memory="lots"), "resources", ["not a usable amount"]),
        (job_ad(RequestGPUs=1, RequireGPUs=expr("Capability > 7")), "gpu_properties", ["no prop"]),
        (job_ad("TARGET.HasCRIU", JobUniverse=1), "no_criu", ["not found", "checkpoint_exit_code"]),
        (job_ad(ConcurrencyLimits="x:3"), "concurrency_limit", ["X_LIMIT (pool.conf:1)"]),
        (job_ad(Hours=9), "machine_start", ["Hours = 9", "+Hours = 2 would match 2 machines"]),
        (
            job_ad("TARGET.FileSystemDomain == MY.FileSystemDomain", FileSystemDomain="x"),
            "job_requirements",
            ["should_transfer_files = IF_NEEDED would match 2 machines"],
        ),
    ],
)
def test_the_first_reason(ad, code, phrases):
    common = {"HasCRIU": False, "CRIUProblem": "criu not found", "Start": expr("Hours <= 2")}
    a = slot_ad("a", 4, 4000, custom={"GPUs": 1}, Speed=1, **common)
    rig = Rig([a, slot_ad("b", 1, 8000, Speed=5, **common)], "X_LIMIT = 2")
    job = rig.submit({"Hours": 1, **ad})
    says(rig.why(job)[0], code, *phrases)
    assert rig.why(job, only_permanent=True) == rig.why(job)
    assert job.waiting.reason


def test_a_stranded_checkpoint_shows_both_platforms_and_restarts_by_itself():
    saved, stale = (
        f"LINUX INTEL 2.6.x normal {address}" for address in ("0x40000000", "0x4001c000")
    )
    rig = Rig([slot_ad(f"m{n}", CheckpointPlatform=stale) for n in range(100)])
    job = rig.submit(
        job_ad(NumCkpts=1, LastCheckpointPlatform=saved, CheckpointPlatformMode="exact")
    )
    (entry,) = rig.why(job)
    says(entry, "checkpoint_platform", saved, stale, "address field", "checkpoint --discard 1.0")
    assert (len(entry["machines"]), entry["change"]["value"]) == (100, "compatible")
    assert job.waiting.reason == "no machine's platform suits its checkpoint"
    rig.advertise(slot_ad("m7", CheckpointPlatform=saved))
    assert job.machines == ["m7"]


@pytest.mark.parametrize(
    ("mode", "counts"), [("compatible", [116, 96, 56]), ("exact", [20, 40, 56])]
)
def test_a_pool_split_by_its_processors(mode, counts):
    offered = [platform for platform, count in PLATFORMS.items() for _ in range(count)]
    for saved, count in zip(PLATFORMS, counts, strict=True):
        rig = Rig([slot_ad(f"m{n}", CheckpointPlatform=each) for n, each in enumerate(offered)])
        ad = job_ad(NumCkpts=1, LastCheckpointPlatform=saved, CheckpointPlatformMode=mode)
        assert len(rig.submit(ad, 200).starts) == count


def test_a_busy_pool_says_who_holds_it_and_whose_turn_is_next():
    rig = Rig([slot_ad("a")])
    rig.submit(seconds=600)
    rig.run(10)
    mine, _ = rig.submit(), rig.submit(user="bob")
    busy, share = rig.why(mine)
    says(busy, "resources", "9 min 50 s", "job 1.0 of ann@localhost")
    says(share, "fair_share", "goes to bob@localhost")
    assert rig.why(mine, only_permanent=True) == []


def test_a_waiting_gang_and_those_behind_it():
    rig = Rig([slot_ad("a"), slot_ad("b")])
    rig.submit(seconds=600)
    gang, behind = rig.gang(2), rig.submit()
    says(rig.why(gang)[0], "gang_waiting", "expected to start in 10 min", "job 1.0")
    says(rig.why(behind)[0], "reserved", "Gang 2.0", "estimated_runtime")
    says(rig.why_machine("b")[1], "reserved", "Job 3.0")
    assert gang.waiting == wire.IdleReason(2, "gathering 2 slots, after 1.0", EPOCH + 600)


def test_a_limit_in_use():
    rig = Rig([slot_ad("a", 4)], "X_LIMIT = 1")
    (entry,) = rig.why(rig.submit(job_ad(ConcurrencyLimits="x"), 2))
    says(entry, "concurrency_limit", "pool.conf:1", "job 1.0")


def test_a_runaway_expression_is_not_tried_on_every_slot():
    doubling = {f"L{n}": expr(f"{{ L{n + 1}, L{n + 1} }}") for n in range(40)}
    rig = Rig([slot_ad(f"m{n}", N=n) for n in range(50)])
    job = rig.submit(job_ad("size(string(L0)) > N", L40=1, **doubling))
    says(rig.why(job)[0], "job_requirements", "too much work")
    assert rig.core.state.requests[1].spec.first.conditions[0].column.tally.count == 3


def test_nor_for_every_job_of_its_cluster_and_other_clusters_do_not_suffer():
    doubling = {f"L{n}": expr(f"{{ L{n + 1}, L{n + 1} }}") for n in range(40)}
    table = Rig([slot_ad("m")]).core.state.table
    columns, test = Columns(table), parse("Kind == 0 || size(string(L0)) > 0")

    def column(cluster, kind):
        return columns.get(test, ClassAd({"ClusterId": cluster, "Kind": kind, **doubling}), is_true)

    ours, _, theirs = [column(1, kind) for kind in range(1, 50)], column(1, 0), column(2, 0)
    assert not any(each.where(True, table.whole) for each in ours)
    assert {each.tally.count for each in ours} == {3}
    assert theirs.where(True, table.whole)


def test_pools_that_offer_nothing():
    rig = Rig()
    job = rig.submit()
    says(rig.why(job)[0], "no_machines")
    rig.advertise(slot_ad("a", Draining=True))
    says(rig.why(job)[0], "draining", "minipool undrain a")


def test_why_a_machine_takes_nothing():
    rig = lab()
    says(rig.why_machine("head")[0], "machine_start", "refuses every job", "12 min 6 s")
    says(rig.why_machine("w1")[0], "no_jobs", "worker.conf:2")
    rig.submit()
    rig.gang(1)
    says(rig.why_machine("w1")[0], "busy", "job 2.0")
    says(rig.why_machine("w2")[0], "machine_start", "Job 1.0", "Scheduler")
    assert "did you mean head?" in rig.ask(wire.ExplainMachine(1, "heads")).error


def test_a_job_behind_its_submitters_own_is_not_told_that_it_is_first():
    rig = Rig([slot_ad("m")])
    flood, other = rig.submit(count=5, priority=2), rig.submit(job_ad(memory=200))
    busy, own = rig.why(other)
    says(own, "own_jobs_first", "one of 5 jobs", "job 1.0 is next", "edit 2.0 priority=3")
    assert "expected_start" not in busy
    _, own = rig.ask(wire.Explain(1, flood.request, "1.3")).value["reasons"]
    says(own, "own_jobs_first", "one of 4 jobs")
    (busy,) = rig.why(flood)
    says(busy, "resources", "first in line")


@pytest.mark.parametrize("known", [True, False])
def test_a_start_that_rests_on_nothing_is_given_no_time(known):
    rig = Rig([slot_ad("m")])
    rig.submit(seconds=100, known=known)
    (entry,) = rig.why(gang := rig.gang(1))
    rig.run(1)
    assert "job 1.0 of ann" in entry["message"]
    assert ("expected" in entry["message"]) == ("expected_start" in entry) == known
    assert (gang.waiting.expected_start is not None) == known


def test_a_gang_that_no_slot_suits_is_not_told_to_shrink():
    rig = Rig([slot_ad("a"), slot_ad("b")])
    memory, gang = rig.why(rig.gang(2, job_ad(memory=9000)))
    assert (memory["code"], gang["code"], gang.get("fix")) == ("resources", "gang_too_large", None)
