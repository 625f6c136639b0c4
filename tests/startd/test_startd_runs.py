from signal import SIGINT, SIGTERM, SIGUSR1

import pytest

from minipool.daemons.startd.host import MoverLost, StarterLost
from minipool.protocol import execution, starter, transfer
from minipool.protocol.execution import Fault, ForgetRun, Hello, RunEnded, StopRun, Usage
from minipool.protocol.message import Answer, Synced
from minipool.protocol.starter import Forget, Kill, Quit, Spawn
from minipool.protocol.transfer import Cancel, Cancelled, StagedIn, StagedOut, StageIn, StageOut
from minipool.runtime.core.base import Shutdown
from tests.startd.bench import GANG, VACATED, Bench, in_sandbox


def test_a_job_gets_its_command_line_and_environment():
    node = Bench()
    run = node.start(
        Arguments="a 'b c'", Environment="X=1 MKL_NUM_THREADS=7 MINIPOOL_JOB=no", RequestCpus=3
    )
    spawn = node.one(Spawn)
    program, scratch = spawn.program, f"/pool/n/execute/{run}/scratch"
    assert program.argv == ["/home/ann/work", "a", "b c"] and program.directory == "/home/ann"
    assert (program.stdin, program.stdout, program.append) == (None, "out", False)
    wanted = {
        "X": "1",
        "PATH": "/py/bin:/bin",
        "HOME": "/home/ann",
        "TMPDIR": scratch,
        "OMP_NUM_THREADS": "3",
        "MKL_NUM_THREADS": "7",
        "MINIPOOL_JOB": "1.0",
        "MINIPOOL_MACHINE": "node",
        "_CONDOR_SCRATCH_DIR": scratch,
        "_CONDOR_SLOT": "slot1_1",
    }
    assert program.environment.items() >= wanted.items()
    assert not {"MINIPOOL_HOME", "CUDA_VISIBLE_DEVICES"} & program.environment.keys()
    assert "\nProcId = 0\n" in spawn.setup.job_ad and 'Machine = "node"' in spawn.setup.machine_ad


def test_the_ranks_of_a_slot_share_its_processors():
    node = Bench()
    node.start(gang=GANG, JobUniverse=8, RequestCpus=4)
    variables = node.one(Spawn).program.environment
    assert (variables["OMP_NUM_THREADS"], variables["_CONDOR_NPROCS"]) == ("2", "2")


@pytest.mark.parametrize("ends", [True, False])
def test_after_a_short_job_a_start_is_reported_a_little_late_or_with_the_end(ends):
    node = Bench()
    node.end(node.start())
    node.sent.clear()
    run = node.activate()
    node.spawned(run)
    assert not node.sent
    if ends:
        node.end(run)
    node.wait(0.05)
    assert [type(each) for each in node.sent] == [execution.RunStarted, RunEnded][: 1 + ends]


def test_malformed_arguments_hold_the_job():
    node = Bench()
    node.start(Arguments="it's")
    assert "single quote is never closed" in node.one(RunEnded).fault.message


def test_a_sandbox_is_filled_and_emptied():
    node = Bench()
    run = in_sandbox(node)
    assert node.one(Spawn).program.executable == f"/pool/n/execute/{run}/scratch/work"
    assert node.one(execution.RunStarted).bytes_received == 100
    node.end(run, 3)
    assert node.one(StageOut).files and not node.take(RunEnded)
    node.event(StagedOut(run, 50, Fault(12, 2, "missing")))
    ended = node.one(RunEnded)
    assert (ended.exit.code, ended.bytes_sent, ended.fault.code) == (3, 50, 12)


@pytest.mark.parametrize(("code", "files"), [(0, True), (1, False)])
def test_on_success_brings_files_home_only_then(code, files):
    node = Bench()
    node.end(in_sandbox(node, WhenToTransferOutput="ON_SUCCESS"), code)
    assert node.one(StageOut).files is files


@pytest.mark.parametrize(("reached", "evicted"), [((), None), ((SIGTERM,), VACATED)])
def test_a_job_that_ended_before_its_signal_is_not_evicted(reached, evicted):
    node = Bench()
    run = node.start()
    node.tell(StopRun(run, "vacate", VACATED))
    node.end(run, 0, signals=reached)
    assert node.one(RunEnded).evicted == evicted


