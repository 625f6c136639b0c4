"""Public configuration files expand to what HTCondor made of them."""

import json

import pytest

from minipool.languages.config.loading import load_config
from tests.harness import CASES

FILES = sorted((CASES / "config").glob("*.conf"))


def meaning(text):
    """HTCondor respells a truth value that equals its own default, even for a setting we lack."""
    return text.lower() if text and text.lower() in ("true", "false") else text


@pytest.mark.skipif(not FILES, reason="needs config/ in $MINIPOOL_TEST_CASES")
@pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])
def test_agrees_with_htcondor(path):
    answer = json.loads(path.with_suffix(".expected.json").read_text())
    config = load_config([path])
    names = set(answer["values"]) - set(answer["host_dependent_or_random"])
    assert {name: meaning(config.expanded(name)) for name in names} == {
        name: meaning(answer["values"][name]) for name in names
    }
