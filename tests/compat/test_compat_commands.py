"""The condor_* commands, run as their shims."""

import json
import re
import subprocess

import pytest

from minipool.compat import COMMANDS, job_tables, listing
from minipool.compat.flags import Arguments
from minipool.errors import MinipoolError
from minipool.protocol.codes import Status
from minipool.system.home import login_name
from tests.harness import until

SLEEP = "executable = /bin/sleep\narguments = 60\n"


def test_shims_replace_only_shims(site):
    site.cli("condor-shims", "my bin")
    site.cli("condor-shims", "my bin")
    assert {path.name for path in (site.folder / "my bin").iterdir()} == {*COMMANDS, "python"}
    site.write("json.py", "raise SystemExit('imported from the working folder')")
    run = {"cwd": site.folder, "env": site.env, "capture_output": True, "text": True}
    version = subprocess.run(["my bin/condor_version"], **run).stdout
    assert re.match(r"\$CondorVersion: \d+\.\d+\.\d+ ", version)
    assert "No pool is running" in subprocess.run(["my bin/condor_q"], **run).stderr

    site.write("real/condor_q", "the real one")
    (site.folder / "real/condor_rm").symlink_to("elsewhere")
    assert "condor_q, condor_rm" in site.cli("condor-shims", "real", check=False).stderr
    assert site.read("real/condor_q") == "the real one"
    assert len(list((site.folder / "real").iterdir())) == 2


ADS = [
    {"ClusterId": 7, "ProcId": 0, "Name": "a b", "N": 2, "Twice": {"expr": "N * 2"}, "R": 0.5},
    {"ClusterId": 7, "ProcId": 10, "Name": "c", "N": 30, "Yes": True},
]


def listed(words):
    def fetch(names):
        wanted = names and [name.lower() for name in names]
        return [{k: v for k, v in ad.items() if not names or k.lower() in wanted} for ad in ADS]

    return listing.print_listing(Arguments(words, "", listing.FLAGS), fetch)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["-af", "name", "YES", "r"], "a b undefined 0.5\nc true undefined\n"),
        (["--autof:j", "twice"], "7.0 4\n7.10 undefined\n"),
        (["-af:jr", "Twice", "Name"], '7.0 N * 2 "a b"\n7.10 undefined "c"\n'),
        (["-af:V,", "Name", "N + 1"], '"a b", 3\n"c", 31\n'),
        (["-af:h", "Name", "N"], "Name N\na b  2\nc    30\n"),
        (["-af:lng", "N", "Name"], "\nN = 2\nName = a b\n\nN = 30\nName = c\n"),
        (["-af:t", "N", "-af", "ProcId"], "2\t0\n30\t10\n"),
        (["-format", "%-4s|", "name", "-f", r"%03d%%\n", "n"], "a b |002%\nc   |030%\n"),
        (["-format", "%.2f ", "Twice", "-format", "%v;", "Yes"], "4.00 undefined;true;"),
        (["-format", "%d", "Name", "-format", r"\n", "R"], "\n"),
        (["-l", "-attr", "twice,name"], 'Name = "a b"\nTwice = N * 2\n\nName = "c"\n\n'),
        (["-jsonl", "-at", "Twice"], '{"Twice": "\\/Expr(N * 2)\\/"}\n{}\n'),
    ],
)
def test_forms_of_output(capsys, words, text):
    assert listed(words)
    assert capsys.readouterr().out == text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-xml"], "-xml is not a flag"),
        (["-longer"], "-longer is not a flag"),
        (["-af:z", "N"], "-af:z"),
        (["-af"], "needs EXPR"),
        (["-af", "N +"], "'N +' is not an expression"),
        (["-format", "%s %s", "N"], "one conversion"),
        (["-format", "%999999999d", "N"], "one conversion"),
        (["-json", "-af", "N"], "cannot go together"),
    ],
)
def test_bad_flags_are_refused_by_name(words, cause):
    with pytest.raises(MinipoolError, match=re.escape(cause)):
        listed(words)


