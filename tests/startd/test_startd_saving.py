from signal import SIGTERM, SIGUSR1

import msgspec
import pytest

from minipool.checkpoint import notes
from minipool.protocol import starter
from minipool.protocol.execution import (
    CheckpointSettled,
    CheckpointsOver,
    CheckpointStored,
    RequestCheckpoint,
    RunEnded,
    RunExited,
    RunListening,
    StopRun,
)
from minipool.protocol.starter import Dump, Dumped, FromJob, Spawn, ToJob
from minipool.protocol.transfer import PartStored, StagedIn, StagedOut, StageIn, StoreCheckpoint
from tests.startd.bench import GANG, PLATFORM, VACATED, Bench, in_sandbox

SELF_SAVING = {"SuccessCheckpointExitCode": 85}


def store(node, run, settle=True):
    order = node.one(StoreCheckpoint)
    node.event(PartStored(run, order.sequence, 10))
    assert node.one(CheckpointStored) == CheckpointStored(run, order.sequence, PLATFORM, 10)
    if settle:
        node.tell(CheckpointSettled(run, order.sequence, True))
    return order


def say(node, run, topic, note):
    node.report(FromJob(run, topic, msgspec.msgpack.encode(note)))


def heard(node):
    return [(note.topic, msgspec.msgpack.decode(note.payload)) for note in node.take(ToJob)]


def with_library(node, interval=None, **job):
    run = node.start(**job)
    say(node, run, notes.LISTENING, notes.Listening(True, interval))
    return run


def test_the_checkpoint_code_restarts_the_program_once_the_checkpoint_is_settled():
    node = Bench()
    run = node.start(gang=GANG, JobUniverse=8, **SELF_SAVING)
    assert node.one(Spawn).program.checkpoint_exit_code == 85
    for sequence in (1, 2):
        node.end(run, 85)
        assert store(node, run, settle=False).sequence == sequence
        assert not node.take(Spawn | RunEnded | RunExited)
        node.tell(*[CheckpointSettled(run, sequence, True)] * 2)
        assert node.one(Spawn).serial == sequence + 1
    node.end(run, 0)
    assert node.one(RunEnded).exit.code == 0


def test_the_checkpoint_code_during_a_vacate_stores_and_then_leaves():
    node = Bench()
    run = node.start(KillSig="SIGUSR1", **SELF_SAVING)
    node.take(Spawn)
    node.tell(StopRun(run, "vacate", VACATED))
    assert node.signals[run] == [SIGUSR1]
    node.end(run, 85)
    store(node, run)
    assert node.one(RunEnded).evicted == VACATED and not node.take(Spawn)


@pytest.mark.parametrize("mode", ["hold", "remove", "finish", "kill"])
def test_the_checkpoint_code_is_never_taken_for_the_job_s_result(mode):
    node = Bench()
    run = node.start(**SELF_SAVING)
    node.tell(StopRun(run, mode))
    node.end(run, 85, signals=())
    assert node.one(RunEnded).evicted and not node.take(StoreCheckpoint)


def test_a_retiring_job_leaves_at_its_next_checkpoint():
    node = Bench("PREEMPT = True\nMAXJOBRETIREMENTTIME = 9999")
    run = node.start(**SELF_SAVING)
    node.wait(10)
    node.end(run, 85)
    store(node, run)
    assert node.one(RunEnded).evicted.code == "policy_preempt"


def test_a_checkpoint_goes_on_through_restarts_of_the_startd():
    node = Bench()
    run = node.start(**SELF_SAVING)
    node.take(Spawn)
    node.end(run, 85)
    node.take(StoreCheckpoint)
    node.restart()
    store(node, run, settle=False)
    node.restart()
    assert node.one(CheckpointStored).sequence == 1
    node.tell(CheckpointSettled(run, 1, True))
    node.restart()
    assert node.one(Spawn).serial == 2 and not node.take(StoreCheckpoint | RunEnded)


def test_the_schedd_knows_whether_the_library_listens():
    node = Bench()
    run = with_library(node)
    assert node.one(RunListening).active
    node.restart()
    assert node.one(RunListening).active
    say(node, run, notes.LISTENING, notes.Listening(False, None))
    assert not node.one(RunListening).active


def test_the_checkpoint_signal_is_periodic_and_must_be_answered():
    node = Bench("CHECKPOINT_INTERVAL = 100")
    run = node.start(WantCheckpointSignal=True, CheckpointSig="SIGUSR1", **SELF_SAVING)
    node.wait(101)
    assert node.signals[run] == [SIGUSR1]
    node.end(run, 85)
    store(node, run)
    node.tell(RequestCheckpoint(run))
    node.end(run, signal=SIGUSR1)
    assert node.one(RunEnded).fault.code == 36


@pytest.mark.parametrize(
    ("job", "how", "saved"),
    [({}, {}, True), ({}, {"stopped": "kill"}, False), (SELF_SAVING, {}, False)],
)
def test_an_evicted_sandbox_is_saved_unless_it_may_be_worse(job, how, saved):
    node = Bench()
    run = in_sandbox(node, WhenToTransferOutput="ON_EXIT_OR_EVICT", **job)
    node.tell(StopRun(run, "vacate", VACATED))
    node.end(run, signal=SIGTERM, **how)
    if saved:
        store(node, run)
    node.event(StagedOut(run))
    assert node.one(RunEnded).evicted == VACATED and not node.take(StoreCheckpoint)


