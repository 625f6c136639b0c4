"""Reading traces and history, and the command."""

import gzip
import json

import pytest
from click.testing import CliRunner

from minipool.cli.simulate import simulate
from minipool.errors import MinipoolError
from minipool.scheduling.replay import swf
from minipool.scheduling.replay.history import from_history, pool_cpus
from minipool.scheduling.replay.workload import TraceJob


def line(submitted, run_time, width, stated, allocated=-1, status=1):
    used = f"{run_time} {allocated} -1 -1"
    return f"1 {submitted} 0 {used} {width} {stated} -1 {status} 7 1 9 -1 -1 -1 -1\n"


HEADER = "; MaxNodes: 2\n; MaxProcs: 4\n"
TRACE = HEADER + line(0, 100, 2, 100) + line(10, 50, 4, 50) + line(20, 20, 1, 30)


@pytest.fixture
def saved(tmp_path):
    def save(content=TRACE, name="t.swf"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def run(*args):
    return CliRunner().invoke(simulate, list(map(str, args)), catch_exceptions=False)


def test_the_usual_clean_up(saved):
    dropped = line(0, 0, 1, 9) + line(0, -1, 1, 9) + line(0, 5, 5, 9) + line(0, 5, -1, 9)
    kept = line(9, 50, 2, 30, allocated=4) + line(3, 50, -1, -1, allocated=3)
    workload = swf.read_swf(saved(HEADER + dropped + kept + line(9, 5, 2, 30, status=2)))
    assert workload.jobs == [TraceJob(3, 50, 3, None, "7", "9"), TraceJob(9, 30, 2, 30, "7", "9")]
    assert (workload.cpus, workload.skipped) == (4, 4)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + TRACE.replace("\n", "\r\n\r\n"), "t.swf"),
        (TRACE.replace(" ", "\t").replace("\n", "\r").upper().strip(), "t.txt"),
        (b"; Caf\xe9\n" + TRACE.replace("-1\n", "-1 ; note\n").encode(), "t.swf"),
        (gzip.compress(TRACE.encode(), mtime=0), "t.swf.GZ"),
    ],
)
def test_files_as_people_save_them(saved, content, name):
    assert swf.read_swf(saved(content, name)) == swf.read_swf(saved(name="clean.swf"))


def test_the_machine_size(saved):
    assert swf.read_swf(saved(), 64).cpus == 64
    assert swf.read_swf(saved(TRACE.replace("MaxProcs: 4", "MaxProcs: -1"))).cpus == 2


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (TRACE + "1 2 3\n", "t.swf", "line 6: expected 18 numbers"),
        (TRACE + line(0, "1,5", 1, 9), "t.swf", "line 6: the run time is '1,5'"),
        (TRACE + line("nan", 1, 1, 9), "t.swf", "line 6: the submit time"),
        (TRACE + line(0, 1, 1.5, 9), "t.swf", "line 6: .* whole number"),
        (TRACE + "1" * 20_000, "t.swf", "line 6: longer than"),
        (TRACE.replace("Procs: 4", "Procs: 1,024"), "t.swf", "line 2: MaxProcs is '1,024'"),
        (TRACE.encode("utf-16"), "t.swf", "line 1: not text"),
        (gzip.compress(TRACE.encode(), mtime=0), "t.swf", "end its name in .gz"),
        (gzip.compress(TRACE.encode(), mtime=0)[:-20], "t.gz", "cannot read"),
        (TRACE.removeprefix(HEADER), "t.swf", "--cpus"),
        (HEADER + line(0, 1, 8, 9), "t.swf", "fits on 4 CPUs"),
        ("", "t.swf", "holds no jobs"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_bad_traces(saved, content, name, message):
    with pytest.raises(MinipoolError, match=message):
        swf.read_swf(saved(content, name))


def test_too_many_lines(saved, monkeypatch):
    monkeypatch.setattr(swf, "MAX_LINES", 4)
    with pytest.raises(MinipoolError, match="more than 4 lines"):
        swf.read_swf(saved())


def test_history_ads():
    done = {"JobStatus": 4, "QDate": 100, "Owner": "ann", "Cmd": "/bin/sim"}
    ads = [
        done | {"QDate": 105, "JobStartDate": 110, "CompletionDate": 113},
        done | {"RemoteWallClockTime": 9.5, "RequestCpus": 2, "MinHosts": 3, "EstimatedRuntime": 5},
        done | {"QDate": 106, "RemoteWallClockTime": 1, "RequestCpus": {"expr": "Cpus"}},
        done | {"JobStatus": 3, "RemoteWallClockTime": 1},
        done,
    ]
    slots = [{"Machine": name, "TotalCpus": 4} for name in ("a", "a", "b")]
    workload = from_history(ads, pool_cpus(slots))
    assert (workload.cpus, workload.skipped) == (8, 2)
    assert workload.jobs == [
        TraceJob(100, 9.5, 6, 5, "ann", "/bin/sim", gang=True),
        TraceJob(105, 3, 1, None, "ann", "/bin/sim", gang=False),
        TraceJob(106, 1, 1, None, "ann", "/bin/sim", gang=False),
    ]


def test_json_for_one_policy(saved):
    assert json.loads(run(saved(), "--policy", "easy", "--json").stdout) == pytest.approx(
        {
            "jobs": 3,
            "mean_wait": 30,
            "max_wait": 90,
            "mean_bounded_slowdown": (1 + 2.8 + 1) / 3,
            "utilization": 420 / 600,
        }
    )


def test_comparing(saved):
    figures = json.loads(run(saved(), "--policy", "fifo", "--policy", "easy", "--json").stdout)
    assert {name: each["max_wait"] for name, each in figures.items()} == {"fifo": 130, "easy": 90}
    rows = run(saved(), "--compare").stdout.splitlines()[2:]
    assert [row.split()[0] for row in rows] == ["default", "fifo", "easy"]


def test_one_source_is_needed(saved):
    assert run().exit_code == run(saved(), "--history").exit_code == 2


def test_plot(saved, tmp_path):
    pytest.importorskip("matplotlib")
    run(saved(), "--compare", "--plot", tmp_path / "out.svg")
    assert "CPUs in use" in (tmp_path / "out.svg").read_text()
    with pytest.raises(MinipoolError, match=r"\.png"):
        run(saved(), "--plot", tmp_path / "out.doc")
