import re

import pytest

from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.submit.preview import preview
from minipool.languages.submit.vocabulary import SIMPLE
from tests.harness import REPOSITORY
from tests.submit.helpers import ad, build, warnings


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("universe = Standard", {"JobUniverse": 1}),
        ("universe = 12", {"JobUniverse": 12}),
        ("priority = -2 * 3", {"JobPrio": -6}),
        ('JobBatchName = "a b"', {"JobBatchName": "a b"}),
        ("initial_dir = ./d/\nlog = ../l", {"Iwd": "/d", "UserLog": "/d/../l"}),
        ("executable = x\ninitialdir = d", {"Cmd": "/x"}),
        ("executable = x\ntransfer_executable = no", {"Cmd": "x", "TransferExecutable": False}),
        ("hold = true", {"JobStatus": 5, "HoldReasonCode": 15}),
        ("hold = false", {"JobStatus": None}),
        ("kill_sig = 2\nhold_kill_sig = usr1", {"KillSig": "SIGINT", "HoldKillSig": "SIGUSR1"}),
        ("estimated_runtime = 1h30m", {"EstimatedRuntime": 5400}),
        ("estimated_runtime = 90", {"EstimatedRuntime": 90}),
        ("checkpoint_interval = 0:20:00", {"CheckpointInterval": 1200}),
        ("allowed_job_duration = 2 * 60", {"AllowedJobDuration": {"expr": "2 * 60"}}),
        ("checkpoint_platform = EXACT", {"CheckpointPlatformMode": "exact"}),
        ("max_idle = 5", {"JobMaterializeMaxIdle": 5}),
        ("transfer_input_files = a b , c/,", {"TransferInput": "a b,c/"}),
        ('transfer_output_files = ""', {"TransferOutput": ""}),
        ("transfer_output_files =", {"TransferOutput": None}),
        ("when_to_transfer_output = on_exit_or_evict", {"ShouldTransferFiles": "IF_NEEDED"}),
        ("accounting_group = g", {"AcctGroupUser": "u", "AccountingGroup": "g.u"}),
        ("accounting_group_user = v", {"AcctGroup": None, "AccountingGroup": "v"}),
        ("nice_user = true", {"NiceUser": True, "AccountingGroup": "nice-user.u"}),
        ("concurrency_limits = B:2, a", {"ConcurrencyLimits": "a,b:2"}),
        ("+A = {1, 2}\nMY.B = x + 1", {"A": [1, 2], "B": {"expr": "x + 1"}}),
        ('+A = "c:\\d"\n+B =', {"A": "c:\\d", "B": {"expr": "undefined"}}),
        ("+jobprio = 3\npriority = 1", {"JobPrio": 3, "jobprio": None}),
        ('+Owner = "root"\n+ClusterId = 1', {"Owner": None, "ClusterId": 7}),
    ],
)
def test_attributes(lines, expected):
    job = ad(lines)
    assert {name: job.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("universe = vanila", "not one of: vanilla"),
        ("universe = mpi", "machine_count = N"),
        ("machine_count = <number_of_nodes>\nuniverse = parallel", "not a whole number"),
        ("machine_count = 0\nuniverse = mpi", "at least 1"),
        ("checkpoint_platform = any\nuniverse = standard", "not safe in universe standard"),
        ("priority = high", "not a whole number"),
        ("priority = 1e999", "not a whole number"),
        ("stream_output = maybe", "neither true nor false"),
        ("kill_sig = SIGNOPE", "not a signal"),
        ("estimated_runtime = soon", "20m"),
        ("checkpoint_exit_code = 256", "at most 255"),
        ("periodic_remove = (x >", "expression ends"),
        ("requirements = Machine == \u201ca\u201d", "typographic"),
        ('requirements = "true"', "without quotes"),
        ("+Iwd = 5", "must be a string"),
        ("+a.b = 5", "attribute's name"),
        ("transfer_input_files = a\nshould_transfer_files = NO", "contradicts"),
        ("when_to_transfer_output = ON_EXIT_OR_EVICT\nshould_transfer_files = NO", "contradicts"),
        ("transfer_output_remaps = a", "not a remap"),
        ("concurrency_limits = a-b", "not a limit"),
        ("accounting_group = a b", "spaces"),
        ("executable =", "no executable"),
        ("just words", "cannot understand"),
    ],
)
def test_mistakes_name_their_line(lines, cause):
    with pytest.raises(MinipoolError, match=rf"^job.sub:2: .*{cause}"):
        build(lines)


def test_a_mistake_in_a_later_statement_names_its_own_line():
    with pytest.raises(MinipoolError, match=r"job.sub:4: priority of job 2"):
        build("priority = 1\nqueue 2\npriority = x\nqueue")


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("ouptut = o", "ouptut is not a command; did you mean output?"),
        ("zzz = 1", "nothing uses $(zzz)"),
        ("log = $(inpugfile)\nqueue inputfile in a", "did you mean $(inputfile)?"),
        ("arguments = 300 # minutes", "`#` starts a comment only"),
        ("arguments = \u201ca b\u201d", "typographic quotes"),
        ("notification = complete", "sends no e-mail"),
        ("machine_count = 4", "no effect outside universe = mpi"),
        ("request_memroy = 5", "did you mean request_memory?"),
        ("output = o$(Node)", "parallel and mpi universes"),
    ],
)
def test_warnings(lines, warning, tmp_path):
    [given] = build(lines, cwd=tmp_path, dry_run=False).warnings
    assert given.startswith("job.sub:2: ")
    assert warning in given


