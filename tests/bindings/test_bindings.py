"""`htcondor2` with the shims on PYTHONPATH. Each program runs in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from minipool.compat.shims import write_shims
from minipool.compat.submit_dag import flags_for
from minipool.errors import MinipoolError

pytest.importorskip("htcondor2")

PRELUDE = """
import json, os, sys, warnings
import classad2 as classad, htcondor2 as htcondor
from htcondor2 import JobAction, Submit

def show(*values):
    print(json.dumps(values))

def failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except htcondor.HTCondorException as error:
        return str(error)

HELD = {"executable": "/bin/echo", "hold": "true"}
"""


def run(site, program, python=(sys.executable,), prelude=PRELUDE, **variables):
    """Runs a program, and gives the arguments of each of its calls of `show`."""
    write_shims(site.folder / "it's bin")
    env = {**site.env, "PYTHONPATH": str(site.folder / "it's bin/python"), **variables}
    command = [*python, "-c", prelude + textwrap.dedent(program)]
    done = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_jobs_run_and_are_found_in_the_log_and_in_history(pool):
    program = """
        schedd = htcondor.Schedd()
        os.mkdir("later"); os.chdir("later"); os.environ["LATE"] = "set"; os.umask(0o027)
        submit = Submit({"shell": "echo $LATE `umask`; exit $(code)", "output": "$(code).out",
                         "log": "log", "getenv": "true", "+Tag": classad.quote('a "b"')})
        submit.issue_credentials()
        result = schedd.submit(submit, itemdata=iter([{"code": "0"}, {"code": "3"}]))
        show(result.cluster(), result.num_procs(), result.clusterad()["Tag"])
        events = htcondor.JobEventLog("log").events(60)
        ends = (e for e in events if e.type is htcondor.JobEventType.JOB_TERMINATED)
        show(*sorted(next(ends)["ReturnValue"] for _ in range(2)))
    """
    (cluster, count, tag), codes = run(pool, program)
    assert (count, tag, codes) == (2, 'a "b"', [0, 3])
    pool.client.wait(cluster, 60)
    assert pool.read("later/3.out") == "set 0027\n"
    pool.finish(later := pool.shell("true"))
    program = f"""
        history = htcondor.Schedd().history
        show(*[dict(ad) for ad in history("ClusterId == {cluster} && ProcId == 1", ["ExitCode"])])
        show(*[ad["ClusterId"] for ad in history(since={cluster})])
        show(len(history("ClusterId == {cluster}", since=1800000000)), len(history(match=1)))
    """
    assert run(pool, program) == [[{"ExitCode": 3}], [later.cluster], [2, 1]]


def test_each_way_to_say_how_many_jobs(pool):
    program = r"""
        schedd = htcondor.Schedd()
        def queued(statement, **options):
            text = "executable = /bin/echo\nhold = true\nn = 2\n+X = \"$(x)$(Item)\"\n" + statement
            cluster = schedd.submit(Submit(text), **options).cluster()
            return "|".join(ad["X"] for ad in schedd.query(f"ClusterId == {cluster}", ["X"]))
        show(
            queued(""), queued("queue 3"), queued("queue 3", count=2), queued("queue $(n) in (a)"),
            queued("queue x in [1:] (a b c)"), queued("queue 3 in (a b)", count=1),
            queued("queue $(n) x from (\na b\nc\n)"), queued("queue in (a)", itemdata=None),
            queued("queue in (a)", itemdata=iter(["b, c"]), count=2), queued("", queue="in (d e)"),
            queued("queue $INT(n) in (a)", count=1), queued("queue in (a\nb\n)"),
        )
    """
    expected = ["", "||", "|", "a|a", "b|c", "a|b", "a b|a b|c|c", "", "b, c|b, c", "d|e"]
    expected += ["a", "a|b"]
    assert run(pool, program) == [expected]


def test_actions_and_edits_reach_the_jobs_named_and_no_others(pool):
    program = """
        schedd = htcondor.Schedd()
        never = {**HELD, "requirements": "false"}
        cluster = schedd.submit(Submit(never), count=3).cluster()
        def act(action, jobs):
            totals = schedd.act(action, jobs)
            return [totals[f"Total{name}"] for name in ("Success", "BadStatus", "NotFound")]
        show(act(JobAction.Remove, []), act(JobAction.Release, [f"{cluster}.0", "999999.0"]),
             act(JobAction.Hold, cluster), act(JobAction.Remove, classad.ExprTree("ProcId == 2")))
        for nothing in (None, ""):
            try:
                schedd.act(JobAction.Remove, nothing)
            except TypeError:
                show("refused")
        show(schedd.edit(f"{cluster}.1", "Twice", "ProcId * 2"), schedd.edit("false", "A", "1"))
        show(*schedd.query("JobStatus == 5", callback=lambda a: "Twice" in a and a.eval("Twice")))
        show(len(schedd.query(limit=1)), len(schedd.query(limit=0)))
        schedd.edit(cluster, "Text", classad.quote('é "a" \\\\'))
        show(schedd.query(limit=1)[0]["Text"])
    """
    acted, *rest = run(pool, program)
    assert acted == [[0, 0, 0], [1, 0, 1], [1, 2, 0], [1, 0, 0]]
    assert rest == [["refused"], ["refused"], [1, 0], [False, 2], [1, 0], ['é "a" \\']]


def test_the_collector_finds_this_pool_and_no_other(pool):
    program = """
        collector = htcondor.Collector("localhost:9618")
        location = collector.locate(htcondor.DaemonType.Schedd)
        show(htcondor.Schedd(location).query(), collector.locate(htcondor.DaemonType.Schedd, "no"))
        slots = collector.query(htcondor.AdType.Startd, 'Machine == "node2"', ["Machine"])
        show(*{json.dumps(dict(slot)) for slot in slots})
        show(failure(htcondor.Collector("other.invalid").query),
             failure(htcondor.Schedd, classad.ClassAd({"Name": "other.invalid"})))
    """
    found, slots, refusals = run(pool, program)
    assert (found, slots) == ([[], None], ['{"Machine": "node2"}'])
    assert [text.startswith("other.invalid is not") for text in refusals] == [True, True]


def test_errors_name_their_cause(pool):
    program = """
        schedd = htcondor.Schedd()
        show(failure(schedd.submit, Submit({"executable": "absent"})),
             failure(schedd.submit, Submit(HELD), itemdata=iter([])),
             failure(schedd.submit, Submit(HELD), spool=True), failure(schedd.query, "a =="),
             failure(schedd.export_jobs, "1", "a", "b"), failure(htcondor.Credd),
             failure(htcondor.Collector().advertise, []), failure(htcondor.send_alive))
        with warnings.catch_warnings(record=True) as caught:
            schedd.submit(Submit({**HELD, "argumants": "a"}))
        os.environ["MINIPOOL_HOME"] = "empty"
        show(str(caught[0].message), failure(htcondor.Schedd))
    """
    errors, (warning, no_pool) = run(pool, program)
    causes = ["absent", "no jobs", "spool", "a ==", "Schedd.export_jobs", "Credd"]
    causes += ["Collector.advertise", "send_alive"]
    assert [cause for cause, text in zip(causes, errors, strict=True) if cause not in text] == []
    assert "did you mean arguments" in warning
    assert "No pool is running" in no_pool
    assert len(pool.client.query()) == 1


def test_threads_forks_and_a_killed_server_get_their_own_answers(pool):
    program = """
        import multiprocessing, psutil
        from concurrent.futures import ThreadPoolExecutor
        schedd = htcondor.Schedd()
        schedd.submit(Submit(HELD), count=8)
        def proc(n):
            return schedd.query(f"ProcId == {n}")[0]["ProcId"]
        with multiprocessing.get_context("fork").Pool(2) as forks:
            show(*forks.map(proc, range(8)))
        show(*ThreadPoolExecutor(4).map(proc, range(8)))
        [server] = psutil.Process().children()
        server.kill()
        server.wait()
        show(proc(5))
    """
    assert run(pool, program) == [list(range(8)), list(range(8)), [5]]


def test_a_signal_handler_may_call_during_a_call(pool):
    program = """
        import psutil, signal, threading
        schedd = htcondor.Schedd()
        schedd.submit(Submit(HELD), count=2)
        [server] = psutil.Process().children()
        server.suspend()
        handled = threading.Event()
        def handle(*_):
            signal.signal(signal.SIGUSR1, lambda *_: None)
            handled.set()
            show(schedd.query("ProcId == 1")[0]["ProcId"])
            server.resume()
        signal.signal(signal.SIGUSR1, handle)
        main = threading.get_ident()
        def interrupt():
            while not handled.wait(0.01):
                if sys._current_frames()[main].f_code.co_name == "_exchange":
                    signal.pthread_kill(main, signal.SIGUSR1)
        threading.Thread(target=interrupt, daemon=True).start()
        show(schedd.query("ProcId == 0")[0]["ProcId"])
    """
    assert run(pool, program) == [[1], [0]]


def test_a_dag_written_with_dags_runs(pool):
    program = """
        from htcondor2 import dags
        dag = dags.DAG()
        write = Submit({"shell": "echo $(n) > $(n).part", "should_transfer_files": "no"})
        parts = dag.layer(name="part", submit_description=write, vars=[{"n": "1"}, {"n": "2"}])
        add = Submit({"shell": "cat 1.part 2.part > whole", "should_transfer_files": "no"})
        parts.child_layer(name="add", submit_description=add)
        file = dags.write_dag(dag, "flow")
        os.chdir("flow")
        submit = Submit.from_dag(file.name, {"force": 1, "batch-name": "mine", "MaxJobs": 1})
        show(htcondor.Schedd().submit(submit).cluster())
    """
    [[cluster]] = run(pool, program)
    assert pool.client.wait(cluster, 100).ok
    assert pool.read("flow/whole") == "1\n2\n"
    assert pool.ad(cluster)["JobBatchName"] == "mine"


def test_dag_options_become_flags():
    options = {"Force": "False", "AutoRescue": "False", "UseDagDir": "1", "AddToEnv": "A=true"}
    assert flags_for(options) == ["-autorescue", "0", "-usedagdir", "-insert_env", "A=true"]
    with pytest.raises(MinipoolError, match="valgrind"):
        flags_for({"valgrind": "True"})


def test_the_server_ignores_the_path_of_the_program(pool):
    pool.write("theirs/zmq.py", "raise SystemExit('for another Python')")
    path = f"{pool.folder}/it's bin/python:{pool.folder}/theirs"
    assert run(pool, "show(htcondor.Schedd().query())", PYTHONPATH=path) == [[[]]]


def test_an_import_needs_no_pool_and_no_minipool(site):
    assert run(site, "show('minipool' in sys.modules, Submit('a = b')['a'])") == [[False, "b"]]
    module = site.folder / "it's bin/python/htcondor2.py"
    folder = os.path.dirname(sys.modules["minipool.compat"].__file__)
    site.write("moved/htcondor2.py", module.read_text().replace(folder, "/absent"))
    path = f"{site.folder}/moved:{module.parent}"
    [[text]] = run(site, "show(failure(htcondor.Schedd))", PYTHONPATH=path)
    assert "condor-shims" in text


def test_without_the_wheel_an_import_says_what_to_install(site):
    program = """
        import json
        try:
            import htcondor
        except ModuleNotFoundError as error:
            print(json.dumps([error.name, str(error)]))
    """
    [[name, text]] = run(site, program, python=(sys.executable, "-S"), prelude="")
    assert name == "htcondor"
    assert text.endswith("pip install 'htcondor<25'")


def test_files_that_are_not_shims_stay(site):
    site.write("venv/python", "a program")
    assert "another folder" in site.cli("condor-shims", "venv").stdout
    assert site.read("venv/python") == "a program"
    site.write("bin/python/htcondor2.py", "mine")
    assert "python/htcondor2.py" in site.cli("condor-shims", "bin", check=False).stderr
    assert os.listdir(site.folder / "bin") == ["python"]
