import pytest

from minipool.errors import MinipoolError
from minipool.languages.submit.editing import attributes_for


def edit(name, text):
    return attributes_for(name, text, "/bin", {"HOME": "/home/u"})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("request_memory", "1.5GB", {"RequestMemory": 1536}),
        ("request_Licenses", "2", {"RequestLicenses": 2}),
        ("Priority", "0", {"JobPrio": 0}),
        ("output", "$ENV(HOME)/b.$$(Machine)", {"Out": "/home/u/b.$$(Machine)"}),
        ("transfer_input_files", "a, b", {"TransferInput": "a,b"}),
        ("executable", "echo", {"Cmd": "/bin/echo"}),
        ("arguments", "a b", {"Args": "a b", "Arguments": None}),
        ("arguments", "\"'a b'\"", {"Args": None, "Arguments": "'a b'"}),
        ("environment", "A=1;B=2", {"Environment": "A=1 B=2"}),
        ("machine_count", "3", {"MinHosts": 3, "MaxHosts": 3}),
        ("periodic_hold", "", {"PeriodicHold": None}),
        ("Args", '"a"', {"Args": "a", "Arguments": None}),
        ("Arguments", r'"a \"b\""', {"Arguments": 'a "b"'}),
        ("RequestMemory", "2 * Other", {"RequestMemory": {"expr": "2 * Other"}}),
        ("+requst_cpus", "2", {"requst_cpus": 2}),
        ("sample_name", '"x"', {"sample_name": "x"}),
    ],
)
def test_an_edit_sets_the_attributes_that_the_pool_reads(name, text, expected):
    assert edit(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("requst_cpus", "2", "did you mean request_cpus"),
        ("max_retries", "5", "attribute JobMaxRetries"),
        ("log", "l", "log cannot be edited"),
        ("output", "out.$(Process)", "no macros"),
        ("executable", "absent", "there is no file /bin/absent"),
        ("machine_count", "100001", "^machine_count: must be at most 100,000"),
        ("RequestMemory", "1GB", "write request_memory="),
        ("Project", "a b", "needs quotes"),
    ],
)
def test_an_edit_that_would_not_do_what_it_says_is_refused(name, text, cause):
    with pytest.raises(MinipoolError, match=cause):
        edit(name, text)


def test_a_held_job_runs_as_it_was_edited(pool):
    job = pool.submit(executable="/bin/false", arguments=["old one"], output="old", hold=True)
    refused = pool.cli("edit", job.cluster, "Out=new.txt", check=False)
    assert refused.returncode == 1 and "double quotes" in refused.stderr
    pool.cli("edit", job.cluster, "executable=/bin/echo", "arguments=new one", "output=new.txt")
    pool.cli("release", job.cluster)
    assert job.wait(30).ok
    assert (pool.read("new.txt"), pool.read("old")) == ("new one\n", "")