def test_a_vacate_does_not_disturb_a_result_on_its_way_home():
    node = Bench()
    run = in_sandbox(node)
    node.end(run)
    node.tell(StopRun(run, "vacate", VACATED))
    node.event(StagedOut(run))
    assert node.one(RunEnded).evicted is None and not node.take(Cancel)


def test_a_result_whose_files_are_cut_off_does_not_count():
    node = Bench()
    run = in_sandbox(node)
    node.end(run)
    node.tell(StopRun(run, "kill", VACATED))
    node.event(StagedOut(run), Cancelled(run))
    assert node.one(RunEnded).evicted == VACATED


@pytest.mark.parametrize(("mode", "number"), [("remove", SIGINT), ("hold", SIGUSR1)])
def test_removal_and_hold_have_their_own_signals_and_a_short_grace(mode, number):
    node = Bench()
    run = node.start(KillSig="SIGUSR1", RemoveKillSig="int")
    node.tell(execution.SuspendRun(run, True), StopRun(run, mode), StopRun(run, "vacate"))
    assert node.signals[run] == [number] and not node.take(starter.Suspend)[-1].suspended
    node.wait(5.1)
    assert node.take(Kill)


def test_stopping_a_run_that_is_staging_in_waits_for_the_mover():
    node = Bench()
    run = node.start(sandbox=True)
    node.report(starter.Prepared(run))
    node.tell(StopRun(run, "vacate", VACATED))
    node.event(StagedIn(run))
    assert node.take(Cancel) and not node.take(Spawn | RunEnded)
    node.event(Cancelled(run))
    assert node.one(RunEnded).evicted == VACATED


@pytest.mark.parametrize(
    ("job", "megabytes", "held"),
    [
        ({"RequestMemory": 200}, 290, False),
        ({"RequestMemory": 200}, 310, True),
        ({"RequestMemory": 1}, 100, False),
        ({"RequestMemoryDefaulted": True}, 5000, False),
    ],
)
def test_only_a_job_far_over_its_own_request_is_held(job, megabytes, held):
    node = Bench()
    run = node.start(**job)
    node.report(starter.Measured(run, Usage(memory_kb=megabytes * 1024)))
    assert bool(node.take(Kill)) is held
    if held:
        node.end(run, signal=9, stopped="kill")
        fault = node.one(RunEnded).fault
        assert (fault.code, fault.subcode) == (34, 102)
        assert "310 MB" in fault.message and "200 MB" in fault.message


def test_leases_count_from_when_the_schedd_last_heard():
    node = Bench()
    run = node.start()
    node.wait(10)
    node.link(False)
    node.wait(40)
    assert node.take(starter.Renew)[-1].leases == [(run, 70)]
    node.end(run, signal=9, stopped="lease")
    node.link(True)
    assert node.one(RunEnded).evicted.code == "lease_expired"


def test_a_new_link_hears_of_every_run_and_no_idle_claim():
    node = Bench()
    running, done = node.start("c"), node.start("d")
    node.claim("idle")
    node.link(False)
    node.end(done, 4)
    node.sent.clear()
    node.link(True)
    assert [(run, claim and claim.id) for run, claim in node.one(Hello).runs] == [
        (running, "c"),
        (done, None),
    ]
    assert len(node.take(execution.RunStarted)) == 2 and node.one(RunEnded).exit.code == 4
    assert list(node.core.slots.claims) == ["c"]


def test_forgetting_a_live_run_kills_it_first():
    node = Bench()
    run = node.start()
    node.tell(ForgetRun(run))
    assert node.take(Kill) and not node.take(Forget)
    node.end(run, signal=9, stopped="kill")
    assert node.take(Forget) and not node.core.slots.claims


def test_a_new_startd_finds_running_jobs_and_unacknowledged_results():
    node = Bench()
    earlier = node.start("c")
    node.end(earlier, 5)
    running = node.activate("c")
    node.spawned(running)
    unheard = node.start("d")
    node.end(unheard, 6, heard=False)
    node.sent.clear(), node.actions.clear()
    node.restart()
    claims = {run: claim and claim.id for run, claim in node.one(Hello).runs}
    assert claims[running] == "c" and claims[unheard] is None and earlier in claims
    assert {each.run: each.exit.code for each in node.take(RunEnded)} == {earlier: 5, unheard: 6}
    assert node.state() == "Claimed/Busy" and node.slots["slot1@node"]["Cpus"] == 3
    assert not node.take(Spawn | Kill)


