import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.checkpoint.platform import (
    DEFAULT_PLATFORM_CHECK,
    Platform,
    differences,
    processor_attributes,
)
from minipool.checkpoint.probe import common_flags, platform_of, probe_platform
from minipool.languages.classad import ClassAd, parse

BASE = "LINUX X86_64 2.6.x normal 0x2aaaaaaab000"
POOL = {f"{BASE} ssse3": 20, f"{BASE} ssse3 sse4_1": 40, f"{BASE} ssse3 sse4_1 sse4_2": 56}


def gate(slot, **job):
    return parse(DEFAULT_PLATFORM_CHECK).evaluate(
        ClassAd({"CheckpointPlatform": slot}), ClassAd(job)
    )


def admits(saved, slot, mode):
    return gate(slot, NumCkpts=1, LastCheckpointPlatform=saved, CheckpointPlatformMode=mode)


@pytest.mark.parametrize(
    ("mode", "counts"),
    [(None, [116, 96, 56]), ("exact", [20, 40, 56]), ("arch", [116] * 3), ("any", [116] * 3)],
)
def test_a_pool_split_by_its_processors(mode, counts):
    found = [sum(n for slot, n in POOL.items() if admits(saved, slot, mode)) for saved in POOL]
    assert found == counts


def test_a_job_with_no_checkpoint_is_never_gated():
    assert gate(BASE, CheckpointPlatformMode="exact") is True
    assert gate(BASE, NumCkpts=0, LastCheckpointPlatform="other") is True


PLATFORMS = st.builds(
    lambda fields, length, features: " ".join([*fields, *features][:length]),
    st.tuples(*map(st.sampled_from, (["LINUX", "linux"], "XA", "56", ["normal"], ["N/A", "0x4"]))),
    st.sampled_from([1, 2, 4, 9, 9, 9, 9]),
    st.lists(st.sampled_from(["avx", "avx2", "sse4_1", "normal"]), max_size=4),
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(PLATFORMS, PLATFORMS, st.sampled_from(["compatible", "exact", "arch", "any"]))
def test_the_gate_refuses_exactly_when_there_is_a_difference_to_show(saved, slot, mode):
    assert admits(saved, slot, mode) is (not differences(saved, slot, mode))


def test_a_difference_names_the_field_and_both_values():
    old = "LINUX INTEL 2.6.x normal "
    assert differences(old + "0x40000000", old + "0x4001c000", "exact") == [
        "the address field is 0x40000000 in the checkpoint and 0x4001c000 on the slot"
    ]
    assert differences(f"{BASE} a b c", f"{BASE} b d") == [
        "the slot lacks the processor features a, c"
    ]


def test_the_probe_keeps_only_instructions_that_every_processor_has():
    x86 = "flags\t: fpu hypervisor avx2 avx512f ssse3\nvmx flags : ept\n\nflags\t: avx2 ssse3 tsc\n"
    assert platform_of("Linux", "x86_64", "6.1.0-18", common_flags(x86)) == (
        "LINUX X86_64 6.x normal N/A avx2 ssse3"
    )
    arm = "processor\t: 0\nFeatures\t: fp asimd evtstrm aes cpuid asimddp sve2 ssbs\n"
    assert platform_of("Linux", "aarch64", "5.15.0", common_flags(arm)) == (
        "LINUX aarch64 5.x normal N/A aes asimd asimddp fp sve2"
    )


def test_a_level_needs_all_those_below_it():
    level_2 = "cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3"
    level_4 = "avx512bw avx512cd avx512dq avx512f avx512vl"
    found = processor_attributes(f"{BASE} {level_2} avx {level_4}")
    assert found["Microarch"] == "x86_64-v2" and found["has_avx"] and "has_avx2" not in found
    assert processor_attributes("LINUX aarch64 6.x normal N/A fp") == {}


def test_this_machine_has_a_whole_platform():
    text = probe_platform()
    assert all(Platform.parse(text)) and str(Platform.parse(text)) == text
