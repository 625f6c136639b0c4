"""DAGs on real pools: what their nodes see, and what they survive."""

import os
import re
import shutil
import signal
from subprocess import PIPE, Popen

import psutil
import pytest

from minipool.protocol.codes import Status
from tests.harness import EXAMPLES, MINIPOOL, until

# A node that runs its `do` variable, and then notes that it ran.
SHELL = "shell = $(do:true) && echo $(JOB) >> ran\nqueue\n"


def start(site, text, *flags):
    site.write("n.sub", SHELL)
    site.write("w.dag", text)
    return site.json("dag", "w.dag", *flags)["cluster"]


def finish(site, dag):
    """The DAG's exit code, once it has left the queue."""
    until(lambda: not site.client.query(dag), timeout=100)
    assert site.read("w.dag.lib.err") == ""
    return site.ad(dag).get("ExitCode")


def ran(site):
    return site.read("ran").split()


def nodes(site, dag, history=False):
    return list(site.client.iterate(constraint=f"DAGManJobId == {dag}", history=history))


def rescued(site, number=1):
    lines = site.read(f"w.dag.rescue{number:03}").splitlines()
    return [line.removeprefix("DONE ") for line in lines if line.startswith("DONE ")]


def kill_engine(site, dag):
    def engines():
        return [p for p in site.processes() if p.environ().get("MINIPOOL_JOB") == f"{dag}.0"]

    def attempt():
        try:
            return [p.kill() for p in engines() if "minipool.dag" in p.cmdline()]
        except psutil.NoSuchProcess:
            return False

    until(attempt)


def test_the_example_with_its_mpi_node(pool):
    for name in ("dag-pi", "cpi"):
        shutil.copytree(EXAMPLES / name, pool.folder / name)
    done = pool.cli("dag", "pi.dag", "--wait", cwd=pool.folder / "dag-pi")
    assert done.stderr == "The DAG finished: 5 of 5 nodes done.\n"
    assert pool.read("dag-pi/report.txt").count("3.14159") == 2


def test_variables_scripts_and_what_nodes_inherit(pool):
    pool.env["FROM_CALLER"] = "it's $(here)"
    pool.write("note.sh", '#!/bin/sh\necho "$FROM_DAG $*" >> notes', executable=True)
    pool.write(
        "a $b/env.sub",
        'shell = echo "$FROM_CALLER $FROM_DAG $OMP_NUM_THREADS $(x)" > seen\n'
        "x = file\ngetenv = true\nrequest_cpus = 2\nqueue",
    )
    dag = start(
        pool,
        """
        JOB A n.sub
        VARS A do="exit $(RETRY)$(RETRY)3" +Colour="\\"red\\""
        SCRIPT PRE A note.sh pre $JOB $MAX_RETRIES
        SCRIPT POST A note.sh post $RETURN $PRE_SCRIPT_RETURN
        RETRY A 4
        JOB B late.sub
        SCRIPT PRE B /bin/cp n.sub late.sub
        JOB C env.sub DIR "a $b"
        VARS C APPEND x="vars"
        PRIORITY C 7
        JOB D none.sub NOOP
        SCRIPT DEFER 1 0 DEBUG tries STDOUT PRE D /bin/sh -c "echo x; test $(wc -l < tries) = 3"
        PARENT A CHILD B C
        ENV SET FROM_DAG=set
        """,
    )
    assert finish(pool, dag) == 0
    assert pool.read("notes") == "set pre A 4\nset post 3 0\n"
    assert pool.read("a $b/seen") == "it's $(here) set 2 vars\n"
    assert (ran(pool), pool.read("tries")) == (["B"], "x\nx\nx\n")
    ads = {ad["DAGNodeName"]: ad for ad in nodes(pool, dag, history=True)}
    assert sorted(ads) == ["A", "B", "C"]
    assert (ads["A"]["Colour"], ads["C"]["JobPrio"]) == ("red", 7)
    assert (ads["C"]["DAGParentNodeNames"], ads["C"]["JobBatchName"]) == ("A", f"w.dag+{dag}")


