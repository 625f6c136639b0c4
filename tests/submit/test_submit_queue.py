import pytest

from minipool.errors import MinipoolError
from minipool.languages.submit.description import from_mapping, from_text, read_file
from minipool.languages.submit.preview import preview
from tests.submit.helpers import ENVIRON, ad, arguments, build, warnings


@pytest.fixture
def folder(tmp_path):
    for name in ("b.dat", "a.dat", ".hidden.dat"):
        (tmp_path / name).touch()
    (tmp_path / "c.dat").mkdir()
    (tmp_path / "items").write_text("1 2\n\n 3 , 4,5\n6\n")
    (tmp_path / "table.csv").write_text("y,x\n1,2\n")
    return tmp_path


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("queue", ["||"]),
        ("QUEUE 1 + 1", ["||", "||"]),
        ("queue 0", []),
        ("queue in a, b c", ["a||", "b||", "c||"]),
        ("queue 2 x in (a,b)", ["|a|", "|a|", "|b|", "|b|"]),
        ("queue x in (\na,\n# no\nb\n)", ["|a|", "|b|"]),
        ("queue x in [1::2] a b c d", ["|b|", "|d|"]),
        ("queue x in [-1:] a b c", ["|c|"]),
        ("queue x, y from items", ["|1|2", "|3|4,5", "|6|"]),
        ("queue X Y from (\na\x1fb,c\n,$(Process)\n)", ["|a|b,c", "||1"]),
        ("queue x,y from [:1] cat items |", ["|1|2"]),
        ("queue from table table.csv", ["|2|1"]),
        ("queue x matching *.dat", ["|a.dat|", "|b.dat|", "|c.dat/|"]),
        ("queue x matching files b* *.dat", ["|b.dat|", "|a.dat|"]),
        ("queue x matching dirs (*)", ["|c.dat/|"]),
        ("queue x matching none*", []),
    ],
)
def test_queue_forms(statement, expected, folder):
    words = arguments(f"arguments = $(Item)|$(x:)|$(y:)\n{statement}", cwd=folder)
    assert words == [[word] for word in expected]


def test_job_numbers_run_on_across_statements():
    lines = "arguments = $(JobId) $(Row) $(Step)\nqueue\nqueue 2 in [1:] a b c"
    numbers = ["7.0 0 0", "7.1 1 0", "7.2 1 1", "7.3 2 0", "7.4 2 1"]
    assert arguments(lines) == [text.split() for text in numbers]


def test_a_file_may_redefine_a_job_number():
    lines = "Step = 9\nprocess = p$(Process)\narguments = $(Step) $(Process)\nqueue 2"
    assert arguments(lines) == [["9", "p0"], ["9", "p1"]]


def test_only_differences_are_columns():
    cluster = build(
        "+Tag = 1\noutput = o\nqueue\n+TAG = true\n+Late = 2\nrequest_memory = 5\nqueue"
    )
    assert cluster.ad["Out"] == "o"
    assert "ProcId" not in cluster.ad
    assert repr(cluster.columns["Tag"]) == "[1, True]"
    assert cluster.columns["Late"] == [None, 2]
    assert cluster.columns["RequestMemory"] == [128, 5]
    assert cluster.columns["RequestMemoryDefaulted"] == [True, None]
    assert cluster.columns.keys().isdisjoint(cluster.ad)
    assert "Late" not in cluster.job(0)


