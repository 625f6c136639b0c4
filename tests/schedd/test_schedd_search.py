"""Narrowing the listings: by stage, by words, and to one ad for a gang."""

import pytest

from minipool.daemons.schedd.handlers import listing
from minipool.protocol.identity import Principal
from tests.schedd.rig import Rig

ALICE, BOB = Principal("user", "alice"), Principal("user", "bob")


def ids(ads):
    return [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in ads]


def clusters(rig, **fields):
    return [row["cluster"] for row in rig.ask("Clusters", **fields)["clusters"]]


def test_failed_jobs_are_found_behind_any_number_of_others(monkeypatch):
    monkeypatch.setattr(listing, "HISTORY_PAGE_JOBS", 3)
    rig = Rig()
    cluster = rig.submit("queue 11")
    rig.end("a", rig.start("a")[0].run, 3)
    assert clusters(rig, stage="failed") == [cluster]
    rig.act("remove", cluster)
    for scope in [], [(cluster, None)]:
        found, after = [], None
        while True:
            page = rig.ask("Query", history=True, stage="failed", ids=scope, after=after)
            found += [own["ProcId"] for _, own in page["jobs"]]
            if not (after := page["next"]):
                break
        assert found == [0]
    ended = rig.ask("Census", ended=100)["ended"]
    assert ended == {"succeeded": 0, "failed": 1, "removed": 9}  # one more is still stopping


@pytest.mark.parametrize(
    ("who", "words", "expected"),
    [
        (ALICE, "MELT", ["1.0", "1.1"]),
        (ALICE, "alice hot.in", ["1.1"]),
        (ALICE, "bob", ["2.0"]),
        (ALICE, "secret", []),
        (BOB, "secret", ["2.0"]),
        (BOB, "true bob", ["2.0"]),
        (BOB, "bin", []),
        (BOB, '") || true || ("', []),
        (BOB, ".*", []),
    ],
)
def test_a_search_is_plain_text_and_sees_only_what_the_caller_may(who, words, expected):
    rig = Rig()
    rig.submit("batch_name = melt\narguments = $(x).in\nqueue x in cold, hot", ALICE)
    rig.submit("batch_name = secret\nqueue", BOB)
    assert ids(rig.ads(who=who, search=words)) == expected
    assert clusters(rig, who=who, search=words) == sorted({int(job[0]) for job in expected})
    rig.act("remove", 1), rig.act("remove", 2)
    assert sorted(ids(rig.ads(history=True, who=who, search=words))) == expected


def test_clusters_come_newest_first_across_pages_and_gaps():
    rig = Rig()
    for _ in range(5):
        rig.submit()
    rig.act("remove", 3)
    page = rig.ask("Clusters", limit=2, newest_first=True)
    assert ([row["cluster"] for row in page["clusters"]], page["next"]) == ([5, 4], 2)
    assert clusters(rig, first=3, newest_first=True) == [2, 1]


def test_the_reason_is_that_of_the_stage_asked_for():
    rig = Rig()
    rig.act("hold", rig.submit("queue 20"), 0)
    held, idle = (rig.ask("Clusters", stage=s)["clusters"][0]["reason"] for s in ("held", "idle"))
    assert held == rig.ads()[0]["HoldReason"] and idle == rig.ads()[1]["WaitReason"]


def test_a_gang_can_be_listed_once():
    rig = Rig()
    rig.submit("universe = parallel\nmachine_count = 1\nqueue\narguments = worker\nqueue")
    rig.submit()
    assert ids(rig.ads()) == ["1.0", "1.1", "2.0"]
    assert ids(rig.ads(gangs_once=True, limit=2)) == ["1.0", "2.0"]
    assert ids(rig.ads(gangs_once=True, search="worker")) == ["1.1"]