def test_a_failed_dag_resumes_from_its_rescue_file_and_so_does_its_subdag(pool):
    pool.write("n.sub", SHELL)
    pool.write(
        "in.dag", 'JOB X n.sub\nJOB Y n.sub\nVARS Y do="test -e ok"\nPARENT X CHILD Y\nRETRY Y 1'
    )
    pool.write(
        "w.dag",
        "JOB A n.sub\nSUBDAG EXTERNAL B in.dag\nJOB C n.sub\nPARENT A CHILD B\nPARENT B CHILD C",
    )
    failed = pool.cli("dag", "w.dag", "--wait", check=False)
    assert failed.returncode == 1
    assert "Node Y failed" in failed.stderr
    assert "w.dag.rescue001" in failed.stderr
    assert pool.read("in.dag.dagman.out").count("Node Y: submitted") == 2
    assert (ran(pool), rescued(pool)) == (["A", "X"], ["A"])
    pool.write("ok", "")
    assert "Resuming from w.dag.rescue001" in pool.cli("dag", "w.dag", "--wait").stderr
    assert ran(pool) == ["A", "X", "Y", "C"]
    assert not list(pool.folder.glob("*.rescue00?"))


def test_a_node_that_cannot_be_submitted_fails_alone(pool):
    dag = start(
        pool,
        f"""
        JOB first n.sub
        JOB A n.sub
        JOB unbuilt n.sub
        VARS unbuilt input="never-made"
        JOB refused n.sub
        VARS refused +{"TooLongForTheSchedd" * 20}="1"
        JOB B n.sub
        PARENT first CHILD A refused unbuilt B
        """,
    )
    assert (finish(pool, dag), rescued(pool)) == (1, ["first", "A", "B"])
    refused, unbuilt = sorted(pool.ad(dag)["DAG_Failures"].splitlines())
    assert "could not be submitted" in refused and "never-made" in unbuilt


def test_force_ignores_rescue_files(pool):
    pool.write("w.dag.rescue001", "DONE A")
    assert finish(pool, start(pool, "JOB A n.sub", "--force")) == 0
    assert ran(pool) == ["A"]


def test_abort_removes_the_other_nodes_and_final_hears_of_it(pool):
    dag = start(
        pool,
        """
        JOB slow n.sub
        VARS slow do="sleep 60"
        JOB many {
            shell = test $(Process) = 1 && exit 6; sleep 60
            queue 3
        }
        ABORT-DAG-ON many 6
        FINAL F n.sub
        VARS F do="echo $(DAG_STATUS) $(FAILED_COUNT) > told; exit 1"
        """,
    )
    assert finish(pool, dag) == 1
    assert (pool.read("told"), ran(pool), nodes(pool, dag)) == ("3 1\n", [], [])


TWO_STEPS = 'JOB A n.sub\nJOB B n.sub\nVARS B do="test -e ok || sleep 60"\nPARENT A CHILD B\n'


def until_b_runs(site, dag):
    until(lambda: [1 for ad in nodes(site, dag) if ad["DAGNodeName"] == "B" and ad["NumJobStarts"]])


@pytest.mark.parametrize("final", ["", "FINAL F n.sub"])
def test_rm_removes_the_nodes_and_writes_a_rescue_file(pool, final):
    dag = start(pool, f"{TWO_STEPS}RETRY B 3\n{final}")
    until_b_runs(pool, dag)
    assert f"already running as job {dag}" in pool.cli("dag", "w.dag", check=False).stderr
    pool.client.remove(dag)
    until(lambda: not pool.client.query())
    assert (rescued(pool), ran(pool)) == (["A"], ["A", "F"] if final else ["A"])
    assert len(nodes(pool, dag, history=True)) == 2