def test_a_new_startd_goes_on_with_an_eviction():
    node = Bench("MachineMaxVacateTime = 30")
    run = node.start()
    node.tell(StopRun(run, "vacate", VACATED))
    node.wait(20)
    node.restart()
    assert node.state() == "Preempting/Vacating"
    node.wait(11)
    assert node.take(Kill) and node.signals[run] == [SIGTERM]


@pytest.mark.parametrize("mishap", [Bench.restart, lambda node: node.event(MoverLost())])
def test_interrupted_staging_is_done_again(mishap):
    node = Bench()
    run = node.start(sandbox=True, StreamOut=True)
    node.report(starter.Prepared(run))
    mishap(node)
    assert len(node.take(StageIn)) == 2
    node.event(StagedIn(run))
    node.spawned(run)
    mishap(node)
    assert len(node.take(transfer.Stream)) == 2 and not node.take(StageIn)
    node.end(run)
    mishap(node)
    assert len(node.take(StageOut)) == 2 and not node.take(transfer.Stream)
    node.event(StagedOut(run))
    mishap(node)
    assert node.take(RunEnded)[-1].exit.code == 0
    assert len(node.take(Spawn)) == 1 and not node.take(StageOut)


def test_runs_of_a_dead_starter_end_once_a_new_one_has_cleared_up():
    node = Bench()
    lost = node.start("c")
    node.event(StarterLost())
    fresh = node.start("d")
    assert not node.take(RunEnded)
    node.event(starter.Attached(3, []), Synced())
    ended = node.one(RunEnded)
    assert (ended.run, ended.evicted.code) == (lost, "node_failed")
    assert [run.id for run in node.core.runs.live()] == [fresh]


def test_output_is_peeked_through_the_mover():
    node = Bench()
    run = in_sandbox(node)
    node.tell(execution.PeekOutput(9, run, "stdout", 0, 100))
    node.event(node.one(transfer.Ask).question.answer(b"so far"))
    assert node.one(Answer) == Answer(9, b"so far")


def test_relays_go_by_the_schedd_only_to_other_machines():
    node = Bench()
    run = node.start(gang=GANG, JobUniverse=8)
    near, far = execution.Relay(run, 0, b"near"), execution.Relay(run, 1, b"far")
    node.event(near, far)
    assert near in node.actions and far in node.sent and near not in node.sent


def test_an_idle_node_shuts_down_at_once():
    node = Bench()
    node.claim()
    node.event(Shutdown())
    assert node.ctx.finished and node.take(Quit)


@pytest.mark.parametrize(("job", "grace"), [({}, 5), ({"SuccessCheckpointExitCode": 85}, 30)])
def test_shutdown_waits_longer_for_a_job_that_can_checkpoint(job, grace):
    node = Bench()
    run = node.start(**job)
    node.event(Shutdown())
    node.wait(grace - 0.5)
    assert not node.take(Kill)
    node.wait(1)
    node.end(run, signal=9, stopped="kill")
    assert node.take(Kill) and node.one(RunEnded).evicted.code == "shutdown"
    assert not node.ctx.finished
    node.tell(ForgetRun(run))
    assert node.ctx.finished


def test_shutdown_does_not_wait_long_for_an_absent_schedd():
    node = Bench()
    node.start(SuccessCheckpointExitCode=85)
    node.link(False)
    node.event(Shutdown())
    node.wait(8.1)
    assert node.ctx.finished and node.take(Quit)


@pytest.mark.parametrize("answers", [True, False])
def test_shutdown_waits_to_send_outputs_only_while_the_schedd_answers(answers):
    node = Bench()
    run = in_sandbox(node)
    node.reachable = answers  # a cut cable, or a revoked key, closes no link
    node.event(Shutdown())
    node.end(run, signal=SIGTERM)
    node.one(StageOut)
    node.wait(5)
    assert not node.ctx.finished
    node.wait(2)
    assert node.ctx.finished != answers
