"""HTCondor's own reader parses every event that a real pool writes."""

import pytest

from minipool.daemons.schedd.model import userlog
from minipool.protocol.claims import Cause
from minipool.protocol.execution import Usage

htcondor = pytest.importorskip("htcondor2", reason="the htcondor wheel is for Linux only")


def events(path):
    found = list(htcondor.JobEventLog(str(path)).events(0))
    assert len(found) == path.read_text().count("\n...\n")
    return [event for event in found if event.type.name != "IMAGE_SIZE"]


def test_a_life_of_interruptions(pool):
    job = pool.shell("exec sleep 600", log="log")
    pool.until_started(job)
    pool.cli("suspend", job.cluster)
    pool.cli("continue", job.cluster)
    pool.cli("vacate", job.cluster)
    pool.until_started(job, starts=2)
    pool.cli("hold", job.cluster, "--reason", "two\n...\n005 lines")
    pool.cli("release", job.cluster)
    pool.until_started(job, starts=3)
    job.remove()
    job.wait(30)
    log = events(pool.folder / "log")
    assert [int(event.type) for event in log] == [0, 1, 10, 11, 4, 1, 12, 13, 1, 9]
    assert {event.cluster for event in log} == {job.cluster}
    assert "vacated" in log[4]["Reason"] and "Run time lost" in log[4]["Reason"]
    assert log[6]["HoldReason"].startswith("two ... 005 lines") and log[6]["HoldReasonCode"] == 1


def test_retries_and_signals(pool):
    pool.shell("[ -e once ] && kill -9 $$; touch once; exit 3", log="log", max_retries=1).wait(30)
    log = events(pool.folder / "log")
    assert [int(event.type) for event in log] == [0, 1, 4, 1, 5]
    assert log[2]["TerminatedAndRequeued"] and log[2]["ReturnValue"] == 3
    assert not log[4]["TerminatedNormally"] and log[4]["TerminatedBySignal"] == 9


def test_a_gang(pool):
    assert pool.shell("true", universe="mpi", machine_count=2, log="log").wait(30).ok
    log = events(pool.folder / "log")
    assert sorted(int(event.type) for event in log) == [0, 1, 5, 14, 14, 15, 15]
    assert int(log[-1].type) == 5 and log[-1]["ReturnValue"] == 0


def test_each_job_of_a_cluster_has_its_own_events(pool):
    assert pool.shell("true", count=20, log="log.$INT(Step,%02d)").wait(30).ok
    for proc in range(20):
        log = events(pool.folder / f"log.{proc:02}")
        assert [(int(event.type), event.proc) for event in log] == [(0, proc), (1, proc), (5, proc)]


def test_the_rarer_events(tmp_path):
    rare = [
        userlog.checkpointed(Usage(90_000, 61), 1234),
        userlog.evicted(Cause("drained", "gone"), True, Usage(), (1, 2), []),
        userlog.remark("slot1@a", "first\n...\nsecond"),
        userlog.image_size(2048),
    ]
    path = tmp_path / "log"
    path.write_text("".join(userlog.render(event, 1234, 5678, 0, 1e9) for event in rare))
    checkpoint, eviction, remark = events(path)
    assert checkpoint["SentBytes"] == 1234 and "Usr 1 01:00:00" in checkpoint["RunRemoteUsage"]
    assert eviction["Checkpointed"] and eviction["Reason"] == "gone"
    assert "second" in remark["ErrorMsg"]
