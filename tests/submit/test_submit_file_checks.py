import os
import subprocess
import sys

import pytest

from minipool.errors import MinipoolError
from minipool.languages.submit.command import command_cluster
from minipool.protocol.job_ad.arguments import job_arguments
from minipool.protocol.job_ad.environment import job_environment
from tests.submit.helpers import ENVIRON, ad, build, warnings


@pytest.fixture
def folder(tmp_path):
    for name, text, mode in (
        ("good", b"#!/bin/sh\n", 0o755),
        ("plain", b"#!/bin/sh\n", 0o644),
        ("dos", b"#!/bin/sh\r\n", 0o755),
    ):
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(mode)
    (tmp_path / "run0").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("executable = absent", "there is no file"),
        ("executable = sh", "for the one on your PATH"),
        ("executable = plain", "chmod +x"),
        ("executable = plain\nshould_transfer_files = YES\nuniverse = local", "chmod +x"),
        ("executable = ~/absent", "$ENV(HOME)"),
        ("output = good\ninput = good", "would be emptied"),
        ("output = ./good\ninput = good", "would be emptied"),
        ("error = run0/../good\ninput = good", "would be emptied"),
        ("output = $(o)\ninput = good\nqueue o in new ./good", "of job 1: "),
        ('initialdir = "run0"', "no quotes"),
        ("output = ~/o", "$ENV(HOME)"),
        ('transfer_input_files = "good", "plain"', "no quotes"),
        ("executable = dos", "CRLF"),
        ("executable = run0", "is not a file"),
        ("initialdir = run$(Process)\nqueue 2", "initialdir of job 1: there is no folder"),
        ("input = absent", "there is no file"),
        ("transfer_input_files = good, absent", "absent"),
        ("transfer_input_files = *.dat", "wildcards"),
        ("output = $(d)/o\nqueue d in new good/new", "good is not a folder"),
        ("error = run0", "is a folder"),
        ("error = new/", "is a folder"),
        ("log = $HOME/logs/l", "$ENV(NAME)"),
    ],
)
def test_a_real_submit_refuses_what_a_dry_run_warns_of(lines, cause, folder):
    before = sorted(folder.rglob("*"))
    with pytest.raises(MinipoolError, match=r"^job.sub:2: ") as refusal:
        build(lines, cwd=folder, dry_run=False)
    assert cause in str(refusal.value)
    assert cause in warnings(lines, cwd=folder)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    "lines",
    [
        "executable = good\ninitialdir = run0\noutput = o\ntransfer_input_files = ../good, ./",
        "executable = plain\nshould_transfer_files = YES",
        "executable = plain\ntransfer_input_files = good",
        "executable = good.$$(Arch)\ninput = $$(Name)",
        "executable = good\ntransfer_executable = false\ninitialdir = run0\n"
        "transfer_input_files = ../good",
        "universe = mpi\nmachine_count = 1\noutput = run$(Node)/o",
        "input = good\noutput = plain\nerror = plain",
        "output = /dev/null\nerror = e$(Process)\nlog = l\nqueue 2",
        "output = o\nqueue initialdir in . run0",
        "input = absent\nskip_filechecks = true",
        "output = /absent/o\ntransfer_output = false",
        "output = run$(Process)/o\nlog = logs/today/l\nqueue 3",
        "output = o\noutput_mode = append\nqueue 2",
    ],
)
def test_what_can_work_is_accepted(lines, folder):
    assert build(lines, cwd=folder, dry_run=False).warnings == []


