from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.protocol.claims import Cause
from minipool.protocol.execution import (
    ClaimClosed,
    ClaimGranted,
    DrainMachine,
    ForgetRun,
    ReleaseClaim,
    RunEnded,
)
from minipool.protocol.starter import Quit, Spawn
from tests.startd.bench import Bench

GPUS = "MACHINE_RESOURCE_GPUs = CUDA0, CUDA1, CUDA2\n"


def test_a_claim_cuts_a_dynamic_slot_and_gives_it_back():
    node = Bench()
    granted = node.claim(Cpus=3, Memory=1000)
    assert (granted.slot["Name"], granted.slot["SlotType"]) == ("slot1_1@node", "Dynamic")
    assert node.state() == "Claimed/Idle"
    whole, part = node.slots["slot1@node"], node.slots["slot1_1@node"]
    assert (whole["Cpus"], whole["TotalSlotCpus"], whole["Memory"]) == (1, 4, 7192)
    assert (part["Cpus"], part["RemoteUser"], part["PartitionableSlot"]) == (3, "ann@lab", False)
    assert "has 1 Cpus free, and the claim needs 2" in node.claim("d", Cpus=2).reason
    node.tell(ReleaseClaim("c"))
    assert node.state("slot1@node") == "Unclaimed/Idle"
    assert [slot["Cpus"] for slot in node.slots.values()] == [4]


def test_a_static_slot_is_claimed_whole():
    node = Bench("NUM_SLOTS = 2")
    assert node.claim(slot="slot2@node").slot["Cpus"] == 2
    assert "already claimed" in node.claim("d", slot="slot2@node").reason
    assert node.state("slot2@node") == "Claimed/Idle"
    node.tell(ReleaseClaim("c"))
    assert node.state("slot2@node") == "Unclaimed/Idle"
    assert "RemoteUser" not in node.slots["slot2@node"]


def test_unknown_slots_and_resources_are_refused():
    node = Bench()
    assert "no slot slot9@node" in node.claim(slot="slot9@node").reason
    assert "0 FPGAs free" in node.claim(FPGAs=1).reason
    assert isinstance(node.claim(Cpus=-1), ClaimClosed)


def test_a_refusal_names_the_clause_and_its_values():
    node = Bench('\nSTART = TARGET.Owner == "bob" && Cpus > 0')
    assert node.claim().reason == (
        'START = TARGET.Owner == "bob" && Cpus > 0 (pool.conf:2) is false, '
        'with TARGET.Owner = "ann"'
    )


def test_start_is_checked_again_at_launch():
    node = Bench("START = KeyboardIdle > 900")
    node.claim()
    node.typed_at = node.ctx.wall
    node.wait(5)
    node.activate()
    ended = node.one(RunEnded)
    assert "KeyboardIdle = 5" in ended.refusal and not ended.claim_open
    assert not node.take(Spawn)


def test_a_start_that_suits_the_whole_slot_does_not_refuse_its_part():
    node = Bench('START = Memory > 4000 && State == "Unclaimed"')
    node.start()
    assert node.take(Spawn) and not node.take(RunEnded)


def test_the_gate_is_checked_again_at_launch():
    node = Bench()
    node.claim()
    node.activate(NumCkpts=1, LastCheckpointPlatform=node.platform + " avx")
    assert "IS_VALID_CHECKPOINT_PLATFORM" in node.one(RunEnded).refusal


def test_a_site_s_gate_replaces_the_built_in_one():
    """This is HTCondor 8.2's default, which gates the standard universe alone."""
    node = Bench(
        "IS_VALID_CHECKPOINT_PLATFORM = ((TARGET.JobUniverse == 1) == FALSE) || "
        "(MY.CheckpointPlatform =!= UNDEFINED && "
        "(TARGET.LastCheckpointPlatform =?= MY.CheckpointPlatform || TARGET.NumCkpts == 0))"
    )
    older = {"NumCkpts": 1, "LastCheckpointPlatform": node.platform.removesuffix(" sse4_1")}
    assert "(pool.conf:1) is false" in node.claim(job=older | {"JobUniverse": 1}).reason
    assert isinstance(node.claim(job=older | {"LastCheckpointPlatform": "other"}), ClaimGranted)


def test_a_site_s_gate_never_stops_a_job_with_no_checkpoint():
    node = Bench("IS_VALID_CHECKPOINT_PLATFORM = LastCheckpointPlatform == CheckpointPlatform")
    node.start()
    assert node.take(Spawn) and not node.take(RunEnded)


def test_the_platform_is_probed_again_on_a_timer_and_at_reconfig():
    node = Bench("CHECKPOINT_PLATFORM_PROBE_INTERVAL = 30")
    node.platform = "LINUX X86_64 7.x normal N/A"
    node.wait(31)
    assert node.slots["slot1@node"]["CheckpointPlatform"] == node.platform
    node.platform = "LINUX X86_64 8.x normal N/A"
    node.reconfigure("")
    assert node.slots["slot1@node"]["CheckpointPlatform"] == node.platform
    node.reconfigure('CHECKPOINT_PLATFORM = "LINUX  INTEL 2.6.x normal 0x40000000"')
    node.wait(1)
    assert node.slots["slot1@node"]["CheckpointPlatform"] == "LINUX INTEL 2.6.x normal 0x40000000"


