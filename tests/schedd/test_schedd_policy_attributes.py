"""The attributes that HTCondor's policies read: sizes, what was given, and counts by reason."""

import pytest

from minipool.daemons.schedd.model import derived
from minipool.languages.classad import ClassAd, parse
from minipool.languages.config.loading import config_from_text
from minipool.languages.submit.command import command_cluster
from minipool.languages.submit.command_sweep import sweep_cluster
from minipool.protocol import execution, negotiation
from minipool.protocol.claims import Cause, Claim
from minipool.protocol.codes import Evicted
from tests.schedd.rig import Rig
from tests.submit.helpers import build, warnings

ASKED = {"Cpus": 1, "Memory": 128, "Disk": 1024}
SIZES = ("ExecutableSize", "ImageSize", "DiskUsage", "TransferInputSizeMB")


def start(rig, machine="a", **resources):
    claim = Claim(rig.ctx.fresh_id(), machine, f"slot1@{machine}", "u", ASKED | resources)
    rig.hear("negotiator", negotiation.Match(rig.wanted()[0].id, [claim]))
    rig.hear(machine, execution.ClaimGranted(claim.id, {"Name": claim.slot, "Machine": machine}))
    [order] = rig.take(execution.Activate)
    rig.hear(machine, execution.RunStarted(order.run, "/scratch"))
    return order


def end(rig, order, code, machine="a", **fields):
    used = execution.Usage(4, 1)
    exit = None if code is None else execution.Exit(code)
    rig.hear(machine, execution.RunEnded(order.run, exit, used, False, **fields))


def value(ad, text):
    return parse(text).evaluate(ClassAd(ad))


