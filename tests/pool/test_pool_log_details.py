"""The notes, the table of resources and the XML form of a user log, as HTCondor reads them."""

import pytest

htcondor = pytest.importorskip("htcondor2", reason="the htcondor wheel is for Linux only")


def events(path, *numbers):
    found = htcondor.JobEventLog(str(path)).events(0)
    return [event for event in found if not numbers or int(event.type) in numbers]


@pytest.mark.parametrize(
    ("commands", "notes"),
    [
        ({"submit_event_notes": "part $(Process)"}, ["part 1", None]),
        ({"submit_event_notes": "...", "submit_event_user_notes": "<b>"}, ["...", "<b>"]),
        ({"submit_event_user_notes": "mine"}, [None, "mine"]),
        ({"dag_node_name": "A", "submit_event_notes": "mine"}, ["DAG Node: A", "mine"]),
    ],
)
def test_notes(pool, commands, notes):
    assert pool.shell("true", count=2, log="log", **commands).wait(30).ok
    _, second = events(pool.folder / "log", 0)
    assert [second.get(name) or None for name in ("LogNotes", "UserNotes")] == notes