def test_a_dag_removed_while_held_loses_its_nodes_but_not_its_progress(pool):
    dag = start(pool, TWO_STEPS)
    until_b_runs(pool, dag)
    pool.client.hold(dag)
    until(lambda: "RemoteHost" not in pool.ad(dag))
    assert [ad["JobStatus"] for ad in nodes(pool, dag)] == [Status.RUNNING]
    pool.client.remove(dag)
    until(lambda: not pool.client.query())
    pool.write("ok", "")
    pool.cli("dag", "w.dag", "--wait")
    assert ran(pool) == ["A", "B"]


def test_a_dag_waits_for_a_held_node_and_runs_its_hold_script(pool):
    pool.write("n.sub", f"on_exit_hold = NumJobStarts < 2\n{SHELL}")
    pool.write("w.dag", "JOB A n.sub\nSCRIPT HOLD A /bin/touch $JOB")
    command = [MINIPOOL, "dag", "w.dag", "--timeout", "60"]
    with Popen(command, cwd=pool.folder, env=pool.env, stderr=PIPE, text=True) as waiting:
        assert waiting.stderr.readline().startswith("Node A is held: ")
        until(lambda: (pool.folder / "A").exists())
        pool.client.release(re.search(r"release (\d+)", waiting.stderr.readline())[1])
        assert waiting.wait() == 0


def test_maxidle_counts_jobs_until_they_start(pool):
    lines = "".join(f"JOB {name} n.sub\n" for name in "ABC")
    dag = start(pool, f'{lines}VARS ALL_NODES do="sleep 60" request_cpus="99"', "--maxidle", 1)
    until(lambda: pool.ad(dag).get("DAG_NodesQueued"))
    [first] = nodes(pool, dag)
    pool.client.edit(first["ClusterId"], {"RequestCpus": 1})
    until(lambda: pool.ad(dag)["DAG_NodesQueued"] > 1)
    assert [ad["DAGNodeName"] for ad in nodes(pool, dag)] == ["A", "B"]


def test_a_node_that_the_journal_missed_is_adopted_though_its_file_has_gone(pool):
    dag = start(pool, 'JOB A n.sub\nVARS A do="rm n.sub; until test -e ok; do sleep 0.05; done"')
    until(lambda: "Submitted" in pool.read("w.dag.journal") and not pool.read("n.sub"))
    pool.client.hold(dag)
    until(lambda: "RemoteHost" not in pool.ad(dag))
    pool.write("w.dag.journal", pool.read("w.dag.journal").splitlines()[0] + "\n")
    pool.write("ok", "")
    pool.client.release(dag)
    assert (finish(pool, dag), ran(pool)) == (0, ["A"])


def test_a_thousand_nodes_run_once_across_kills_of_the_schedd_and_the_engine(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 4)
    lines = [f"JOB n{i} n.sub" for i in range(1000)]
    lines += [f"PARENT n{i} CHILD n{i + 50}" for i in range(950)]
    dag = start(site, "\n".join(lines))
    until(lambda: len(ran(site)) > 200, timeout=60)
    os.kill(site.pid("schedd"), signal.SIGKILL)
    until(lambda: len(ran(site)) > 500, timeout=60)
    kill_engine(site, dag)
    assert finish(site, dag) == 0
    order = {name: place for place, name in enumerate(ran(site))}
    assert len(ran(site)) == len(order) == len(nodes(site, dag, history=True)) == 1000
    assert all(order[f"n{i}"] < order[f"n{i + 50}"] for i in range(950))
    assert site.ad(dag)["NumJobStarts"] == 2


def test_down_and_up_repeat_no_script_and_ignore_edits_to_the_file(site):
    site.cli("up", "--cpus", 2)
    dag = start(site, f'{TWO_STEPS}SCRIPT PRE ALL_NODES /bin/sh -c "echo pre >> ran"')
    until_b_runs(site, dag)
    site.cli("down")
    site.write("ok", "")
    site.write("w.dag", "nonsense")
    site.cli("up")
    site.forget_client()
    assert (finish(site, dag), ran(site)) == (0, ["pre", "A", "pre", "B"])