def test_a_folder_that_may_not_be_written(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # root may do all
    with pytest.raises(MinipoolError, match="may not write in the folder"):
        build("log = l", cwd=folder, dry_run=False)


def test_an_executable_that_is_not_copied(folder):
    lines = "transfer_executable = false\nexecutable = "
    assert ad(lines + "sh", cwd=folder, dry_run=False)["Cmd"].endswith("bin/sh")
    assert "machine must have it" in warnings(lines + "/absent", dry_run=False)


@pytest.mark.parametrize("name", ["openmpiscript", "mp2script"])
def test_a_missing_mpi_wrapper_becomes_minipools_own(name, folder):
    lines = f"universe = parallel\nmachine_count = 2\nexecutable = /usr/share/condor/{name}"
    assert ad(lines, dry_run=False)["Cmd"].endswith(f"/minipool/mpi/scripts/{name}")
    (folder / "good").rename(folder / name)
    assert ad(f"executable = {name}", cwd=folder, dry_run=False)["Cmd"] == str(folder / name)


def test_a_command_becomes_the_job_that_a_file_would_make(folder):
    argv = ["./good", "a b", "$(Process)"]
    cluster = command_cluster(argv, 7, cwd=folder, environ=ENVIRON, ranks=3, cpus=2, memory=64)
    job = cluster.job(0)
    assert (job_arguments(job), job_environment(job)) == (argv[1:], ENVIRON)
    lines = f"""executable = {folder}/good\ntransfer_executable = false\ngetenv = true
        universe = mpi\nmachine_count = 3\nrequest_cpus = 2\nrequest_memory = 64"""
    from_file = ad(lines, cwd=folder)
    del job["Arguments"], from_file["SubmitOrigins"]
    assert job == from_file


def test_a_command_is_found_on_the_given_path(folder):
    cluster = command_cluster(["good"], 1, cwd="/", environ={"PATH": str(folder)}, extra={"A": 1})
    assert (cluster.ad["Cmd"], cluster.ad["A"]) == (str(folder / "good"), 1)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [([], "no command"), (["good"], "write ./good"), (["./dos"], "CRLF"), (["ls", "\0"], "UTF-8")],
)
def test_a_command_that_cannot_run(argv, cause, folder):
    with pytest.raises(MinipoolError, match=cause):
        command_cluster(argv, 1, cwd=folder, environ=ENVIRON)


def test_a_command_loads_neither_language():
    code = "import sys, minipool.languages.submit.command; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "minipool.languages.submit.command" in loaded
    assert not {"minipool.languages.macros", "minipool.languages.classad"} & set(loaded)


def test_two_inputs_that_arrive_under_one_name_get_a_warning(folder):
    (folder / "run0" / "good").touch()
    lines = "transfer_input_files = good, run0/good"
    assert "both arrive as good" in warnings(lines, cwd=folder)
    assert not warnings(lines + "\npreserve_relative_paths = true", cwd=folder)


def test_standard_input_is_read_like_a_file_in_any_locale(site):
    site.env["PYTHONIOENCODING"] = "utf-8:strict"
    path = site.folder / "job.sub"
    path.write_bytes(b"\xef\xbb\xbfexecutable = /bin/true\r\n# caf\xe9\r\nqueue")
    with path.open("rb") as file:
        assert 'Cmd = "/bin/true"' in site.cli("submit", "-", "--dry-run", stdin=file).stdout


def test_an_output_that_is_a_link_to_the_input(folder):
    (folder / "link").symlink_to("good")
    assert "would be emptied" in warnings("input = good\noutput = link", cwd=folder)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("output = o\nqueue 3", "output: jobs 0 and 1 both write"),
        ("error = e$(Step)\nqueue 2 x in a b", "error: jobs 0 and 2 both write"),
    ],
)
def test_a_file_with_two_writers_gets_a_warning(lines, cause, folder):
    assert cause in warnings(lines, cwd=folder, dry_run=False)


@pytest.mark.parametrize("file", ["job.sub", "-"])
def test_a_deleted_working_folder_is_named_as_the_cause(site, file):
    (site.folder / "gone").mkdir()
    script = 'rmdir "$PWD" && exec "$0" -m minipool submit --dry-run "$1"'
    done = subprocess.run(
        ["sh", "-c", script, sys.executable, file],
        cwd=site.folder / "gone",
        env=site.env | {"PWD": str(site.folder / "gone")},
        input="executable = /bin/true\nqueue",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "working folder has been deleted" in done.stderr