def test_job_tables_have_htcondors_columns(monkeypatch):
    monkeypatch.setattr(job_tables, "short_date", lambda _: " 3/9  14:05")
    ad = {"ClusterId": 12, "ProcId": 1, "Owner": "ada", "QDate": 1, "EnteredCurrentStatus": 1}
    ad |= {"JobStatus": 2, "RemoteWallClockTime": 75.0, "Cmd": "/a/fit", "Args": "x\n\x1by"}
    ad |= {"TotalSubmitProcs": 3, "ImageSize": 2048}
    assert list(job_tables.jobs([ad]))[1] == (
        "  12.1   ada             3/9  14:05   0+00:01:15 R  0    2.0 fit x ?y"
    )
    assert list(job_tables.past([ad | {"JobStatus": 4}]))[1] == (
        "12.1         ada             3/9  14:05   0+00:01:15 C   3/9  14:05 fit x ?y"
    )
    assert list(job_tables.batches([ad, ad | {"ProcId": 2, "JobStatus": 1}], True)) == [
        "OWNER BATCH_NAME    SUBMITTED   DONE   RUN    IDLE  TOTAL JOB_IDS",
        "ada   ID: 12       3/9  14:05      1      1      1      3 12.1-2",
    ]


def nextflow_statuses(text):
    """The letters by job, found as Nextflow finds them."""
    lines = iter(text.split("\n"))
    next(line for line in lines if line.startswith(" ID "))
    rows = (line.split() for line in iter(lambda: next(lines).strip(), ""))
    return {columns[0]: columns[5] for columns in rows}


def test_what_nextflow_relies_on(pool, condor):
    assert nextflow_statuses(condor("q", "-nobatch")) == {}
    pool.write(
        ".command.condor",
        f"""{SLEEP}universe = vanilla\nlog = .command.log\ngetenv = true\nmachine_count = 1
        periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600
        request_cpus = 1\nqueue\nrequest_memory = 100 GB\nqueue\nhold = true\nqueue""",
    )
    cluster = re.fullmatch(r"(\d+)\.0 - \1\.2\n", condor("submit", "--terse", ".command.condor"))[1]
    pool.until_started(cluster)
    letters = nextflow_statuses(condor("q", "-nobatch"))
    assert letters == {f"{cluster}.0": "R", f"{cluster}.1": "I", f"{cluster}.2": "H"}
    assert condor("rm", f"{cluster}.0") == f"Job {cluster}.0 marked for removal\n"


def test_a_session_with_the_queue(pool, condor):
    said = condor("submit", "-batch-name", "naps", "-a", "+Tag=$(t)", "-q", "t in 1 2", input=SLEEP)
    job = re.fullmatch(r"Submitting job\(s\)\.\.\n2 job\(s\) submitted to cluster (\d+)\.\n", said)[
        1
    ]
    pool.until_started(f"{job}.1")
    assert condor("hold", f"{job}.0", "-reason", "tea") == f"Job {job}.0 held\n"
    assert re.search(rf" naps .* _ +1 +_ +1 +2 {job}\.0-1\n", condor("q"))
    assert re.search(rf" {job}\.0 .* 1/0 +tea", condor("q", "-hold"))
    assert re.search(rf" {job}\.1 .* slot1_\d+@node\d\n$", condor("q", "-run", "-all"))
    assert condor("q", login_name(), "-const", "tag > 1", "-af", "procid") == "1\n"
    assert condor("q", "-submitter", "no-such-user", "-af", "ProcId") == ""
    assert "is held" in condor("hold", f"{job}.0", fails=True)

    assert '"RequestMemory" for 1 matching' in condor("qedit", f"{job}.0", "RequestMemory", 99999)
    condor("qedit", "-constraint", "Tag == 2", "Tag=-5")
    assert [ad["Tag"] for ad in json.loads(condor("q", job, "-json"))] == [1, -5]
    assert condor("release", job) == f"All jobs in cluster {job} have been released\n"
    analysis = condor("q", "-better-analyze", f"{job}.0")
    assert re.search(r"\] +0  TARGET.Memory >= RequestMemory", analysis)
    assert "0 slots match and are willing" in analysis
    assert "Fix: request_memory" in analysis

    condor("vacate_job", f"{job}.1")
    pool.until_started(f"{job}.1", 2)
    condor("vacate", pool.ad(f"{job}.1")["RemoteHost"].partition("@")[2])
    pool.until_started(f"{job}.1", 3)

    assert "Name the jobs" in condor("rm", fails=True)
    condor("rm", job, "-constraint", "Tag == 1")
    assert [ad["JobStatus"] for ad in pool.client.ads(job)] == [Status.REMOVED, Status.RUNNING]
    condor("rm", login_name())
    until(lambda: not pool.client.query())
    assert "left the queue" in condor("rm", f"{job}.1", fails=True)
    condor("rm", "-forcex", f"{job}.1")
    assert condor("history", job, "-match", 1, "-af", "ProcId") == "1\n"
    assert condor("history", job, "-forwards", "-limit", 1, "-af", "ProcId") == "0\n"


