"""Shims' variables, empty listings, and DAGMan's status file and options for variables."""

import subprocess
import sys

import pytest

from minipool.compat import shims as writer
from minipool.dag.model import DagError, Options
from minipool.dag.reader import read_dag
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.unused import unused_lines
from tests.harness import until

classad = pytest.importorskip("classad2", reason="the htcondor wheel is for Linux only")


@pytest.mark.parametrize("shebang_bytes", [writer.MAX_SHEBANG_BYTES, 0])
def test_a_shim_passes_on_every_variable(pool, condor, monkeypatch, shebang_bytes):
    monkeypatch.setattr(writer, "MAX_SHEBANG_BYTES", shebang_bytes)
    writer.write_shims(pool.folder / "bin")
    odd = {"a.b": "1", "c-d": "2", "BASH_FUNC_f%%": "() { true; }"}
    pool.env |= odd | {"PATH": str(pool.folder / "bin")}
    pool.write("e.sub", "executable = /usr/bin/env\ngetenv = true\noutput = out\nlog = log\nqueue")
    condor("submit", "e.sub")
    condor("wait", "log", timeout=60)
    assert {f"{name}={value}" for name, value in odd.items()} <= set(pool.read("out").splitlines())


def test_a_shim_of_the_last_release_is_replaced(tmp_path):
    old = "#!/bin/sh\n# Written by `minipool condor-shims`, which may replace it.\nexec old\n"
    (tmp_path / "condor_q").write_text(old)
    writer.write_shims(tmp_path)
    assert sys.executable in (tmp_path / "condor_q").read_text()


def test_listings(pool, condor):
    job = pool.shell("true", hold=True)
    assert condor("q", job.cluster, "-af:v,", "ProcId", "JobStatus") == "0, 5\n"
    assert condor("q", "-constraint", "false", "-json") == ""
    job.remove()


def test_the_node_status_file_and_inserted_variables(pool, condor):
    pool.write("n.sub", "shell = echo $A $B $C > $(JOB); $(do)\ngetenv = true\nqueue")
    pool.write("held.sub", "shell = true\nhold = true\nqueue 2")
    lines = ["JOB ok n.sub", "JOB bad n.sub", "JOB never n.sub", "JOB nor n.sub", "JOB h held.sub"]
    lines += ['VARS bad do="exit 3"', "RETRY bad 1", "PARENT bad CHILD never"]
    lines += ["PARENT never ok CHILD nor", "NODE_STATUS_FILE status 0"]
    pool.write("w.dag", "\n".join(lines))
    pool.env["C"] = "kept"
    flags = ["-insert_env", 'A=1;B=it\'s "$(x)"', "-include_env", "C"]
    dag = int(condor("submit_dag", *flags, "w.dag").split("to cluster ")[1].split(".")[0])

    def ads():
        text = pool.read("status") if (pool.folder / "status").exists() else ""
        return list(classad.parseAds(text, classad.ParserType.New))

    until(lambda: [ad["NodeStatus"] for ad in ads()[1:-1]] == [5, 6, 7, 7, 3])
    whole, _, bad, _, _, held, end = ads()
    assert (whole["DagStatus"], whole["NodesFutile"], whole["JobProcsHeld"]) == (3, 2, 2)
    assert (held["JobProcsQueued"], held["JobProcsHeld"], bad["RetryCount"]) == (2, 2, 1)
    assert "3" in bad["StatusDetails"] and end["NextUpdate"] > end["EndTime"]
    condor("release", "-constraint", f"DAGManJobId == {dag}")
    condor("wait", "w.dag.dagman.log", timeout=60)
    whole, *_, end = ads()
    assert (whole["DagStatus"], whole["NodesDone"], end["NextUpdate"]) == (6, 2, 0)
    assert pool.read("ok") == '1 it\'s "$(x)" kept\n'


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("s", (60, False)),
        ("s always-update", (60, True)),
        ("s 5 ALWAYS-UPDATE", (5, True)),
        ("s soon", "not a whole number"),
        ("w.dag", "would replace this DAG"),
        ("", "the file is missing"),
    ],
)
def test_reading_the_status_files_line(tmp_path, words, outcome):
    (tmp_path / "w.dag").write_text(f"JOB a a.sub\nNODE_STATUS_FILE {words}")
    if isinstance(outcome, str):
        with pytest.raises(DagError, match=outcome):
            read_dag("w.dag", str(tmp_path), Options())
    else:
        file = read_dag("w.dag", str(tmp_path), Options()).status_file
        assert (file.path, file.seconds, file.always) == (str(tmp_path / "s"), *outcome)


def test_parts_of_system_rules_that_nothing_reads_are_named():
    idle = ["RELEASE_SUBCODE", "REMOVE_SUBCODE", "REMOVE_Old_SUBCODE", "HOLD_Unlisted"]
    used = ["REMOVE_Old", "REMOVE_Old_REASON", "HOLD_Big", "HOLD_Big_SUBCODE", "VACATE_SUBCODE"]
    lines = [f"{name} = 1" for name in idle + used] + ["REMOVE_NAMES = old", "HOLD_NAMES = Big"]
    notes = unused_lines(config_from_text("\n".join(f"SYSTEM_PERIODIC_{n}" for n in lines)))
    assert sorted(note.name for note in notes) == sorted(f"SYSTEM_PERIODIC_{n}" for n in idle)
    assert sum("only a hold or an eviction has a subcode" in str(note) for note in notes) == 3


def test_whatever_reads_an_absent_attribute_is_warned(pool, shims):
    job = pool.shell("true", hold=True)
    told = [
        pool.cli("q", "--constraint", "NumPids > 1").stderr,
        pool.cli("edit", job.cluster, "periodic_remove=NumPids > 1").stderr,
        str(unused_lines(config_from_text("SYSTEM_PERIODIC_HOLD = NumPids > 1"))),
        subprocess.run(
            [shims / "condor_history", "-af", "NumPids"], env=pool.env, capture_output=True
        ).stderr.decode(),
    ]
    job.remove()
    assert [text.count("does not set HTCondor's NumPids") for text in told] == [1] * 4
