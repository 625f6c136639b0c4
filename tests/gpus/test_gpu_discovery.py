"""Reading nvidia-smi, and dividing what it finds among a host's nodes."""

import os
import subprocess
import sys

import pytest

from minipool.daemons.startd.gpus import nvidia
from minipool.daemons.startd.gpus.devices import NO_DRIVER, Device, Discovery, deal
from minipool.errors import MinipoolError
from minipool.languages.config.gpus import NodeGroup
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.slots import gpu_setting, slot_layout
from minipool.languages.config.snapshot import save_snapshot
from minipool.system.home import Home
from tests.gpus import nvidia_smi
from tests.gpus.nvidia_smi import card, uuid
from tests.harness import until

A, B, C, D = map(uuid, range(4))
FOUR = Discovery([Device(uuid(n), n, uuid(n), {}) for n in range(4)])


@pytest.fixture
def discover(site, driver):
    home = Home(site.home)
    (site.home / "run").mkdir(parents=True)
    save_snapshot(config_from_text(""), home.config_snapshot())
    return lambda: nvidia.discover(home)


def test_properties_have_htcondors_names_and_the_host_is_asked_once(driver, discover):
    driver.has("H200")
    [device] = discover().devices
    assert device.properties == {
        "Capability": 9.0,
        "DeviceName": "NVIDIA H200",
        "DevicePciBusId": "0000:3B:00.0",
        "DeviceUuid": A[4:],
        "DriverVersion": 13.0,
        "ECCEnabled": True,
        "GlobalMemoryMb": 143771,
        "MaxSupportedVersion": 13000,
    }
    calls = driver.callers()
    assert discover() == Discovery([device]) and driver.callers() == calls


def test_what_a_driver_does_not_tell_is_left_out(driver, discover):
    unknown = {"memory.total": "[N/A]", "pci.bus_id": "[Unknown Error]"}
    banner = "610.43.02     KMD Version: 610.43.02     CUDA UMD Version: 13.3"
    driver.has(card(0, "T4", **unknown), lacks=["compute_cap", "mig.mode.current"], banner=banner)
    properties = discover().devices[0].properties
    assert not properties.keys() & {"Capability", "GlobalMemoryMb", "DevicePciBusId"}
    assert (properties["DriverVersion"], properties["MaxSupportedVersion"]) == (13.3, 13030)


def test_mig_instances_stand_in_for_their_card(driver, discover):
    driver.has("T4", card(1, "A100", ["3g.40gb", "1g.10gb"]), card(2, "A100", []))
    found = discover()
    assert [(d.uuid, d.properties["GlobalMemoryMb"]) for d in found.devices] == [
        (A, 15360),
        (uuid(1, 0), 40192),
        (uuid(1, 1), 9728),
    ]
    assert found.devices[2].properties["DeviceName"] == "NVIDIA A100-SXM4-80GB MIG 1g.10gb"
    assert found.problem == "GPU 2 is in MIG mode, and has no instances"
    assert dealt("", visible="1", found=found) == [[uuid(1, 0), uuid(1, 1)]]
    assert dealt("", visible=uuid(1, 1), found=found) == [[uuid(1, 1)]]


@pytest.mark.parametrize(
    ("cards", "said"),
    [
        ((), nvidia_smi.NO_DRIVER),
        ((), "Failed to initialize NVML: Driver/library version mismatch"),
        (("T4",), "Unable to determine the device handle for GPU1: 0000:3C:00.0: Unknown Error"),
    ],
)
def test_a_failure_is_quoted_and_sound_cards_stay(driver, discover, cards, said):
    driver.has(*cards, fail=said)
    found = discover()
    assert (len(found.devices), found.problem) == (
        len(cards),
        f"nvidia-smi failed: {said}".rstrip("."),
    )


def test_a_call_that_hangs_is_given_up_and_killed(driver, discover, monkeypatch):
    monkeypatch.setattr(nvidia, "ANSWER_SECONDS", 0.3)
    driver.has("T4", hang=True)
    assert discover() == Discovery([], "nvidia-smi gave no answer in 0.3 s")
    until(lambda: nvidia._killed[0].poll() == -9)


