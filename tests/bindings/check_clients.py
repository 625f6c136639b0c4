"""Unmodified clients of HTCondor's Python bindings, each in a venv that has no minipool.

`make test-bindings` installs them with get_clients.sh.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.bindings.test_bindings import PRELUDE, run
from tests.harness import until

HERE = Path(__file__).parent
CLIENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "minipool-tests/clients")


@pytest.fixture
def client(pool):
    pool.cli("condor-shims", "bin")

    def start(name, program, *arguments, **variables):
        tools = CLIENTS / name / "bin"
        env = {
            **pool.env,
            "HOME": str(pool.folder),
            "PATH": f"{pool.folder}/bin:{tools}:{os.defpath}",
            "PYTHONPATH": f"{pool.folder}/bin/python",
            **variables,
        }
        command = [tools / program, *arguments]
        done = subprocess.run(command, cwd=pool.folder, env=env, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done

    return start


def exit_codes(pool, after):
    until(lambda: not pool.client.query())
    return [ad.get("ExitCode") for ad in pool.client.history(constraint=f"ClusterId > {after}")]


def test_snakemake(pool, client):
    before = pool.client.submitter.reserve(1)[0]
    options = ["-s", HERE / "Snakefile", "--executor", "htcondor", "--jobs", "3", "--keep-going"]
    options += ["--seconds-between-status-checks", "1"]
    done = client("snakemake", "snakemake", "total", "never", *options)
    assert done.returncode == 1
    assert pool.read("total") == "13\n"
    assert "Error in rule broken" in done.stderr
    assert "Error in rule square" not in done.stderr
    assert sorted(exit_codes(pool, before)) == [0, 0, 0, 1]


def test_toil(pool, client):
    before = pool.client.submitter.reserve(1)[0]
    options = ["--batchSystem", "htcondor", "--retryCount", "0", "--workDir", pool.folder]
    done = client("toil", "python", HERE / "use_toil.py", "sound", "./one", *options)
    assert (done.returncode, done.stdout) == (0, "13\n")
    assert set(exit_codes(pool, before)) == {0}
    done = client("toil", "python", HERE / "use_toil.py", "broken", "./two", *options)
    assert done.returncode == 1
    assert "FailedJobsException" in done.stderr
    assert "can't multiply sequence" in done.stderr
    assert exit_codes(pool, before).count(1) == 1


def test_htmap(pool, client):
    done = client("htmap", "python", HERE / "use_htmap.py", HTMAP_DELIVERY_METHOD="shared")
    assert done.returncode == 0
    assert done.stdout.splitlines()[0] == "4 3 1"
    assert "by zero" in done.stdout.splitlines()[1]
    until(lambda: not pool.client.query())
    assert pool.client.history(limit=1)[0]["RequestMemory"] == 256


def run_older(pool, program):
    prelude = PRELUDE.replace("classad2 as ", "").replace("htcondor2 as ", "")
    prelude = prelude.replace("htcondor2", "htcondor")
    return run(pool, program, (CLIENTS / "htmap/bin/python",), prelude)


def test_a_transaction_queues_all_of_its_jobs_or_none(pool):
    program = """
        schedd = htcondor.Schedd()
        def queue_twice(second):
            with schedd.transaction() as txn:
                Submit(HELD).queue(txn)
                Submit(second).queue(txn)
        show(failure(queue_twice, {"executable": "absent"}), len(schedd.query()))
        show(failure(queue_twice, {**HELD, "after": "999999"}), len(schedd.query("JobStatus != 3")))
        submit = Submit({**HELD, "+N": "$(n)"})
        with schedd.transaction() as txn:
            first = submit.queue_with_itemdata(txn, 1, iter([{"n": "1"}, {"n": "2"}]))
            submit["+N"] = "3"
            show(submit.queue(txn) - first.cluster(), len(schedd.query("JobStatus != 3")))
            os.chdir("/")
            show(submit.queue(txn, 2) - first.cluster())
        show(*[[ad["ProcId"], ad["N"], ad["Iwd"] == "/"] for ad in schedd.xquery("N > 0")])
        show(failure(submit.queue, txn))
    """
    unbuilt, refused, same, other, jobs, [late] = run_older(pool, program)
    assert ("absent" in unbuilt[0], unbuilt[1]) == (True, 0)
    assert ("999999" in refused[0], refused[1]) == (True, 0)
    assert (same, other) == ([0, 0], [1])
    assert jobs == [[0, 1, False], [1, 2, False], [2, 3, False], [0, 3, True], [1, 3, True]]
    assert "inside" in late


def test_the_older_module_has_its_own_arguments_and_errors(pool):
    program = """
        def kind(call, *arguments):
            try:
                call(*arguments)
            except htcondor.HTCondorException as error:
                return type(error).__name__
        location = htcondor.Collector().locate(htcondor.DaemonTypes.Schedd)
        schedd = htcondor.Schedd(location_ad=location)
        show(schedd.submit(Submit(HELD), 2, False, None, iter(["a", "b"])).num_procs(),
             dict(next(schedd.xquery(requirements="ProcId == 3", projection=["ProcId"]))))
        show(kind(schedd.edit, "false", "A", "1"), kind(schedd.query, "a =="), kind(schedd.spool),
             kind(htcondor.Collector().locate, htcondor.DaemonTypes.Schedd, "no"))
        os.environ["MINIPOOL_HOME"] = "empty"
        show(kind(schedd.query), kind(htcondor.Schedd))
    """
    assert run_older(pool, program) == [
        [4, {"ProcId": 3}],
        ["HTCondorIOError", "HTCondorValueError", "NotSupportedError", "HTCondorLocateError"],
        ["HTCondorIOError", "HTCondorLocateError"],
    ]
