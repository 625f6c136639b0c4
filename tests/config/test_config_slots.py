import pytest

from minipool.errors import MinipoolError
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.slots import slot_attributes, slot_config, slot_layout


def layout(text):
    return slot_layout(config_from_text(text))


def typed(*types):
    return "".join(
        f"SLOT_TYPE_{n} = {share}\nNUM_SLOTS_TYPE_{n} = {count}\n"
        for n, (count, share) in enumerate(types, 1)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [(True, 4, 8192)]),
        ("NUM_CPUS = 2 * $(DETECTED_CPUS)\nRESERVED_MEMORY = 192", [(True, 8, 8000)]),
        ("MAX_NUM_CPUS = 3\nMEMORY = 100", [(True, 3, 100)]),
        ("NUM_SLOTS = 2", [(False, 2, 4096)] * 2),
        ("use FEATURE : StaticSlots", [(False, 1, 2048)] * 4),
        ("use FEATURE : PartitionableSlot(1, 50%)", [(True, 2, 4096)]),
        (
            typed((1, "cpus=2, ram=1/8, swap=0"), (2, "auto")),
            [(False, 2, 1024), *[(False, 1, 3584)] * 2],
        ),
        (
            typed((1, "c=1 mem=2GB"), (1, "1/4, Memory = 8192/2")),
            [(False, 1, 2048), (False, 1, 4096)],
        ),
        (typed((1, "10%"), (0, "100%")), [(False, 1, 819)]),
    ],
)
def test_layouts(text, expected):
    slots = layout(text)
    assert [
        (s.partitionable, s.resources["Cpus"], s.resources["Memory"]) for s in slots
    ] == expected
    assert [slot.slot_id for slot in slots] == list(range(1, len(expected) + 1))


def test_each_device_goes_to_one_slot():
    resources = "MACHINE_RESOURCE_gpus = CUDA0, CUDA1 CUDA2\nMACHINE_RESOURCE_Disks = 2 * 3\n"
    slots = layout(resources + typed((1, "gpus=2, disks=1"), (1, "auto")))
    assert [slot.devices for slot in slots] == [{"GPUs": ("CUDA0", "CUDA1")}, {"GPUs": ("CUDA2",)}]
    assert [(s.resources["GPUs"], s.resources["Disks"]) for s in slots] == [(2, 1), (1, 5)]


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Installs a program that prints some text, on an otherwise empty PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, output):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_an_inventory_command(program):
    program("probe", 'DetectedCards = "left, right"')
    assert layout("MACHINE_RESOURCE_INVENTORY_Cards = probe")[0].devices == {
        "Cards": ("left", "right")
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (typed((3, "50%")), "config:2: .*need 6 Cpus, but the node has 4.*NUM_CPUS"),
        (typed((1, "cpus=1, mem=100%"), (1, "auto")), "need 8193 Memory"),
        (typed((1, "fpgas=1")), "config:1: .*set MACHINE_RESOURCE_fpgas"),
        (typed((1, "half")), "config:1: .*'half' is no share"),
        (typed((1, "cpus=0.5")), "write a whole amount"),
        (typed((10**9, "cpus=0")), "at most 10,000 slots"),
        ("RESERVED_MEMORY = 9000", "leaves none"),
        ("MACHINE_RESOURCE_Cpus = 3", "set NUM_CPUS"),
        ("MACHINE_RESOURCE_Cards = -1", "cannot have -1"),
        ("MACHINE_RESOURCE_Cards = a, a", "listed twice"),
    ],
)
def test_impossible_layouts(text, message):
    with pytest.raises(MinipoolError, match=message):
        layout(text)


def test_each_slot_has_its_own_attributes_and_policy():
    config = config_from_text(
        'Colour = "red"\nSLOT_TYPE_2_Colour = "green"\nSLOT3_Colour = "blue"\nExtra = 1\n'
        "STARTD_EXPRS = $(STARTD_EXPRS), Colour, Unset\nSLOT1_STARTD_ATTRS = Extra\n"
        'DedicatedScheduler = "D@h"\nSLOT2_START = Cpus > 9\n' + typed((1, "auto"), (2, "auto"))
    )
    slots = slot_layout(config)
    first, second, third = (slot_attributes(config, slot) for slot in slots)
    colours = [
        (each["Colour"].plain, each["Colour"].origin.line) for each in (first, second, third)
    ]
    assert colours == [("red", 1), ("green", 2), ("blue", 3)]
    assert (set(second), set(first) - set(second)) == ({"Colour", "DedicatedScheduler"}, {"Extra"})
    assert [slot_config(config, s).text("START") for s in slots] == ["True", "Cpus > 9", "True"]
