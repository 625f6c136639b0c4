"""Submitting, grouping, listing and who may do what."""

import pytest

from minipool.daemons.schedd.model.actions import PruneHistory
from minipool.errors import MinipoolError
from minipool.protocol.execution import Activate, ReleaseClaim
from minipool.protocol.identity import Principal
from minipool.protocol.negotiation import (
    RequestCount,
    ResourceRequest,
    SignificantAttributes,
    StopReuse,
)
from tests.schedd.rig import Rig

ALICE, BOB = Principal("user", "alice"), Principal("user", "bob")


def test_a_repeated_submit_queues_nothing_even_after_a_restart():
    rig = Rig()
    first = rig.submit("queue 3", token="once")
    rig.restart()
    assert rig.submit("queue 3", token="once") == first
    assert len(rig.ads()) == 3 and rig.events() == [0, 0, 0]


def test_jobs_are_grouped_by_what_matching_reads_across_clusters():
    rig = Rig()
    rig.submit("arguments = $(Process)\n+Colour = $(Process)\nqueue 4")
    rig.submit("arguments = other\n+Colour = 0\nqueue")
    rig.submit("request_memory = $(m)\nqueue m in (200 300 200)")
    assert len(rig.take(ResourceRequest)) == 3
    rig.hear("negotiator", SignificantAttributes(["colour"]))
    counts = sorted(autocluster.count for autocluster in rig.core.state.autoclusters.by_id.values())
    assert counts == [1, 1, 1, 1, 2, 2]


def test_a_claim_is_reused_in_order_without_waking_the_negotiator_until_recalled():
    rig = Rig()
    rig.submit("queue 5")
    [first] = rig.start("a")
    rig.take(RequestCount)
    rig.end("a", first.run)
    [second] = rig.take(Activate)
    assert (second.run.proc, second.claim, second.shared) == (1, first.claim, None)
    assert rig.take(RequestCount) == []
    rig.hear("negotiator", StopReuse([first.claim]))
    rig.end("a", second.run)
    assert rig.take(Activate) == [] and rig.take(ReleaseClaim) == [ReleaseClaim(first.claim)]
    rig.advance(1)
    assert rig.take(RequestCount)[-1].count == 3


def test_a_restart_keeps_each_jobs_own_state():
    rig = Rig()
    cluster = rig.submit("queue 5")
    [done] = rig.start("a")
    rig.act("hold", cluster, 2)
    rig.act("remove", cluster, 3)
    rig.end("a", done.run, code=1)
    rig.restart()
    assert {ad["ProcId"]: ad["JobStatus"] for ad in rig.ads()} == {1: 2, 2: 5, 4: 1}
    assert [(ad["ProcId"], ad["JobStatus"]) for ad in rig.ads(history=True)] == [(0, 4), (3, 3)]
    counts = rig.ask("Wait", ids=[(cluster, None)])
    assert [counts[k] for k in ("idle", "running", "held", "failed", "removed")] == [1] * 5


def test_pages_cover_the_queue_once():
    rig = Rig()
    for _ in range(3):
        rig.submit("queue 3")
    rig.act("remove", 2, 1)
    seen, after = [], None
    while True:
        page = rig.ask("Query", limit=2, after=after)
        seen += [(page["shared"][i]["ClusterId"], own["ProcId"]) for i, own in page["jobs"]]
        if (after := page["next"]) is None:
            break
    assert seen == [(c, p) for c in (1, 2, 3) for p in range(3) if (c, p) != (2, 1)]


@pytest.mark.parametrize("proc", [None, 1])
def test_finding_an_ended_job_does_not_read_the_rest_of_history(proc):
    def steps_of_sqlite():
        steps = []
        rig.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert len(rig.ads(history=True, ids=[(cluster, proc)])) == (1 if proc else 3)
        rig.connection.set_progress_handler(None, 1)
        return len(steps)

    rig = Rig()
    rig.act("remove", cluster := rig.submit("queue 3"))
    alone = steps_of_sqlite()
    rig.act("remove", rig.submit("queue 1000"))
    assert steps_of_sqlite() < 2 * alone


def test_history_is_pruned_by_whole_finished_clusters_and_numbers_are_not_reused():
    rig = Rig()
    for _ in range(3):
        rig.act("remove", rig.submit("queue 2"))
    rig.act("remove", rig.submit("queue 2"), 0)
    rig.store.apply(PruneHistory(keep_jobs=2, keep_since=0))
    assert [ad["ClusterId"] for ad in rig.ads(history=True)] == [4, 3, 3]
    rig.act("remove", 4)
    rig.store.apply(PruneHistory(keep_jobs=100, keep_since=2e9))
    rig.restart()
    assert rig.ads(history=True) == [] and rig.submit() == 5


def test_a_user_cannot_pose_as_touch_or_read_another():
    rig = Rig()
    text = '+Owner = "bob"\naccounting_group_user = bob\narguments = secret\nqueue'
    cluster = rig.submit(text, who=ALICE)
    [ad] = rig.ads(who=ALICE)
    assert ad["Owner"] == "alice" and rig.wanted()[0].submitter.endswith("alice@localhost")
    assert "secret" not in str(rig.ads(who=BOB))
    assert rig.ads(who=BOB, constraint='Args == "secret"') == []
    for kind, fields in (
        ("Act", {"verb": "remove", "ids": [(cluster, 0)]}),
        ("Edit", {"attributes": {"Cmd": "x"}, "ids": [(cluster, 0)]}),
        ("ReadOutput", {"job": (cluster, 0), "stream": "log"}),
    ):
        with pytest.raises(MinipoolError, match="belongs to alice"):
            rig.ask(kind, BOB, **fields)
    assert rig.ask("Act", BOB, verb="remove")["changed"] == 0
    with pytest.raises(MinipoolError, match="cannot be edited"):
        rig.ask("Edit", ALICE, attributes={"owner": "bob"}, ids=[(cluster, 0)])
    with pytest.raises(MinipoolError, match="node key"):
        rig.submit(who=Principal("node", "a"))
