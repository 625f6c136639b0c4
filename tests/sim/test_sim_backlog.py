"""The guarantees hold while the negotiator is shown only one of each submitter's requests."""

from minipool.daemons.schedd.model import request_lists
from tests.sim.scenario import run_seed


def test_seeds_pass_with_most_requests_in_a_backlog(monkeypatch):
    monkeypatch.setattr(request_lists, "MAX_SHOWN_REQUESTS", 1)
    monkeypatch.setattr(request_lists, "MAX_SHOWN_GANGS", 1)
    assert [run_seed(seed).failure for seed in range(15)] == [None] * 15
