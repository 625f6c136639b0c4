"""The notes, the table of resources and the XML form of a user log, as HTCondor reads them."""

from xml.etree import ElementTree

import pytest

from minipool.compat.wait import wait
from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.storage.database import open_database
from minipool.daemons.schedd.storage.log_files import LogFiles
from minipool.daemons.schedd.storage.log_writer import LogWriter
from minipool.daemons.schedd.storage.store import Store
from minipool.protocol.claims import Cause
from minipool.protocol.execution import Exit, Fault, Usage
from tests.schedd.test_schedd_log_writer import commit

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


@pytest.mark.parametrize("xml", [False, True])
def test_the_table_of_resources_and_readers_of_the_log(pool, xml):
    job = pool.shell("exit 3", log="log", log_xml=xml, max_retries=1, request_memory=77)
    job.wait(30)
    ends = events(pool.folder / "log", 4, 5)
    assert [int(event.type) for event in ends] == [4, 5]
    assert [event["ReturnValue"] for event in ends] == [3, 3]
    # HTCondor's reader drops the table of an eviction, from its own logs too.
    assert [ends[1][name] for name in ("RequestMemory", "Memory", "Cpus")] == [77, 77, 1]
    assert {"CpusUsage", "DiskUsage", "MemoryUsage"} <= set(ends[1])
    assert pool.read("log").count("RequestMemory" if xml else "Memory (MB)") == 2
    assert pool.read("log").startswith("<c>") == xml
    assert pool.cli("logs", job.cluster, "--events").stdout == pool.read("log")
    assert wait([str(pool.folder / "log"), str(job.cluster), "-wait", "30"]) == 0


def test_both_formats_say_the_same_of_every_event(tmp_path):
    odd, used, moved = 'a <b> & "c" é </c>\n</c>\n...', Usage(90_000, 61), (1, 2)
    table = [("Cpus", 0.25, 1, 2), ("Disk", 10**10, 5, 10**11), ("A_long_name" * 3, None, 1, 1)]
    every = [
        userlog.submitted("<1.2.3.4:5>", None, odd, "mine"),
        *(userlog.executing("h", "slot1@h", node) for node in (None, 2)),
        userlog.gang_executing(),
        userlog.checkpointed(used, 1234),
        userlog.evicted(Cause("drained", odd, subcode=3), True, used, moved, table),
        userlog.requeued(Exit(3), odd, used, moved, table),
        userlog.terminated(Exit(None, 9), used, used, moved, (3, 4), table),
        userlog.terminated(Exit(0), used, used, moved, (3, 4), []),
        userlog.node_terminated(1, Exit(2), used, 5),
        userlog.image_size(2048),
        *(event(odd) for event in (userlog.aborted, userlog.released)),
        *(userlog.suspended(2, odd), userlog.unsuspended()),
        userlog.held(Fault(3, 4, odd)),
        userlog.remark("slot1@a", "first\n<second>"),
    ]
    read = []
    for xml in (False, True):
        path = tmp_path / f"log.{xml}"
        path.write_bytes("".join(userlog.render(e, 12, 3, 1, 1e9, xml) for e in every).encode())
        read.append([dict(event) for event in events(path)])
    assert len(read[0]) == len(every) and read[0] == read[1]
    assert (read[0][7]["DiskUsage"], read[0][7]["Disk"]) == (10**10, 10**11)
    coloured = userlog.render(userlog.aborted("\x1b[31m"), 1, 0, 0, 1e9, True)
    assert ElementTree.fromstring(coloured)[-1][0].text == "?[31m"


def test_a_torn_xml_event_is_completed_once(tmp_path):
    mine, other = (userlog.render(userlog.aborted(why), 1, 0, 0, 1e9, True) for why in "ab")
    for cut in range(len(mine) + 1):
        store, files, path = Store(open_database(":memory:")), LogFiles(), tmp_path / f"{cut}"
        commit(store, LogWriter(store, files), path, mine)
        path.write_text(other + mine[:cut])
        LogWriter(store, files).advance_flush()
        files.await_flush()
        assert path.read_text() == other + mine


def test_a_rerun_starts_from_the_submitted_sizes(pool):
    commands = {"request_disk": "DiskUsage * 2", "job_machine_attrs": "Machine"}
    job = pool.shell("cat $_CONDOR_JOB_AD > ad", hold=True, **commands)
    [before] = pool.client.ads(job.cluster)
    job.release()
    assert job.wait(30).ok and "\nMemoryProvisioned = 128\n" in pool.read("ad")
    again = pool.client.rerun(job.cluster)
    assert again.wait(30).ok
    assert f"\nImageSize = {before['ImageSize']}\n" in pool.read("ad")
    assert "MachineAttrMachine0" not in pool.read("ad") and "CpusUsage" not in pool.read("ad")
    assert pool.client.ads(again.cluster)[0]["DiskProvisioned"] == 2 * before["DiskUsage"]
