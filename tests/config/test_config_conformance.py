"""Public configuration files expand to what HTCondor made of them."""

import json
from pathlib import Path

import pytest

from minipool.config.loading import load_config

CASES = sorted((Path(__file__).parents[3] / "shared" / "cases" / "config").glob("*.conf"))


def meaning(text):
    """HTCondor respells a truth value that equals its own default, even for a setting we lack."""
    return text.lower() if text and text.lower() in ("true", "false") else text


@pytest.mark.skipif(not CASES, reason="no public configurations in ../shared/cases/config")
@pytest.mark.parametrize("path", CASES, ids=[path.stem for path in CASES])
def test_agrees_with_htcondor(path):
    answer = json.loads(path.with_suffix(".expected.json").read_text())
    config = load_config([path])
    names = set(answer["values"]) - set(answer["host_dependent_or_random"])
    assert {name: meaning(config.expanded(name)) for name in names} == {
        name: meaning(answer["values"][name]) for name in names
    }
