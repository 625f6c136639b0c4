"""The DAG core, driven by facts alone, and its journal."""

import random
from collections import Counter

import pytest

from minipool.dag.core import DagCore, DagStatus
from minipool.dag.events import Code, Ended, Removed, Submitted
from minipool.dag.journal import JOURNAL_FORMAT, DagJournal, RunPlan
from minipool.dag.model import DagError, Options
from minipool.dag.reader import read_dag


@pytest.fixture
def make(tmp_path):
    def make(nodes, text="", **options):
        (tmp_path / "w.dag").write_text("".join(f"JOB {name} s\n" for name in nodes) + text)
        return read_dag("w.dag", str(tmp_path), Options(**options))

    return make


def play(dag, codes=None):
    """One step at a time. `codes` has the exit codes of steps such as "A.JOB", one for each try."""
    core, steps = DagCore(dag), []
    while (node := core.take(0, 0)) is not None:
        steps.append(step := f"{dag.nodes[node].name}.{core.attempts[node].step}")
        core.apply(Ended(node, ((codes or {}).get(step) or [0]).pop(0)))
    assert core.finished
    return " ".join(steps), core.exit_code


SCRIPTS = "SCRIPT PRE A x\nSCRIPT POST A x\nPARENT A CHILD B\n"


@pytest.mark.parametrize(
    ("text", "codes", "steps", "exit_code"),
    [
        (SCRIPTS, {}, "A.PRE A.JOB A.POST B.JOB", 0),
        (SCRIPTS, {"A.JOB": [1]}, "A.PRE A.JOB A.POST B.JOB", 0),
        (SCRIPTS, {"A.POST": [1]}, "A.PRE A.JOB A.POST", 1),
        (SCRIPTS, {"A.PRE": [1]}, "A.PRE", 1),
        (SCRIPTS + "PRE_SKIP A 3", {"A.PRE": [3]}, "A.PRE B.JOB", 0),
        (SCRIPTS + "RETRY A 1", {"A.POST": [1]}, "A.PRE A.JOB A.POST A.PRE A.JOB A.POST B.JOB", 0),
        (SCRIPTS + "ABORT-DAG-ON A 5", {"A.JOB": [5]}, "A.PRE A.JOB A.POST B.JOB", 0),
        (SCRIPTS + "ABORT-DAG-ON A 5\nRETRY A 9", {"A.PRE": [5]}, "A.PRE", 5),
        ("RETRY A 2", {"A.JOB": [1, 1, 1]}, "A.JOB B.JOB A.JOB A.JOB", 1),
        ("RETRY A 2 UNLESS-EXIT 4", {"A.JOB": [4]}, "A.JOB B.JOB", 1),
        ("ABORT-DAG-ON A 2 RETURN 9", {"A.JOB": [2]}, "A.JOB", 9),
        ("ABORT-DAG-ON A 0", {}, "A.JOB", 0),
        ("ABORT-DAG-ON A 2\nFINAL F s", {"A.JOB": [2]}, "A.JOB F.JOB", 0),
        ("FINAL F s", {"F.JOB": [1]}, "A.JOB B.JOB F.JOB", 1),
        ("PRIORITY B 1", {}, "B.JOB A.JOB", 0),
        ("PARENT A CHILD B\nDONE A", {}, "B.JOB", 0),
    ],
)
def test_what_runs(make, text, codes, steps, exit_code):
    assert play(make("AB", text), codes) == (steps, exit_code)


def test_post_can_redeem_a_failed_pre_if_asked(make):
    dag = make("AB", SCRIPTS, always_run_post=True)
    assert play(dag, {"A.PRE": [1]}) == ("A.PRE A.POST B.JOB", 0)


def test_idle_jobs_hold_back_submits_and_a_deferred_script_gives_up_its_place(make):
    core = DagCore(make("ABC", "SCRIPT PRE A x\nSCRIPT PRE B x", max_pre=1, max_idle=2))
    assert [core.take(0, 2), core.take(0, 2)] == [0, None]
    core.defer(0, until=5)
    assert [core.take(0, 1), core.take(0, 1)] == [1, 2]
    core.apply(Ended(1, 1))
    assert [core.take(4, 0), core.wake_time, core.take(5, 0)] == [None, 5, 0]