def test_status_settings_and_priorities(pool, condor):
    until(lambda: len(pool.client.status()) == 4)
    platforms = condor("status", "-format", r"%s\n", "checkpointplatform").splitlines()
    assert platforms == [ad["CheckpointPlatform"] for ad in pool.client.status()]
    head, blank, first, *_, last = condor("status").splitlines()
    assert (head.split()[:5], blank) == (["Name", "OpSys", "Arch", "State", "Activity"], "")
    assert re.fullmatch(r"slot1@node1 +\w+ +\w+ +Unclaimed Idle +[\d.]+ +2048 +0\+[\d:]+", first)
    assert last.split() == ["Total", "4", "0", "0", "4", "0", "0", "0", "0", "0"]
    assert condor("status", "-total").splitlines()[-1] == last
    assert condor("status", "NODE2", "-avail", "-af", "Name") == "slot1@node2\n"
    assert condor("status", "-schedd", "-af", "MyType", "TotalIdleJobs") == "Scheduler 0\n"
    assert "DaemonMaster" in condor("status", "-master")
    assert "-pool" in condor("status", "-pool", "other", fails=True)

    assert condor("config_val", "remove_grace_time") == "1\n"
    assert condor("config_val", "NO_SUCH", fails=True) == "Not defined: NO_SUCH\n"
    assert condor("config_val", "CONDOR_HOST") == f"{pool.client.session.contact.host}\n"
    condor("userprio", "-setfactor", "ada@lab", 20)
    assert re.search(r"\nada@lab +10.00 +0.50 +20.00 ", condor("userprio", "-allusers"))
    assert condor("userprio", "-setceiling", "ada@lab", 3).endswith("was set to 3\n")
    assert re.search(r"\nada@lab .* 3\n", condor("userprio"))
    pool.cli("userprio", "--set-ceiling", "ada@lab", -1)
    assert pool.client.priorities("ada@lab")[0]["Ceiling"] == -1


def test_dry_run_and_wait(pool, condor):
    pool.write("j.sub", "executable = /bin/sleep\narguments = $(s)\nlog = j.log\nqueue s in 0 60")
    assert 'Args = "60"' in condor("submit", "-dry-run", "-", "j.sub")
    assert "-maxjobs is 1" in condor("submit", "-maxjobs", 1, "j.sub", fails=True)
    assert pool.client.query() == []
    first, _, second = condor("submit", "j.sub", "-terse").split()
    condor("wait", "-num", 1, "j.log")
    assert condor("wait", "j.log", first) == "All jobs done.\n"
    assert condor("wait", "-wait", 0, "j.log", fails=True) == "Time expired.\n"
    pool.client.remove(second)
    assert f"{second}.0 aborted\n" in condor("wait", "-status", "j.log")
    assert "not a user log" in condor("wait", "j.sub", fails=True)
    assert "does not mention job 99999" in condor("wait", "j.log", 99999, fails=True)