def test_a_sample_tells_whose_memory_it_is(driver):
    waits = [sys.executable, "-c", "print(flush=True); input()"]
    environment = {**os.environ, "_CONDOR_JOB_AD": "/a/job.ad"}
    with subprocess.Popen(waits, env=environment, stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        used = [(job.pid, 300), (job.pid, 50), (job.pid, "[N/A]"), (2**30, 7)]
        driver.has(
            card(0, "T4", **{"utilization.gpu": 40, "memory.used": 900}),
            card(1, "A100", ["1g.10gb"], **{"memory.used": "[Insufficient Permissions]"}),
            processes=[{"pid": pid, "used_memory": mb} for pid, mb in used],
        )
        sample = nvidia.sample()
        job.communicate(b"\n")
    assert sample == ({A: 0.4}, {A: 900}, {"/a/job.ad": 350})


def dealt(*texts, nodes=1, visible=None, found=FOUR):
    """Each node's devices, where `nodes` nodes read each of the texts."""
    groups = [
        NodeGroup([f"{group}.{n}" for n in range(nodes)], gpu_setting(config_from_text(text)))
        for group, text in enumerate(texts)
    ]
    return [units for _, units in sorted(deal(groups, found, visible).items())]


@pytest.mark.parametrize(
    ("text", "visible", "expected"),
    [
        ("", None, [A, B, C, D]),
        ("use FEATURE : GPUs", "3, 1", [B, D]),
        ("", f"{C[:12]},{A}", [A, C]),
        ("", "0,2,-1,1", [A, C]),
        ("", "1,7,2", [B]),
        *(("", none, []) for none in ("", "-1", "NoDevFiles", "GPU-", "GPU-ffff")),
        ("MACHINE_RESOURCE_GPUs = 2", None, ["0", "1"]),
        ("MACHINE_RESOURCE_GPUs = 3", "2,3", ["2", "3"]),
        ("MACHINE_RESOURCE_GPUs = 1", f"{D},0", [D]),
        ("MACHINE_RESOURCE_GPUs = 2", "", []),
        ("MACHINE_RESOURCE_GPUs = CUDA0, CUDA1", B, ["CUDA1"]),
        ("GPU_DISCOVERY_EXTRA = -extra -repeat 2", "0,1", [A, B, A, B]),
        ("GPU_DISCOVERY_EXTRA = -divide -packed", "0,1", [A, A, B, B]),
        ("GPU_DISCOVERY_EXTRA = -by-index -device 1,2", "2,3", ["CUDA2"]),
        ("use FEATURE : GPUs(-prop -short-uuid)", "0", [A[:12]]),
    ],
)
def test_a_node_stays_within_the_pools_visible_devices(text, visible, expected):
    assert dealt(text, visible=visible) == [expected]


def test_counted_gpus_need_no_driver():
    assert dealt("MACHINE_RESOURCE_GPUs = 3", visible="4,5", found=NO_DRIVER) == [["4", "5"]]


def test_no_two_nodes_get_the_same_device():
    assert dealt("", nodes=3) == [[A, B], [C], [D]]
    assert dealt("", nodes=2, visible="1") == [[B], []]
    assert dealt("GPU_DISCOVERY_EXTRA = -repeat 3", nodes=2, visible="1") == [[B, B], [B]]
    assert dealt("", "GPU_DISCOVERY_EXTRA = -repeat") == [[A, B], [C, D, C, D]]
    own = ("", "MACHINE_RESOURCE_GPUs = 2", "MACHINE_RESOURCE_GPUs = CUDA1")
    assert dealt(*own) == [[D], ["0", "2"], ["CUDA1"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NUM_SLOTS = 4", [1, 1, 1, 0]),
        ("SLOT_TYPE_1 = gpus=2\nNUM_SLOTS_TYPE_1 = 3", [2, 1, 0]),
        ("NUM_SLOTS_TYPE_1 = 2\nSLOT_TYPE_2 = gpus=2\nNUM_SLOTS_TYPE_2 = 1", [1, 0, 2]),
    ],
)
def test_slots_share_what_was_found(text, expected):
    config = config_from_text(text)
    assert not any("GPUs" in slot.resources for slot in slot_layout(config))
    slots = slot_layout(config, [A, B, C])
    assert [slot.resources["GPUs"] for slot in slots] == expected
    assert [unit for slot in slots for unit in slot.devices["GPUs"]] == [A, B, C]


@pytest.mark.parametrize("extra", ["-repeat 0", "-divide two", "-opencl", "-d", "-device", "3"])
def test_a_wrong_option_is_refused_with_its_line(extra):
    with pytest.raises(MinipoolError, match="config:1: GPU_DISCOVERY_EXTRA: "):
        slot_layout(config_from_text(f"GPU_DISCOVERY_EXTRA = {extra}"))