def test_removal_awaits_the_queued_jobs_and_then_runs_final(make):
    core = DagCore(make("ABC", "RETRY ALL_NODES 5\nFINAL F s"))
    for cluster in (1, 2):
        core.apply(Submitted(core.take(0, 0), cluster, 1))
    core.apply(Removed())
    core.apply(Ended(0, 0))
    assert core.take(0, 0) is None
    core.apply(Ended(1, Code.REMOVED))
    assert (core.take(0, 0), core.done, core.status) == (3, {0}, DagStatus.REMOVED)
    core.apply(Removed())
    assert core.finished and core.needs_rescue


def test_a_long_chain_and_a_wide_join(make):
    names = [f"n{i}" for i in range(6000)]
    text = f"PARENT {' '.join(names[:1500])} CHILD {' '.join(names[1500:3001])}\n"
    text += "".join(f"PARENT n{i} CHILD n{i + 1}\n" for i in range(3000, 5999))
    assert play(make(names, text)) == (" ".join(f"{name}.JOB" for name in names), 0)


@pytest.mark.parametrize("seed", range(60))
def test_recovery_at_any_point_keeps_order_and_throttles_and_repeats_nothing(make, seed):
    rng, names = random.Random(seed), range(12)
    pairs = [(a, b) for a in names for b in names if a < b and rng.random() < 0.15]
    extras = ["SCRIPT PRE {} x", "SCRIPT POST {} x", "RETRY {} 2", "CATEGORY {} c", "PRIORITY {} 1"]
    lines = [line.format(name) for name in names for line in extras if rng.random() < 0.5]
    lines += [f"PARENT {a} CHILD {b}" for a, b in pairs]
    dag = make(names, "\n".join([*lines, "MAXJOBS c 2"]), max_jobs=3)
    core, facts, running, begun = DagCore(dag), [], [], Counter()

    def record(event):
        facts.append(event)
        core.apply(event)

    while not core.finished:
        while (node := core.take(0, 0)) is not None:
            attempt = core.attempts[node]
            assert all(a in core.done for a, b in pairs if b == node)
            begun[node, attempt.retry, attempt.step] += 1
            running.append(node)
            if attempt.step == "JOB":
                record(Submitted(node, len(facts) + 1, 1))
        queued = [node for node in running if core.attempts[node].in_queue]
        assert len(queued) <= 3
        assert sum(dag.nodes[node].category == "c" for node in queued) <= 2
        if rng.random() < 0.2:
            for node in set(running) - set(queued):  # scripts die with the engine
                begun[node, core.attempts[node].retry, core.attempts[node].step] -= 1
            core, running = DagCore(dag), queued
            for event in facts:
                core.apply(event)
        else:
            record(Ended(running.pop(rng.randrange(len(running))), int(rng.random() < 0.2)))
    assert set(begun.values()) == {1}
    for node in set(names) - core.done - set(core.failures):
        assert any(a not in core.done for a, b in pairs if b == node)


def test_the_journal_drops_a_torn_line_and_refuses_a_newer_format(make, tmp_path):
    path, file = str(tmp_path / "w.dag"), tmp_path / "w.dag.journal"
    journal = DagJournal(path)
    journal.begin(RunPlan(JOURNAL_FORMAT, "run", make("AB"), 1))
    journal.append(Ended(0, 0), sync=False)
    with pytest.raises(DagError, match="already running"):
        DagJournal(path)
    journal.close()
    whole = file.read_bytes()
    file.write_bytes(whole + b'["Ended",1')
    journal = DagJournal(path)
    assert (journal.replay().done, file.read_bytes()) == ({0}, whole)
    journal.close()
    file.write_text('{"format": 99}\ntorn')
    with pytest.raises(DagError, match="newer"):
        DagJournal(path)
    assert file.read_text().endswith("torn")
