"""Reading DAG files, and the checks that come before anything runs. No pool is needed."""

import os

import pytest

from minipool.dag import limits
from minipool.dag.launch import CheckedDag
from minipool.dag.model import Options
from minipool.dag.reader import read_dag
from minipool.errors import MinipoolError

TRUE = "executable = /bin/true\nqueue\n"


@pytest.fixture(autouse=True)
def write(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    site.write("t.sub", TRUE)
    return site.write


def read(text):
    with open("w.dag", "w", encoding="utf-8", newline="") as file:
        file.write(text)
    return read_dag("w.dag", os.getcwd(), Options())


def check(text, **options):
    read(text)
    return CheckedDag(None, "w.dag", os.getcwd(), Options(**options)).warnings


def refusal(action, text):
    with pytest.raises(MinipoolError) as caught:
        action(text)
    return str(caught.value)


def edges(dag):
    names = [node.name for node in dag.nodes]
    return {(names[p], names[c]) for d in dag.dependencies for p in d.parents for c in d.children}


def test_every_node_command():
    dag = read(
        r"""
        parent A child B
        Job A t.sub dir sub noop
        JOB B "my file.sub" DONE
        FINAL F t.sub
        RETRY ALL_NODES 3
        Retry B 1 unless-exit 7
        VARS A x="say \"hi\"" y = "a\\b" \
             +Z="1"
        VARS A APPEND w=""
        SCRIPT DEFER 4 10 DEBUG log.txt ALL PRE A pre.sh $JOB 'two words'
        PRE_SKIP A 9
        ABORT-DAG-ON B 3 RETURN 1
        PRIORITY A -5
        CATEGORY A big
        MAXJOBS big 2
        ENV SET K=v;L=w x
        SET_JOB_ATTR Project = "soil"
        """
    )
    a, b, final = dag.nodes
    assert (a.folder, a.noop, b.file, b.done) == (f"{os.getcwd()}/sub", True, "my file.sub", True)
    assert [(n.retries, n.unless_exit) for n in dag.nodes] == [(3, None), (1, 7), (0, None)]
    assert (a.prepended, a.appended) == ({"x": 'say "hi"', "y": "a\\b", "+Z": "1"}, {"w": ""})
    script = a.scripts["PRE"]
    assert script.words == ["pre.sh", "$JOB", "two words"]
    assert (script.defer, script.debug) == ((4, 10), ("log.txt", "ALL"))
    assert (a.pre_skip, a.priority, b.abort_on, b.abort_return) == (9, -5, 3, 1)
    assert (a.category, dag.category_limits) == ("big", {"big": 2})
    assert (dag.environment, dag.attributes) == ({"K": "v", "L": "w x"}, {"Project": '"soil"'})
    assert dag.nodes[dag.final] is final
    assert edges(dag) == {("A", "B")}


def test_a_file_saved_on_windows_reads_the_same():
    text = 'JOB A t.sub\n\nJOB B {\nexecutable = x\n}\nVARS B x="1"\nPARENT A CHILD B\n'
    assert read("\ufeff" + text.replace("\n", " \r\n").replace("JOB ", "job\t")).nodes == (
        read(text).nodes
    )


def test_splices_join_at_their_outermost_nodes_and_keep_their_names_apart(write):
    write(
        "in/v.dag", "JOB X t.sub\nJOB Y t.sub\nINCLUDE z.dag\nPARENT X CHILD Y\nRETRY ALL_NODES 1"
    )
    write("in/z.dag", "JOB Z t.sub\nCATEGORY Z own\nCATEGORY Y +shared\nMAXJOBS own 5")
    dag = read(
        "JOB A t.sub\nSPLICE S v.dag DIR in\nJOB B t.sub\n"
        "PARENT A CHILD S\nPARENT S CHILD B\nMAXJOBS S+own 2"
    )
    assert edges(dag) == {("A", "S+X"), ("A", "S+Z"), ("S+X", "S+Y"), ("S+Y", "B"), ("S+Z", "B")}
    assert [node.retries for node in dag.nodes] == [0, 1, 1, 1, 0]
    assert [node.category for node in dag.nodes[2:4]] == ["+shared", "S+own"]
    assert dag.category_limits == {"S+own": 2}
    assert dag.nodes[1].folder == f"{os.getcwd()}/in"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("JOB A t.sub", "already declared at w.dag:1"),
        ("JOB B", "the file is missing"),
        ("JOB B t.sub # note", "only at the start of a line"),
        ("JOB child t.sub", "reserved"),
        ("JOB B {", "never ends"),
        ("PARENT A CHILD", "a child are needed"),
        ("PARENT A CHILD a", "no node 'a'; did you mean A?"),
        ("PARENT A CHILD A", "cycle, so none could start: A -> A"),
        ("RETRY A many", "whole number"),
        ("RETRY A -1", "from 0"),
        ("VARS A x=1", "double quotes"),
        ("SCRIPT A x.sh", "expected PRE or POST or HOLD"),
        ("SCRIPT POST A x.sh $EXIT_CODES", "$EXIT_CODES is not supported"),
        ("SERVICE S t.sub", "SERVICE is not supported"),
        ("PIN_IN A 1", "PIN_IN is not supported"),
        ("FINAL F t.sub DONE", "cannot be DONE"),
        ("REJECT", "must not run"),
        ("PRIORTY A 1", "did you mean PRIORITY?"),
        ("executable = x", "minipool submit"),
        ("INCLUDE w.dag", "itself"),
        ("SPLICE S gone.dag", "cannot read gone.dag"),
    ],
)
def test_a_mistake_is_named_with_its_line(line, cause):
    message = refusal(read, f"JOB A t.sub\n{line}\n")
    assert message.startswith("w.dag:2: ")
    assert cause in message


