import pytest

from tests.fuzz.hostile import ACTS, Hostility


@pytest.mark.parametrize("act", ACTS)
def test_nonsense_from_an_authorised_peer_breaks_nothing(act):
    for seed in range(10):
        Hostility(seed).play(act)