def test_lines_after_the_last_queue_are_pointed_out():
    assert "job.sub:3: output comes after the last `queue`" in warnings("queue\noutput = o")


def test_asking_for_nothing_is_silent():
    lines = "notification = never\nlog_xml = false\nmachine_count = 1\nn = 1\nqueue $(n)"
    assert build(lines, dry_run=False).warnings == []


@pytest.mark.parametrize(
    "line",
    [
        *(f"universe = {name}" for name in ("grid", "java", "vm")),
        "checkpoint_destination = s3://b/a",
        "output = s3://b/a",
        "cron_minute = 5",
        "use_x509userproxy = true",
    ],
)
def test_what_cannot_be_honoured_parses_but_is_refused(line):
    assert "not supported" in warnings(line)
    with pytest.raises(MinipoolError, match=rf"job.sub:2: {line.split()[0]}: .*not supported"):
        build(line, dry_run=False)


@pytest.mark.parametrize("universe", ["parallel", "MPI"])
def test_each_queue_of_a_gang_is_a_kind_of_node(universe):
    lines = f"universe = {universe}\noutput = o$(NODE)\nmachine_count = 1\nqueue\n"
    cluster = build(lines + "machine_count = 2 * 2\nrequest_cpus = 2\nqueue")
    assert cluster.ad["Out"] == "o#pArAlLeLnOdE#"
    assert cluster.columns["MinHosts"] == cluster.columns["MaxHosts"] == [1, 4]
    with pytest.raises(MinipoolError, match="cannot share a file"):
        build(lines + "universe = vanilla\nqueue")


@pytest.mark.parametrize(
    ("lines", "completions", "code", "leaves"),
    [
        ("max_retries = 2", 2, 1, False),
        ("max_retries = 2", 3, 1, True),
        ("max_retries = 2", 1, 0, True),
        ("success_exit_code = 4", 1, 0, False),
        ("success_exit_code = 4", 1, 4, True),
        ("retry_until = 9", 1, 9, True),
        ("retry_until = 9", 3, 1, True),
        ("retry_until = ExitCode > 0 ? false : false", 3, 1, True),
        ("max_retries = 5\non_exit_remove = ExitCode == 7", 1, 7, True),
    ],
)
def test_retries(lines, completions, code, leaves):
    job = ClassAd(ad(lines) | {"NumJobCompletions": completions, "ExitCode": code})
    assert job.evaluate("OnExitRemove") is leaves


def test_origins_follow_each_statement():
    cluster = build("requirements = a\nperiodic_hold = b\nqueue\nrequirements = c\nqueue")
    assert cluster.columns["SubmitOrigins"] == [
        ["Requirements=job.sub:2", "PeriodicHold=job.sub:3"],
        ["Requirements=job.sub:5", "PeriodicHold=job.sub:3"],
    ]


def test_a_file_in_the_style_of_dask_jobqueue(tmp_path):
    lines = """#!/usr/bin/env condor_submit
MY.DaskWorkerName = "htcondor--$F(MY.JobId)--"
RequestCpus = MY.DaskWorkerCores
RequestMemory = floor(MY.DaskWorkerMemory / 1048576)
MY.JobId = "$(ClusterId).$(ProcId)"
MY.DaskWorkerCores = 2
MY.DaskWorkerMemory = 2147483648
batch_name = dask-worker
Output = worker-$F(MY.JobId).out
Stream_Output = True
Arguments = "-c 'echo ''a b'' --name ""x""'"
Executable = /bin/sh
Queue"""
    cluster = build(lines, cwd=tmp_path, dry_run=False)
    [job] = preview(cluster)
    assert job["args"] == ["-c", "echo 'a b' --name \"x\""]
    assert (job["ad"]["DaskWorkerName"], job["ad"]["Out"]) == ("htcondor--7.0--", "worker-7.0.out")
    assert ClassAd(job["ad"]).evaluate("RequestMemory") == 2048
    assert cluster.warnings == []


def test_files_in_the_style_of_parsl_and_nextflow():
    lines = """should_transfer_files = YES
when_to_transfer_output = ON_EXIT_OR_EVICT
Transfer_Executable = false
transfer_input_files =
requirements =
+projectname =
leave_in_queue = TRUE
environment = "JOBNAME='parsl.x' "
RequestMemory = 1536.0
getenv = true
machine_count = 1
periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600"""
    cluster = build(lines, dry_run=False)
    assert repr((cluster.ad["RequestMemory"], cluster.ad["LeaveJobInQueue"])) == "(1536, True)"
    assert cluster.warnings == []


def test_the_manual_names_every_command_that_sets_an_attribute():
    page = (REPOSITORY / "docs" / "submit-files.md").read_text()
    assert [name for name in SIMPLE if not re.search(rf"`{name}\b", page)] == []