def test_a_cycle_in_a_long_chain_is_found_and_shown_briefly():
    lines = [f"JOB n{i} t.sub\nPARENT n{i} CHILD n{(i + 1) % 5000}" for i in range(5000)]
    message = refusal(read, "\n".join(lines))
    assert "n0 -> n1 -> n2" in message
    assert "n4999 -> n0" in message
    assert len(message) < 300


def test_splices_that_multiply_are_stopped(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 200)
    for depth in range(25):
        write(f"{depth}.dag", f"SPLICE a {depth + 1}.dag\nSPLICE b {depth + 1}.dag")
    write("25.dag", "JOB A t.sub")
    assert "more than 200 includes and splices" in refusal(read, "INCLUDE 0.dag")


def test_config_sets_throttles_and_what_has_no_effect_is_named(write):
    write("c.conf", "DAGMAN_MAX_JOBS_IDLE = 7\nDAGMAN_VERBOSITY = 3")
    text = "JOB A t.sub\nCONFIG c.conf\nDOT x.dot"
    assert read(text).settings.max_idle == 7
    assert read_dag("w.dag", os.getcwd(), Options(max_idle=2)).settings.max_idle == 2
    first, second = check(text)
    assert first.startswith("c.conf:2: DAGMAN_VERBOSITY")
    assert second.startswith("w.dag:3: DOT")


CHILD = "JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n"


def test_a_missing_submit_file_is_refused_unless_something_earlier_may_write_it(write):
    write("a.sub", f"# comes before b.sub\n{TRUE}")
    assert refusal(check, CHILD).startswith("w.dag:2: node B: there is no file b.sub")
    assert "b.sub" in check(CHILD, allow_missing=True)[0]
    assert "b.sub" in check(CHILD + "SCRIPT PRE B /bin/true")[0]
    write("make.sh", "#!/bin/sh\nfor n in b c; do cp t.sub $n.sub; done", executable=True)
    write("a.sub", "executable = make.sh\nqueue")
    assert "b.sub" in check(CHILD)[0]
    assert "b.sub" in refusal(check, CHILD + "DONE A")
    assert check("JOB B b.sub NOOP\nJOB C c.sub DONE") == []


@pytest.mark.parametrize(
    "text", [f"input = data\n{TRUE}", "executable = /bin/true\nqueue x from data"]
)
def test_data_must_exist_only_if_nothing_runs_before_its_node(write, text):
    write("a.sub", TRUE)
    write("b.sub", text)
    check(CHILD)
    assert "data" in refusal(check, "JOB B b.sub")


def test_mistakes_in_later_nodes_are_reported_together(write):
    write("a.sub", TRUE)
    write("b.sub", "executable = /bin/true\nrequest_memory = lots of it\nqueue")
    write("inner.dag", "JOB X t.sub\nSUBDAG EXTERNAL Y w.dag")
    more = "JOB C {\nexecutable = /bin/true\nnonsense\n}\nSCRIPT POST A gone.sh\n"
    more += "SUBDAG EXTERNAL D inner.dag\nJOB E {\nexecutable = /no/such\n}\nPARENT A CHILD C D E"
    script, submit, inline, subdag, program = refusal(check, CHILD + more).splitlines()
    assert script.startswith("w.dag:8: node A: its POST script")
    assert submit.startswith("w.dag:2: node B: b.sub:2: request_memory")
    assert inline.startswith("w.dag:4: node C: w.dag:6: cannot understand 'nonsense'")
    assert subdag.startswith("inner.dag:2: node Y: w.dag is a SUBDAG of itself")
    assert program == "w.dag:10: node E: there is no executable /no/such"