def test_a_dag_is_one_batch_and_can_be_submitted_from_its_own_submit_file(pool, condor):
    pool.write("w.dag", "JOB A s.sub NOOP\nJOB B s.sub\nJOB C s.sub")
    pool.write("s.sub", f"{SLEEP}queue")
    condor("submit_dag", "-no_submit", "-verbose", "-MaxJobs", 1, "w.dag")
    assert pool.client.query() == []
    dag = condor("submit", "-terse", "w.dag.condor.sub").partition(".")[0]
    until(lambda: pool.ad(dag).get("DAG_NodesQueued") and pool.ad(int(dag) + 1)["NumJobStarts"])
    assert re.search(rf" w.dag\+{dag} .* 1 +1 +_ +3 \d+\.0\n", condor("q"))
    assert " |-B " in condor("q", "-dag", dag)


def test_views_of_a_busy_pool_and_a_fast_vacate(pool, condor):
    script = "#!/bin/sh\ntrap 'touch warned' TERM\ntouch ready\nwhile :; do sleep 1; done\n"
    pool.write("stubborn", script, executable=True)
    text = "executable = stubborn\nqueue\nrequest_memory = 100 GB\nqueue"
    job = condor("submit", "-terse", input=text).partition(".")[0]
    until((pool.folder / "ready").exists)
    [slot] = until(lambda: [ad for ad in pool.client.status() if ad["Activity"] == "Busy"])
    row = condor("status", "-compact", slot["Machine"]).splitlines()[2].split()
    cpus = slot["TotalCpus"]
    assert row[2:7] + row[9:] == ["1", str(cpus), "0", "2.00", str(cpus - 1), "Cb"]
    assert condor("status", "-compact", "-af", "Name").count("\n") == 4
    assert re.search(rf"{slot['Name']} +1 .* Claimed +0\+\S+ Busy ", condor("status", "-state"))
    assert re.search(rf"\n{login_name()} .* 1 +1 +0\n", condor("status", "-submitters"))
    assert condor("status", "-submitters", "-af", "IdleJobs") == "1\n"
    assert "-schedd" in condor("status", "-compact", "-schedd", fails=True)
    assert re.search(rf"\n{job}\.1 +idle +0 +0 +0\n", condor("q", "-analyze:summary"))
    assert "analyze:reverse" in condor("q", "-analyze:reverse", fails=True)
    assert re.search(rf" {job}\.0 .* 0\+00:00:\d\d R ", condor("q", "-nobatch", "-currentrun"))

    assert condor("vacate_job", "-fast", f"{job}.0") == f"Job {job}.0 fast-vacated\n"
    pool.until_started(f"{job}.0", 2)
    assert "condor_vacate_job" in pool.ad(f"{job}.0")["VacateReason"]
    assert not (pool.folder / "warned").exists()


def test_the_current_run_leaves_out_earlier_ones(monkeypatch):
    monkeypatch.setattr(job_tables.time, "time", lambda: 1000)
    ad = {"JobStatus": Status.RUNNING, "RemoteWallClockTime": 75, "JobCurrentStartDate": 990}
    assert job_tables.with_current_run(ad)["RemoteWallClockTime"] == 10


def test_history_since(pool, condor):
    job = condor("submit", "-terse", input=f"{SLEEP}hold = true\nqueue 4").partition(".")[0]
    for proc in (2, 0, 3, 1):
        pool.client.remove(f"{job}.{proc}")

    def procs(*flags):
        return "".join(condor("history", job, *flags, "-af", "ProcId").split())

    assert procs("-since", f"{job}.0") == "13"
    assert procs("-since", "ProcId == 2", "-forwards", "-limit", 2) == "03"
    assert procs("-since", f"{job}.0", "-constraint", "ProcId > 1") == "3"
    assert procs("-completedsince", "time() - 3600") == "1302"
    assert procs("-completedsince", "time() + 3600") == ""
    assert "-since:" in condor("history", "-since", "1 +", fails=True)
