import pytest

from minipool.errors import MinipoolError
from tests.submit.helpers import ad, build, warnings

IMAGE = "docker_image = debian\n"


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_bare_name_that_is_no_file_is_left_to_the_image(tmp_path, dry_run):
    said = warnings(IMAGE + "executable = python", cwd=str(tmp_path), dry_run=dry_run)
    assert "the image must have it" in said and "stops here" not in said


def test_a_program_that_is_here_is_sent(tmp_path):
    (tmp_path / "run.sh").write_text("#!/bin/sh\n")
    (tmp_path / "run.sh").chmod(0o755)
    job = ad(IMAGE + "executable = run.sh", cwd=str(tmp_path), dry_run=False)
    assert job["Cmd"] == str(tmp_path / "run.sh") and job.get("TransferExecutable", True)


@pytest.mark.parametrize(
    "lines", ["executable = ./run.sh", "executable = run.sh\ntransfer_executable = true"]
)
def test_a_missing_program_that_must_be_sent_is_refused(tmp_path, lines):
    assert "a real submit stops here" in warnings(IMAGE + lines, cwd=str(tmp_path))
    with pytest.raises(MinipoolError, match="there is no file"):
        build(IMAGE + lines, cwd=str(tmp_path), dry_run=False)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("universe = docker", "docker_image = IMAGE"),
        (IMAGE + "container_image = docker://debian", "keep one of the two"),
        (IMAGE + "universe = local", "works only in"),
        (IMAGE + "container_target_dir = srv", "full path"),
        (IMAGE + "universe = mpi\nmachine_count = 2\ndocker_network_type = none", "network"),
    ],
)
def test_what_cannot_work_is_refused(lines, cause):
    with pytest.raises(MinipoolError, match=cause):
        build(lines)
