import pytest

from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.macros.matchtime import expand_match_time

JOB = ClassAd({"RequestCpus": 2})
SLOT = ClassAd({"Name": "slot1@a", "OpSys": "LINUX", "Cpus": 8, "Odd": "$$(Cpus)"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run.$$(opsys) -j$$(Cpus)", "run.LINUX -j8"),
        ("$$(Gpus:none) $$(Cpus:1) $$(Gpus:)", "none 8 "),
        ("$$([ (TARGET.Cpus - MY.RequestCpus) * 2 ])", "12"),
        ("$$(Odd) $$(DOLLARDOLLAR)(Cpus)", "$$(Cpus) $$(Cpus)"),
        ("$$ $(Cpus) $$(echo hi) $$(Cpus", "$$ $(Cpus) $$(echo hi) $$(Cpus"),
    ],
)
def test_filled_in_from_the_slot(text, expected):
    assert expand_match_time(text, JOB, SLOT) == expected


@pytest.mark.parametrize("text", ["$$(Gpus)", "$$([TARGET.Gpus + 1])"])
def test_undefined_names_the_reference_and_the_slot(text):
    with pytest.raises(MinipoolError, match=r"Gpus.*undefined on slot1@a"):
        expand_match_time(text, JOB, SLOT)