def test_short_jobs_cost_the_collector_and_the_log_almost_nothing():
    node = Bench()
    node.claim()
    node.wait(1)
    node.updates = 0
    for _ in range(400):
        run = node.activate()
        node.spawned(run)
        node.wait(0.005)
        node.end(run)
        node.tell(ForgetRun(run))
    assert node.updates <= 4 and len(node.lines) < 140
    assert any("more transitions in the last second" in line for line in node.lines)
    assert not node.core.runs.all and not node.memos


def test_an_idle_node_advertises_drift_rarely_unless_its_policy_reads_it():
    quiet, watchful = Bench(), Bench("START = KeyboardIdle > 900")
    for node in (quiet, watchful):
        node.updates = 0
        node.wait(121)
    assert (quiet.updates, watchful.updates) == (2, 24)


def test_claim_worklife_ends_a_claim_after_its_job():
    node = Bench("CLAIM_WORKLIFE = 100")
    node.end(node.start())
    assert node.one(RunEnded).claim_open
    run = node.activate()
    node.wait(101)
    node.end(run)
    assert not node.one(RunEnded).claim_open


def test_claim_worklife_ends_an_idle_claim_only_once_it_has_run_a_job():
    node = Bench("CLAIM_WORKLIFE = 10")
    node.claim("unused")
    node.end(node.start("used"))
    node.wait(61)
    assert [closed.claim for closed in node.take(ClaimClosed)] == ["used"]


def test_a_node_that_nobody_claims_leaves():
    node = Bench("STARTD_NOCLAIM_SHUTDOWN = 30")
    node.wait(20)
    node.claim()
    node.wait(100)
    node.tell(ReleaseClaim("c"))
    node.wait(29)
    assert not node.ctx.finished
    node.wait(2)
    assert node.ctx.finished and node.take(Quit) and node.core.exit_code == 99


def test_the_submit_side_slot_has_no_policy_and_no_ad():
    node = Bench("NUM_CPUS = 0\nSTART = False\nPREEMPT = True")
    node.tell(DrainMachine(1, True, Cause("drained", "Drained.")))
    assert isinstance(node.claim(slot="local"), ClaimGranted)
    node.spawned(node.activate())
    node.wait(100)
    assert node.one(Spawn).program.environment["MINIPOOL_HOME"] == "/pool"
    assert not node.slots and not node.signals[next(iter(node.signals))]


def test_claims_survive_a_change_of_layout_and_still_count():
    node = Bench()
    node.claim(Cpus=3)
    run = node.activate()
    node.reconfigure("NUM_SLOTS = 4")
    assert isinstance(node.claim("d", slot="slot2@node"), ClaimGranted)
    assert "before a reconfig" in node.claim("e", slot="slot3@node").reason
    node.end(run)
    ended = node.one(RunEnded)
    assert ended.evicted is None and not ended.claim_open
    assert isinstance(node.claim("e", slot="slot3@node"), ClaimGranted)


LAYOUTS = ["", "NUM_SLOTS = 3", "NUM_CPUS = 2", "use FEATURE : PartitionableSlot(1, 50%)"]
STEPS = st.one_of(
    st.tuples(st.just("claim"), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2)),
    st.tuples(st.just("end"), st.integers(0, 5)),
    st.tuples(st.just("reconfig"), st.sampled_from(LAYOUTS)),
    st.tuples(st.just("restart")),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(STEPS, min_size=8, max_size=25))
def test_no_grant_overcommits_or_shares_a_device(steps):
    node, live = Bench(GPUS), {}
    for number, (verb, *details) in enumerate(steps):
        if verb == "claim":
            slot, cpus, gpus = details
            answer = node.claim(str(number), f"slot{slot}@node", Cpus=cpus, GPUs=gpus)
            if isinstance(answer, ClaimGranted):
                run = node.activate(str(number))
                devices = node.one(Spawn).program.environment["CUDA_VISIBLE_DEVICES"]
                live[run] = (answer.slot["Cpus"], list(filter(None, devices.split(","))))
                assert len(live[run][1]) == answer.slot["GPUs"] >= gpus
                assert sum(cpus for cpus, _ in live.values()) <= answer.slot["TotalCpus"]
                used = Counter(unit for _, units in live.values() for unit in units)
                assert used <= Counter("012")
        elif verb == "end" and live:
            run = list(live)[details[0] % len(live)]
            node.end(run)
            node.tell(ReleaseClaim(node.core.runs.all[run].record.grant.claim.id))
            del live[run]
        elif verb == "reconfig":
            node.reconfigure(GPUS + details[0])
        elif verb == "restart":
            node.restart()
    assert {run.id for run in node.core.runs.live()} == set(live)
