"""The Vagrantfile, the units and the scripts, as their own tools see them. No machine is booted."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from minipool.mpi.openmpi import SCRIPTS
from tests.harness import MINIPOOL, REPOSITORY

DEPLOY = REPOSITORY / "deploy"


def check(tool, *arguments, **options):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed: run tests/cluster/get_tools.sh")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_vagrant_validates_a_head_and_two_workers(tmp_path):
    places = {"VAGRANT_HOME": str(tmp_path), "VAGRANT_DOTFILE_PATH": str(tmp_path / "state")}
    env = {**os.environ, **places, "VAGRANT_CHECKPOINT_DISABLE": "1"}
    said = check("vagrant", "validate", "--ignore-provider", cwd=REPOSITORY, env=env)
    assert "head" in said and "worker2" in said and "worker3" not in said


def test_systemd_has_nothing_to_say_about_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").glob("*.service"):
        # It checks that the command exists.
        text = unit.read_text().replace("/usr/local/bin/minipool", MINIPOOL)
        (tmp_path / unit.name).write_text(text)
    assert "minipool-" not in check("systemd-analyze", "verify", *tmp_path.iterdir())


def test_shellcheck_passes_the_scripts():
    others = [*REPOSITORY.glob("tests/*/get_*.sh"), REPOSITORY / "tests/vms/build_box.sh"]
    check("shellcheck", DEPLOY / "provision.sh", *Path(SCRIPTS).iterdir(), *others)
