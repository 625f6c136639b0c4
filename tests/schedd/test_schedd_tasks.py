"""Long requests are done a slice at a time, for each user in turn, and survive a restart."""

from collections import Counter

import msgspec
import pytest

from minipool.daemons.schedd.model.actions import PruneHistory
from minipool.errors import MinipoolError
from minipool.languages.submit.description import from_text
from minipool.protocol import requests
from minipool.protocol.identity import Principal
from minipool.runtime.core.context import Caller
from tests.schedd.rig import Rig

ANN, BOB = Principal("user", "ann"), Principal("user", "bob")


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(Rig, "check_saved", lambda self: None)  # too slow for thousands of jobs
    return Rig()


def send(rig, who, kind, route=b"route", **fields):
    """Makes a request without waiting for its reply. Returns its id."""
    rig.serial += 1
    request = msgspec.convert({"type": kind, **fields}, requests.ScheddRequest)
    rig.core.on_request(Caller(route, rig.serial, who), request)
    return rig.serial


def remaining(rig, cluster):
    return rig.core.state.queue.clusters[cluster].remaining


def test_one_users_many_long_requests_cost_another_one_turn(rig):
    ann = rig.submit("log =\nhold = true\nqueue 20000", ANN)
    bob = rig.submit("queue 3", BOB)
    long = [send(rig, ANN, "Act", verb="remove", constraint="false") for _ in range(20)]
    rig.turn()
    short = send(rig, BOB, "Act", verb="remove", ids=[(bob, None)])
    rig.turn()
    assert rig.replies[short][1]["changed"] == 3
    assert not rig.replies.keys() & long and remaining(rig, ann) == 20000


def test_a_users_own_short_request_passes_their_long_one(rig):
    rig.submit("log =\nhold = true\nqueue 20000", ANN)
    long = send(rig, ANN, "Act", verb="remove", constraint="false")
    rig.turn()
    assert len(rig.ads(who=ANN, limit=1)) == 1 and long not in rig.replies


def test_work_is_dropped_when_its_client_has_gone(rig):
    cluster = rig.submit("log =\nhold = true\nqueue 20000", ANN)
    send(rig, ANN, "Act", b"gone", verb="remove", ids=[(cluster, None)])
    other = send(rig, ANN, "Query", b"there", constraint="false")
    rig.turn()
    rig.core.on_client_gone(b"gone")
    left = remaining(rig, cluster)
    rig.advance(1)
    assert 0 < left < 20000 and remaining(rig, cluster) == left
    assert other in rig.replies


def test_a_user_whose_steps_are_slow_rests_and_is_reassured(rig):
    rig.submit("log =\nhold = true\nqueue 100", ANN)
    send(rig, ANN, "Act", verb="remove")
    readings = iter([0.0, 0.0, 0.0, 0.1])  # a step takes a tenth of a second
    rig.ctx.elapsed = lambda: next(readings, 0.1)
    rig.turn()
    rig.ctx.elapsed = lambda: 0.0
    rig.advance(0.3)
    assert remaining(rig, 1) == 100 and rig.replies[0] == (None, None)
    rig.advance(0.3)
    assert not rig.core.state.queue.clusters


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_submit_events_are_logged_once_across_a_restart_and_before_any_job_starts(rig, turns):
    text = "executable = /bin/true\nlog = /tmp/$(Process).log\nqueue 950"
    built = from_text(text).build(1, cwd="/tmp", environ={}, dry_run=True)
    fields = {"cluster": 1, "token": "t", "count": 950, "ad": built.ad, "columns": built.columns}
    first = send(rig, ANN, "Submit", **fields)
    for _ in range(turns):
        rig.turn()
    assert 0 < len(rig.events()) < 950 and first not in rig.replies and not rig.wanted()
    rig.restart()
    with pytest.raises(MinipoolError, match="still being submitted"):
        rig.act("remove", 1)
    assert rig.ask("Submit", ANN, **fields) == {"cluster": 1, "count": 950}
    rig.restart()
    jobs = Counter(line[4:18] for line in rig.log.splitlines() if line.startswith("000"))
    assert len(jobs) == 950 == jobs.total()
    assert sum(each.count for each in rig.core.state.autoclusters.by_id.values()) == 950


def test_a_removed_dags_jobs_all_go_although_the_schedd_restarts(rig):
    dag = rig.submit('+DAGFile = "a.dag"\nhold = true\nqueue', ANN)
    nodes = rig.submit(f"log =\n+DAGManJobId = {dag}\nhold = true\nqueue 12000", ANN)
    rig.act("remove", dag)
    assert remaining(rig, nodes)
    rig.restart()
    rig.advance(1)
    assert not rig.core.state.queue.clusters


def test_a_long_history_is_pruned_in_steps(rig):
    rig.act("remove", rig.submit("log =\nqueue 6000"))
    rig.store.apply(PruneHistory(0, 0))
    assert len(rig.ads(history=True)) == 1000
    rig.store.apply(rig.store.unpruned)
    assert rig.ads(history=True) == [] and rig.store.cluster(1) is None


def test_max_jobs_per_submission_refuses_a_submit_whole_and_counts_a_gang_once():
    rig = Rig(config="MAX_JOBS_PER_SUBMISSION = 3")
    with pytest.raises(MinipoolError, match="4 jobs, and MAX_JOBS_PER_SUBMISSION allows 3"):
        rig.submit("queue 4")
    rig.submit("queue 3")
    rig.submit("universe = parallel\nmachine_count = 8\nqueue")
    assert len(rig.ads()) == 4


def test_max_jobs_per_owner_counts_each_users_queued_jobs():
    rig = Rig(config="MAX_JOBS_PER_OWNER = 3")
    held = rig.submit("hold = true\nqueue 2", ANN, token="once")
    rig.submit("universe = parallel\nmachine_count = 8\nqueue", ANN)
    rig.submit("queue 3", BOB)
    rig.restart()
    with pytest.raises(MinipoolError, match="ann has 3 in the queue, and MAX_JOBS_PER_OWNER"):
        rig.submit("queue", ANN)
    assert rig.submit("hold = true\nqueue 2", ANN, token="once") == held
    rig.act("remove", held, 0)
    rig.submit("queue", ANN)