def test_sizes_at_submit(tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    for name, kb in {"prog": 3, "in0": 10, "in1": 2000, "data/a": 1, "data/deep/b": 2}.items():
        (tmp_path / name).write_bytes(b"#!/bin/sh\n".ljust(kb * 1024))
    lines = "executable = prog\ninput = in$(Process)\ntransfer_input_files = data, missing\n"

    def sizes(more):
        cluster = build(f"{lines}{more}\nqueue 2", cwd=tmp_path)
        return [[cluster.job(proc)[name] for name in SIZES] for proc in range(2)]

    assert sizes("") == [[3, 3, 16, 1], [3, 3, 2006, 2]]
    assert sizes("transfer_executable = false\ntransfer_input = false") == [[3, 3, 3, 1]] * 2
    assert sizes("+DiskUsage = 77")[1] == [3, 3, 77, 2]


def test_sizes_of_commands_are_their_own_programs(tmp_path):
    (tmp_path / "prog").write_bytes(b"#!/bin/sh\n".ljust(5000))
    (tmp_path / "prog").chmod(0o755)
    where = {"cwd": str(tmp_path), "environ": {}}
    plain = command_cluster(["./prog"], 1, **where)
    sweep = sweep_cluster(["./prog"], ["a", "b"], {}, 1, config=None, **where)
    assert [[each.ad[name] for name in SIZES] for each in (plain, sweep)] == [[5, 5, 1, 0]] * 2


@pytest.mark.parametrize(("line", "kinds"), [("", 1), ("request_disk = DiskUsage", 2)])
def test_sizes_tell_jobs_apart_only_where_they_are_read(tmp_path, line, kinds):
    for proc, kb in enumerate((5, 9, 5)):
        (tmp_path / f"in{proc}").write_bytes(bytes(kb * 1024))
    rig = Rig()
    rig.submit(f"input = {tmp_path}/in$(Process)\n{line}\nqueue 3")
    assert len({ad["DiskUsage"] for ad in rig.ads()}) == 2
    assert len(rig.wanted()) == kinds


def test_a_plain_job_stores_nothing_derived_and_shows_it_all():
    rig = Rig()
    cluster = rig.submit()
    rig.advance(3)
    order = start(rig)
    rig.advance(10)
    end(rig, order, 7)
    assert not derived.KEYS & {name.lower() for name in rig.store.job(cluster, 0).changes}
    [ad] = rig.ads(history=True)
    assert {name: ad[f"{name}Provisioned"] for name in ASKED} == ASKED
    assert {name: ad[name] for name in ad if name.lower() in derived.KEYS} == {
        **dict.fromkeys(("CommittedTime", "ActivationDuration", "LastRemoteWallClockTime"), 10),
        "NumJobMatches": 1,
        "InitialWaitDuration": 3,
        "LastMatchTime": 1_000_000_003,
        "ActivationSetupDuration": 0,
        "CpusUsage": 0.5,
        "ExitStatus": 7,
    }
    assert rig.ads(history=True, attributes=["cpususage"]) == [{"CpusUsage": 0.5}]
    assert rig.ads(history=True, attributes=["ProcId"], constraint="ExitStatus == 7")


def test_policies_read_them_and_an_edit_does_not_move_them():
    rig = Rig()
    cluster = rig.submit("on_exit_hold = ExitStatus == 3 && MemoryProvisioned == 128\nqueue")
    order = start(rig)
    rig.advance(20)
    end(rig, order, 3)
    rig.ask("Edit", ids=[(cluster, 0)], attributes={"RequestMemory": 500})
    for verb in ("release", "hold", "release"):
        rig.act(verb, cluster)
    [ad] = rig.ads()
    assert (ad["MemoryProvisioned"], ad["NumSystemHolds"], ad["CommittedTime"]) == (128, 1, 0)
    assert value(ad, "{NumHoldsByReason.JobPolicy, NumHoldsByReason.UserRequest}") == [1, 1]

    end(rig, start(rig, Memory=512), None, evicted=Cause(Evicted.DRAINED, "drained"))
    order = start(rig, Memory=600, GPUs=2)
    assert rig.ads()[0]["MemoryProvisioned"] == 600
    rig.advance(5)
    end(rig, order, 0)
    [ad] = rig.ads(history=True)
    assert [ad[f"{name}Provisioned"] for name in ("Memory", "GPUs")] == [600, 2]
    assert (ad["CommittedTime"], ad["ExitStatus"], ad["VacateReasonCode"]) == (5, 0, 1014)
    assert value(ad, "NumVacatesByReason.StartdDraining") == 1


def test_the_machines_of_past_attempts():
    rig = Rig(("a", "b", "c"), "SYSTEM_JOB_MACHINE_ATTRS = Name")
    lines = "job_machine_attrs = Machine, Nothing\njob_machine_attrs_history_length = 2\n"
    rig.submit(f"{lines}max_retries = 2\nqueue")
    seen = []
    for machine in "abc":
        order = start(rig, machine)
        seen.append(order.own.get("MachineAttrMachine0"))
        end(rig, order, 1, machine)
    assert seen == [None, "a", "b"]  # as it was matched
    [ad] = rig.ads(history=True)
    assert {name: ad[name] for name in ad if name.startswith("MachineAttr")} == {
        "MachineAttrMachine0": "c",
        "MachineAttrMachine1": "b",
        "MachineAttrName0": "slot1@c",
        "MachineAttrName1": "slot1@b",
    }


@pytest.mark.parametrize(
    ("lines", "warned"),
    [
        ("periodic_hold = numpids > 5", "job.sub:2: periodic_hold: minipool does not set"),
        ("+Slow = MY.TransferInputStats.CedarFilesCount > 1", "TransferInputStats"),
        ("max_retries = 2\nretry_until = BlockReads > 1", "BlockReads"),
        ("queue\nperiodic_remove = IOWait > 5\nqueue", "IOWait"),
        ("requirements = Machine =!= MachineAttrMachine1", "does not list Machine"),
        ("requirements = Machine =!= MachineAttrMachine1\njob_machine_attrs = machine", None),
        ("requirements = MachineAttrArch0 =!= Arch", None),
        ("periodic_hold = NumPids > 5\n+NumPids = 1", None),
        ('requirements = CondorVersion != "NumPids" && TARGET.IOWait < 1', None),
        ("periodic_hold = CpusUsage < 0.1 || DAG_NodesDone > MyOwn", None),
    ],
)
def test_reading_an_attribute_that_is_never_set(lines, warned):
    told = warnings(lines, config=config_from_text("SYSTEM_JOB_MACHINE_ATTRS = Arch"))
    assert warned in told if warned else told == ""
