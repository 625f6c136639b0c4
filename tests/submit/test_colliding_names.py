"""Names that lead to one file either work or are refused before anything runs."""

import os

import pytest

from minipool.errors import MinipoolError
from minipool.languages.submit.description import read_file
from tests.submit.helpers import ENVIRON, build, warnings

LATE = "queue f in " + " ".join(f"o{n}" for n in range(50))
GANG = "universe = parallel\nmachine_count = 3"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("prog", "data", "d/data", "in2"):
        (tmp_path / name).write_text(f"#!/bin/sh\n# {name}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "soft").symlink_to("prog")
    (tmp_path / "ahead").symlink_to("all")
    os.link(tmp_path / "prog", tmp_path / "hard")
    return tmp_path


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        *((f"output = {name}", "the executable") for name in ("prog", "d/../prog", "soft", "hard")),
        *((f"error = $(f)\n{LATE} {name}", "error of job 50") for name in ("prog", "soft", "hard")),
        ("log = ./prog\nskip_filechecks = true", "the executable"),
        ("input = data\noutput = data\nshould_transfer_files = YES", "the input"),
        ("transfer_input_files = in2, data\nerror = data", "in transfer_input_files"),
        (f"input = $(f)\noutput = data\nskip_filechecks = true\n{LATE} data", "output of job 50"),
        (f"{GANG}\ninput = in2\noutput = in$(Node)", "the input"),
        ("output = ./l\nlog = l", "the log"),
        ("error = l$(Process)\nlog = d/../l77\nqueue 99", "l77 is also the log"),
        ("transfer_input_files = data, d/data", "both arrive as data"),
        ("input = data\ntransfer_input_files = d/data", "both arrive as data"),
    ],
)
def test_a_name_that_would_destroy_a_file_is_refused(folder, lines, cause):
    with pytest.raises(MinipoolError, match=cause):
        build(f"executable = prog\n{lines}", cwd=folder, dry_run=False)


def test_the_submit_file_is_not_written_over(folder):
    (folder / "job.sub").write_text("executable = prog\nlog = job.sub\nqueue")
    with pytest.raises(MinipoolError, match="also the submit file"):
        read_file(folder / "job.sub").build(1, cwd=folder, environ=ENVIRON)


@pytest.mark.parametrize(
    "lines",
    [
        "input = /dev/null\noutput = /dev/null\nerror = /dev/stderr",
        "transfer_input_files = prog, ./data, data, d\ninput = data\noutput = d/prog",
        "transfer_input_files = data, d/data\npreserve_relative_paths = true",
        "output = o/$(Process)\nerror = e/$(Process)\nlog = l/$(Process)\nqueue 30",
    ],
)
def test_names_that_only_look_alike_are_accepted(folder, lines):
    assert not warnings(f"executable = prog\n{lines}", cwd=folder, dry_run=False)


@pytest.mark.parametrize("other", ["./all", "d/../all", "ahead"])
def test_output_and_error_get_one_name_if_they_are_one_file(folder, other):
    cluster = build(f"output = all\nerror = $(e)\nqueue e in e {other}", cwd=folder, dry_run=False)
    assert [cluster.job(proc)["Err"] for proc in (0, 1)] == ["e", "all"]


@pytest.mark.parametrize(
    "lines", ["transfer_output_files = x/r, y/r", 'transfer_output_remaps = "a = r; b = ./r"']
)
def test_two_outputs_with_one_destination_get_a_warning(folder, lines):
    assert f"both come home as {folder}/r" in warnings(lines, cwd=folder)


def test_an_edit_is_checked_as_a_submit_is(pool):
    pool.write("prog", "#!/bin/sh", executable=True)
    job = pool.submit(executable="prog", output="o", hold=True).cluster
    for change, cause in (("output=prog", "also the executable"), ("error=./o", "one file")):
        assert cause in pool.cli("edit", job, change, check=False).stderr
    pool.cli("edit", job, "error=o")
    assert (pool.ad(job)["Out"], pool.ad(job)["Err"]) == ("o", "o")
    pool.cli("rm", job)
