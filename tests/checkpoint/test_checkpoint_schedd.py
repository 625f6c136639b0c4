"""What the schedd asks of nodes for a checkpoint, and what `why` then shows of a job's past."""

import pytest

from minipool.client.explanation import explanation
from minipool.protocol.claims import Cause
from minipool.protocol.execution import (
    CheckpointsOver,
    CheckpointStored,
    RequestCheckpoint,
    RunListening,
    RunSuspended,
)
from tests.schedd.rig import Rig

GANG = "universe = mpi\nmachine_count = 2\nqueue"
VACATED = Cause("vacated", "It was vacated")


@pytest.mark.parametrize(
    ("commands", "refusal"),
    [
        ("", "cannot checkpoint now"),
        ("checkpoint_exit_code = 85", "chooses when to checkpoint"),
        ("checkpoint_exit_code = 85\n+WantCheckpointSignal = True", None),
        ("universe = standard", None),
    ],
)
def test_a_job_is_asked_only_if_it_would_answer(commands, refusal):
    rig = Rig()
    cluster = rig.submit(f"{commands}\nqueue")
    rig.start("a")
    outcome = rig.act("checkpoint", cluster)
    assert outcome["changed"] == len(rig.take(RequestCheckpoint)) == (refusal is None)
    assert refusal is None or refusal in outcome["why_not"]


def test_a_gang_is_asked_while_it_uses_the_library():
    rig = Rig()
    cluster = rig.submit(GANG)
    first, _ = rig.start("a", "b")
    for active, asked in ((True, 2), (False, 0)):
        rig.hear("a", RunListening(first.run, active))
        rig.act("checkpoint", cluster)
        assert len(rig.take(RequestCheckpoint)) == asked


def test_a_vacated_gang_does_not_wait_to_checkpoint_once_a_node_has_gone():
    rig = Rig()
    cluster = rig.submit(GANG)
    first, second = rig.start("a", "b")
    rig.act("vacate", cluster)
    rig.hear("b", CheckpointStored(second.run, 1, "P", 1))
    assert not rig.take(CheckpointsOver)
    rig.end("a", first.run, evicted=VACATED)
    assert rig.take(CheckpointsOver) == [CheckpointsOver(second.run)]
    assert rig.ads()[0]["NumCkpts"] == 0


def test_why_shows_failed_checkpoints_and_earlier_holds_once():
    rig = Rig()
    cluster = rig.submit()
    [first] = rig.start("a")
    rig.hear("a", CheckpointStored(first.run, 1, "P", 0, "disk full"))
    rig.act("hold", cluster)
    rig.end("a", first.run, evicted=Cause("held", "held"))
    assert explanation(rig.ask("Why", job=(cluster, 0))).count("via minipool hold") == 1
    rig.act("release", cluster)
    rig.start("a")
    shown = explanation(rig.ask("Why", job=(cluster, 0)))
    assert "does not count: disk full" in shown and "It was held: via minipool hold" in shown


def test_why_names_each_machine_and_each_cause_of_a_suspension_once():
    rig = Rig()
    cluster = rig.submit(GANG)
    for activation in rig.start("a", "a"):
        rig.hear("a", RunSuspended(activation.run, Cause("policy_suspend", "Typing", "Stop it")))
    rig.act("suspend", cluster)
    by_user, by_policy = rig.ask("Why", job=(cluster, 0))["reasons"]
    assert "minipool continue" in by_user["fix"]
    assert (by_policy["machines"], by_policy["fix"]) == (["a"], "Stop it")
