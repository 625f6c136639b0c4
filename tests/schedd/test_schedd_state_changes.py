"""Jobs and attempts change only through their own methods, and those see to the saving."""

import ast
import inspect
from pathlib import Path

import msgspec
import pytest

from minipool.daemons import schedd
from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.attempt import Attempt, Executing, Stopping, Suspended
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import (
    AttemptRecord,
    Checkpoint,
    JobEvent,
    JobRecord,
    RunRecord,
    Span,
    Stage,
)
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Status
from minipool.protocol.execution import Exit, Fault, RunEnded, RunUsage, Usage
from minipool.protocol.ids import RunId
from tests.schedd.rig import Rig

FIRST, SECOND = Cause("vacated", "first"), Cause("vacated", "second")
FULL = AttemptRecord(
    *(2, [], 1.0, 60.0, "1-1", 2.0, 3.0, "hold", FIRST, Fault(1, 2, "fault"), "torn", 1, True),
    *(4.0, 6, 5, 7, 8, 9, ["private"]),
)
FIELDS = {
    *(name for kind in (JobRecord, AttemptRecord, RunRecord) for name in kind.__struct_fields__),
    *(name for kind in (Attempt, Stopping, Suspended) for name in kind.__struct_fields__),
    "record",
    "status",
}
MUTATORS = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
# The same names on other things, and runs that are being laid out before their attempt begins.
OTHER_WRITES = {
    "core.py": {"state.stopping"},
    "dispatch.py": {"claim.slot"},
    "launch.py": {"state.runs"},
    "machines.py": {"hello.runs"},
    "runs.py": {"state.runs"},
    "submission.py": {"state.runs"},
    "folders.py": {"run.sandbox", "run.guest_of", "runs[folder.node].overlay"},
}


def writes(source):
    """The fields of jobs, attempts and runs that this code assigns to, or changes in place."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in MUTATORS:
            node = node.value
        elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue
        while isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name) and node.id == "changes" and type(node.ctx) is ast.Load:
            yield node.id
        elif isinstance(node, ast.Attribute) and node.attr in FIELDS:
            yield from {ast.unparse(node)} - {f"self.{node.attr}"}


def test_only_a_job_and_an_attempt_write_their_fields():
    for path in Path(schedd.__file__).parent.rglob("*.py"):
        if path.name not in ("job.py", "attempt.py"):
            assert set(writes(path.read_text())) <= OTHER_WRITES.get(path.name, set()), path


@pytest.mark.parametrize(
    "source",
    [
        "job.changes['JobStatus'] = 2",
        "changes = job.changes; changes.update(A=1)",
        "del job.changes['A']",
        "job.record.checkpoints.pop()",
        "attempt.stopping = None",
        "run.over, run.exit = True, None",
        "job.record.attempts += 1",
    ],
)
def test_a_write_from_outside_would_be_noticed(source):
    assert list(writes(source))


CHANGES = {
    Job: {
        "set": (),
        "add": ("NumHolds", 1),
        "count": ("NumHoldsByReason", "JobPolicy"),
        "edit": ({"A": 1},),
        "unset": ("A",),
        "set_status": (Status.HELD, Stage.HELD, 5.0),
        "begin_attempt": ([], [], 5.0),
        "end_attempt": (5.0,),
        "set_checkpoints": ([Checkpoint("1-1", ["LINUX"])],),
        "set_spans": ({"out": Span(0, 1, 2)},),
        "set_uses": ([],),
        "add_event": (JobEvent(5.0, "held", 1, []),),
    },
    Attempt: {
        "start_run": (0, 10, 5.0),
        "suspend_run": (0, FIRST),
        "exit_run": (0, Exit(0)),
        "interrupt_run": (0,),
        "end_run": (RunEnded(RunId(1, 0, 1, 0), None, Usage(), True),),
        "decide": (0,),
        "fail": (Fault(1, 0, "fault"),),
        "set_suspended": (Suspended(5.0, True),),
        "stop": ("kill", None),
        "settle_checkpoint": (1, True, 5.0),
        "shift_times": (1.0, 5.0),
        "set_logged_memory": (100,),
    },
}
READS = {"get", "ad", "run_id", "prediction_key", "to_record", "live_nodes", "peer"}


@pytest.mark.parametrize("kind", CHANGES)
def test_every_method_that_changes_something_marks_the_job(kind):
    methods = {name for name, _ in inspect.getmembers(kind, inspect.isfunction)} - READS
    assert {name for name in methods if not name.startswith(("_", "note_"))} == set(CHANGES[kind])
    for name, arguments in CHANGES[kind].items():
        rig = Rig()
        cluster = rig.submit()
        rig.start("a")
        queue = rig.core.state.queue
        job = queue.clusters[cluster].view(0)
        assert not queue.dirty_jobs
        getattr(job if kind is Job else job.attempt, name)(*arguments)
        assert list(queue.dirty_jobs) == [job], name


def test_an_untouched_job_is_materialized_by_a_change_and_not_by_a_look():
    rig = Rig()
    cluster = rig.submit("hold = true\nqueue 3")
    cluster = rig.core.state.queue.clusters[cluster]
    assert cluster.view(1).status == Status.HELD and not cluster.jobs
    cluster.view(1).edit({"Colour": "red"})
    assert list(cluster.jobs) == [1]
    rig.turn()
    rig.restart()
    assert [ad.get("Colour") for ad in rig.ads()] == [None, "red", None]


def test_a_report_of_usage_costs_no_commit():
    rig = Rig()
    rig.submit()
    [activation] = rig.start("a")
    before = rig.connection.total_changes
    rig.hear("a", RunUsage(activation.run, Usage(user_seconds=3.0)))
    assert rig.connection.total_changes == before and rig.ads()[0]["RemoteUserCpu"] == 3.0


@pytest.mark.parametrize("record", [FULL, AttemptRecord(1, [], 1.0, 60.0, None)])
def test_an_attempt_is_stored_as_it_was_loaded(record):
    assert Attempt.from_record(record, print).to_record() == record


def test_the_example_of_a_stored_attempt_leaves_no_field_at_its_default():
    assert all(getattr(FULL, f.name) != f.default for f in msgspec.structs.fields(FULL))
    attempt = Attempt.from_record(FULL, print)
    assert attempt.executing == Executing(since=2.0, unsaved_since=3.0)
    assert attempt.suspended == Suspended(since=4.0, by_user=True)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("vacate", "kill", Stopping("kill", FIRST)),
        ("kill", "vacate", Stopping("kill", FIRST)),
        ("vacate", "vacate", Stopping("vacate", FIRST)),
        ("preempt", "hold", Stopping("hold", SECOND)),
    ],
)
def test_a_stop_only_grows_more_severe_and_keeps_its_first_cause(first, second, result):
    attempt = Attempt.from_record(AttemptRecord(1, [], 1.0, 60.0, None), print)
    assert attempt.stop(first, FIRST)
    assert attempt.stop(second, SECOND) == (result.mode != first)
    assert attempt.stopping == result


def test_no_event_is_formatted_for_a_job_with_no_log(monkeypatch):
    rig = Rig()
    cluster = rig.submit("log =\nqueue")
    for name in ("executing", "held", "released", "terminated", "render"):
        monkeypatch.setattr(userlog, name, lambda *_: pytest.fail("an event was formatted"))
    rig.act("hold", cluster)
    rig.act("release", cluster)
    rig.end("a", rig.start("a")[0].run)
    assert rig.ads(history=True)[0]["ExitCode"] == 0