def test_a_variable_can_be_a_command():
    cluster = build("queue request_cpus, +Tag, output from (\n2 5 o\n3 6\n)")
    assert cluster.columns == {"Out": ["o", "/dev/null"], "RequestCpus": [2, 3], "Tag": [5, 6]}


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("queue N", r"write \$\(N\)"),
        ("queue -1", "not a number of jobs"),
        ("queue x in", "nothing follows"),
        ("queue x in (\na", "never ends"),
        ("queue x,X in a", "named twice"),
        ("queue x in [::-1] a", "step of a slice"),
        ("queue x from absent", "cannot read"),
        ("queue x from false |", "failed"),
        ("queue 2000001", "2,000,000 jobs"),
        ("queue 1000001 in a b", "2,000,000 jobs"),
        ("queue 2000000\nqueue", "2,000,000 jobs"),
        (f"arguments = {'x' * 1000}$(Process)\nqueue 2000000", "MB of text"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_queue_statements(statement, cause, folder):
    with pytest.raises(MinipoolError, match=rf"job.sub:\d: .*{cause}"):
        build(statement, cwd=folder)


def test_too_many_statements(monkeypatch):
    monkeypatch.setattr("minipool.languages.submit.size.MAX_QUEUE_STATEMENTS", 3)
    with pytest.raises(MinipoolError, match=r"job.sub:5: more than 3 queue statements"):
        build("queue\n" * 4)


def test_no_jobs():
    assert "queues no jobs" in warnings("queue x matching none*")
    with pytest.raises(MinipoolError, match="no queue statement"):
        from_text("executable = /bin/echo").build(1, cwd="/", environ={})


def test_an_assignment_that_the_file_overrides_is_warned_of():
    given = {"assignments": ["request_cpus=3"]}
    assert "job.sub:2: this overrides the request_cpus" in warnings("request_cpus = 2", **given)
    default = "request_cpus = $(request_cpus:2)"
    assert not warnings(default, **given) and not warnings(default)
    assert [ad(default, **options)["RequestCpus"] for options in (given, {})] == [3, 2]


def test_what_the_command_line_adds():
    lines = "b = file\nc = file\narguments = $(a) $(b) $(c)"
    options = {"assignments": ["a=first", "b = first"], "append": ["c = $(c)+last"]}
    assert arguments(f"{lines}\nqueue\nqueue", **options) == [["first", "file", "file+last"]] * 2
    assert arguments("arguments = $(x)", queue="x in a b") == [["a"], ["b"]]
    with pytest.raises(MinipoolError, match="its own queue statement"):
        build("queue", queue="2")
    with pytest.raises(MinipoolError, match="write NAME=VALUE"):
        build("", assignments=["oops"])


def test_mapping_with_items():
    commands = {"executable": "/bin/echo", "arguments": "$(n) $(Step)", "hold": True, "log": None}
    description = from_mapping(commands, count=2, itemdata=iter([{"n": 5}, {"n": "x"}]))
    for cluster_id in (1, 2):
        jobs = preview(description.build(cluster_id, cwd="/", environ={}))
        assert [" ".join(job["args"]) for job in jobs] == ["5 0", "5 1", "x 0", "x 1"]
        assert (jobs[0]["ad"]["ClusterId"], jobs[0]["ad"]["JobStatus"]) == (cluster_id, 5)


@pytest.mark.parametrize(
    "options", [{"count": -1}, {"count": "2"}, {"commands": {"a b": 1}}, {"commands": {"queue": 2}}]
)
def test_bad_mappings(options):
    with pytest.raises(MinipoolError):
        from_mapping(**{"commands": {}, **options})


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data.replace(b" = ", b"\t=\t").replace(b"\n", b" \n\n"),
        lambda data: data.replace(b"queue x", b"# caf\xe9\nQUEUE X").replace(b"output", b"OutPut"),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    text = "executable = /bin/echo\noutput = é $(x)\nqueue x from my items\n"
    (tmp_path / "job.sub").write_bytes(saved(text.encode()))
    (tmp_path / "my items").write_bytes(saved(b"a\nb\n"))
    cluster = read_file(tmp_path / "job.sub").build(1, cwd=tmp_path, environ=ENVIRON)
    assert (cluster.columns, cluster.warnings) == ({"Out": ["é a", "é b"]}, [])


def test_doubtful_items_are_pointed_out(tmp_path):
    (tmp_path / "items").write_text("# name size\na;1\n")
    given = warnings("queue x, y from items", cwd=tmp_path)
    assert "has no comments" in given
    assert "item 2, which starts 'a;1', has no value for y" in given
