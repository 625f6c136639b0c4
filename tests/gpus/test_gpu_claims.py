"""The startd's and the negotiator's cores, given what a discovery found."""

import pytest

from minipool.daemons.startd.gpus.devices import Device, Discovery, Sample
from minipool.daemons.startd.host import SampleGpus
from minipool.protocol.execution import ClaimGranted, RunEnded
from minipool.protocol.starter import CriuProbed, Spawn
from tests.gpus.nvidia_smi import MODELS, uuid
from tests.negotiator.rig import Rig, expr, job_ad
from tests.startd.bench import Bench

A, B, C = map(uuid, range(3))
LARGE = expr("GlobalMemoryMb >= 40960")


def found(*models):
    names = ("DeviceName", "GlobalMemoryMb", "Capability")
    cards = (
        (name, memory, float(capability)) for name, memory, capability in map(MODELS.get, models)
    )
    return Discovery(
        [Device(uuid(n), n, uuid(n), dict(zip(names, c, strict=True))) for n, c in enumerate(cards)]
    )


def node_with(*models, config=""):
    node = Bench(config, gpus=None)
    node.event(found(*models))
    return node


def start(node, claim, gpus, **job):
    """The run, and its CUDA_VISIBLE_DEVICES."""
    resources = {"GPUs": gpus} if gpus else {}
    assert isinstance(node.claim(claim, job=job, **resources), ClaimGranted)
    run = node.activate(claim, **job)
    node.spawned(run)
    return run, node.one(Spawn).program.environment.get("CUDA_VISIBLE_DEVICES")


def test_a_job_that_asks_for_none_sees_none_even_before_they_are_found():
    node = Bench(gpus=None)
    assert start(node, "c", 0, Environment="CUDA_VISIBLE_DEVICES=0")[1] == ""
    node.event(found("T4"))
    assert not node.core.slots.claims["c"].closing
    assert start(node, "d", 0)[1] == ""
    assert start(Bench(), "c", 0)[1] is None
    assert start(Bench("STARTD_DETECT_GPUS = false", gpus=None), "c", 0)[1] is None


def test_a_claim_gets_a_device_that_suits_it():
    node = node_with("T4", "A100")
    assert "CUDACapability" not in node.slots["slot1@node"]
    assert start(node, "c", 1, RequireGPUs=LARGE)[1] == B
    assert "suit the job are in use" in node.claim("d", job={"RequireGPUs": LARGE}, GPUs=1).reason
    node.wait(1)
    assert node.slots["slot1_1@node"]["GPUs_Capability"] == 8.0


def test_require_gpus_may_be_undefined_or_read_the_job_and_the_slot():
    node = node_with("T4", "A100")
    assert start(node, "c", 1, RequireGPUs=expr("Capability >= Least * TotalGPUs"), Least=4)[1] == B
    assert start(node, "d", 1, RequireGPUs=None)[1] == A


def test_shared_cards_fill_evenly_and_divide_their_memory():
    node = node_with("T4", "T4", config="GPU_DISCOVERY_EXTRA = -divide 3\nNUM_CPUS = 8")
    slot = node.slots["slot1@node"]
    assert (slot["GPUs"], slot["GPUs_GlobalMemoryMb"], slot["CUDADeviceMemoryMb"]) == (
        6,
        5120,
        15360,
    )
    seen = [start(node, str(n), gpus)[1] for n, gpus in enumerate((1, 1, 3, 1))]
    assert seen == [A, B, f"{A},{B}", B]


def test_a_device_stays_taken_through_a_restart_and_a_new_name():
    node = node_with("T4", "T4", config="MACHINE_RESOURCE_GPUs = 2")
    assert start(node, "c", 1)[1] == "0"
    node.reconfigure("")
    node.restart()
    node.event(found("T4", "T4"))
    assert start(node, "d", 1)[1] == B
    assert "0 GPUs free" in node.claim("e", GPUs=1).reason


def test_a_node_says_why_it_offers_fewer_than_its_host_has():
    def problem(config):
        return node_with("T4", config=config).slots["slot1@node"].get("GPUsProblem")

    assert problem("") is None
    assert problem("GPU_DISCOVERY_EXTRA = -device 4") == "-device 4 leaves none"
    assert "leave 1 in no slot" in problem("SLOT_TYPE_1 = 25%\nNUM_SLOTS_TYPE_1 = 4")


def measured(node, *samples):
    for sample in samples:
        node.wait(1)
        node.one(SampleGpus)
        node.event(sample)


def usage_at_end(node, run):
    node.end(run)
    usage = node.take(RunEnded)[-1].usage
    return usage.gpus, usage.gpu_memory_mb


def test_usage_is_an_average_and_a_peak_that_outlive_the_startd():
    node = node_with("T4", "T4", "T4")
    run, plain = start(node, "c", 2)[0], start(node, "d", 0)[0]
    measured(node, Sample({A: 1.0, B: 0.5, C: 1.0}, {A: 900, B: 100, C: 5000}, {}))
    node.restart()
    node.event(found("T4", "T4", "T4"))
    measured(node, Sample({A: 0.5, B: 0.0}, {A: 10, B: 10}, {}))
    assert usage_at_end(node, run) == (1.0, 1000)
    assert usage_at_end(node, plain) == (None, None)


def test_on_a_shared_card_an_idle_job_is_not_charged_for_a_busy_one():
    node = node_with("T4", config="GPU_DISCOVERY_EXTRA = -repeat 2")
    busy, idle = start(node, "c", 1)[0], start(node, "d", 1)[0]
    measured(node, Sample({A: 0.8}, {A: 900}, {node.core.runs.all[busy].paths.job_ad: 700}))
    assert [usage_at_end(node, run) for run in (busy, idle)] == [(0.8, 700), (0.0, 0)]


def test_the_negotiator_counts_each_model():
    rig = Rig([node_with("A100", "T4", "T4").slots["slot1@node"]])
    large = job_ad(RequestGPUs=1, RequireGPUs=LARGE)
    rig.submit(job_ad(RequestGPUs=1), seconds=100)  # which must leave the large one free
    first, second = rig.submit(large, seconds=10), rig.submit(large, seconds=10)
    rig.run(1)
    assert first.times and not second.times
    assert "require_gpus" in rig.why(second)[0]["message"]
    rig.run(30)
    assert second.times[0] - first.times[0] == pytest.approx(10)


@pytest.mark.parametrize(
    ("job", "code"),
    [
        (job_ad(RequestGPUs=1, RequireGPUs=LARGE), "resources"),
        (job_ad("CUDADriverVersion >= 11.1"), "job_requirements"),
        (job_ad("TARGET.HasCRIU", JobUniverse=1), "no_criu"),
    ],
)
def test_a_probe_that_still_runs_has_not_failed(job, code):
    node = Bench(gpus=None)
    rig = Rig([node.slots["slot1@node"]])
    queued, hopeless = rig.submit(job), rig.submit(job | {"RequestCpus": 99})
    assert rig.why(queued, only_permanent=True) == []
    assert [reason["code"] for reason in rig.why(queued)] == ["probing"]
    assert rig.why(hopeless, only_permanent=True)
    node.event(Discovery([], "nvidia-smi failed"), CriuProbed("there is none"))
    rig.advertise(node.slots["slot1@node"])
    assert code in [reason["code"] for reason in rig.why(queued, only_permanent=True)]