def test_an_evicted_sandbox_never_replaces_the_library_s_restored_checkpoint():
    node = Bench()
    run = node.start(sandbox=True, checkpoint="1-1", WhenToTransferOutput="ON_EXIT_OR_EVICT")
    node.report(starter.Prepared(run))
    node.event(StagedIn(run, has_side=True))
    node.spawned(run)
    node.tell(StopRun(run, "vacate", VACATED))
    node.end(run, signal=SIGTERM)
    assert not node.take(StoreCheckpoint)


def test_a_corrupt_checkpoint_is_reported_and_nothing_runs():
    node = Bench()
    run = node.start(checkpoint="1-1")
    node.report(starter.Prepared(run))
    assert node.one(StageIn).checkpoint == "1-1"
    node.event(StagedIn(run, corrupt_checkpoint="bad checksum"))
    assert node.one(RunEnded).corrupt_checkpoint == "bad checksum" and not node.take(Spawn)


def test_the_library_saves_at_its_interval_and_goes_on():
    node = Bench()
    run = with_library(node, interval=20)
    node.wait(21)
    assert heard(node) == [(notes.WANTED, [1, False])]
    say(node, run, notes.SAVED, notes.Saved(1, False, None))
    say(node, run, notes.SAVED, notes.Saved(1, False, None))  # another rank
    assert store(node, run, settle=False).side.endswith("/state")
    assert heard(node) == [(notes.RELEASE, 1)]
    node.end(run)
    assert not node.take(RunEnded)
    node.tell(CheckpointSettled(run, 1, True))
    assert node.one(RunEnded).evicted is None


def test_a_vacate_signals_the_library_only_after_the_save_that_its_ranks_call_final():
    node = Bench()
    run = with_library(node)
    say(node, run, notes.SAVED, notes.Saved(1, False, None))
    node.tell(StopRun(run, "vacate", VACATED))
    store(node, run, settle=False)
    say(node, run, notes.SAVED, notes.Saved(2, True, None))
    node.tell(CheckpointSettled(run, 1, True))
    store(node, run, settle=False)
    assert heard(node) == [(notes.WANTED, [2, True]), (notes.RELEASE, 1)] and not node.signals[run]
    node.tell(CheckpointSettled(run, 2, True))
    assert node.signals[run] == [SIGTERM] and heard(node) == [(notes.RELEASE, 2)]


def test_a_vacate_does_not_wait_for_a_save_that_a_lost_node_would_have_to_join():
    node = Bench()
    run = with_library(node, gang=GANG, JobUniverse=8)
    node.tell(StopRun(run, "vacate", VACATED))
    assert not node.signals[run]
    node.tell(CheckpointsOver(run))
    assert node.signals[run] == [SIGTERM]


def test_a_vacate_does_not_wait_for_a_library_that_has_closed():
    node = Bench()
    run = with_library(node)
    node.tell(StopRun(run, "vacate", VACATED))
    say(node, run, notes.LISTENING, notes.Listening(False, None))
    assert node.signals[run] == [SIGTERM]


def test_a_rank_that_cannot_write_spoils_only_that_checkpoint():
    node = Bench()
    run = with_library(node)
    say(node, run, notes.SAVED, notes.Saved(1, False, "disk full"))
    assert node.one(CheckpointStored).error == "disk full" and heard(node) == [(notes.RELEASE, 1)]
    node.report(FromJob(run, notes.SAVED, b"\xc1 nonsense"))
    assert "malformed note" in node.lines[-1]


def test_a_standard_job_is_dumped_and_at_a_vacate_stopped():
    node = Bench()
    run = node.start(JobUniverse=1)
    node.tell(RequestCheckpoint(run), StopRun(run, "vacate", VACATED))
    first = node.one(Dump)
    node.report(Dumped(run, first.directory))
    assert node.one(starter.Suspend).suspended  # so that its output stays as in the image
    assert not first.stop and store(node, run).side == first.directory
    assert not node.one(starter.Suspend).suspended
    last = node.one(Dump)
    node.restart()  # replays the first dump's report
    assert last.stop and not node.take(StoreCheckpoint)
    node.report(Dumped(run, last.directory))
    node.end(run, signal=9, stopped="kill")
    store(node, run)
    assert node.one(RunEnded).evicted == VACATED and not node.signals[run]


def test_a_failed_dump_is_reported_and_the_vacate_goes_on():
    node = Bench()
    run = node.start(JobUniverse=1)
    node.tell(StopRun(run, "vacate", VACATED))
    node.report(Dumped(run, node.one(Dump).directory, "it has a socket open"))
    assert node.one(CheckpointStored).error == "it has a socket open"
    node.tell(CheckpointSettled(run, 1, False))
    assert node.signals[run] == [SIGTERM]
