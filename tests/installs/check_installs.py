"""A new user's first minutes, on each kind of Python and MPI: `make test-installs`.

Each case installs into a new environment outside the checkout, as an ordinary user.
"""

import hashlib
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import EXAMPLES, REPOSITORY

SYSTEM_PYTHON = "/usr/bin/python3"
CONDA = [f"conda-{python}-{mpi}" for python in ("3.11", "3.14") for mpi in ("openmpi", "mpich")]
MPI_FILES = ("bin/mpi*", "bin/hydra*", "bin/prte*", "include/mpi*", "lib/libmpi*", "lib/libpmi*")
WORLD_SIZE = "from mpi4py import MPI; print(MPI.COMM_WORLD.size, end='')"


class User:
    """An ordinary account, with a home folder and an environment in it."""

    def __init__(self, home):
        self.home, self.prefix = home, home / "env"
        self.account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        path = f"{self.prefix}/bin:/usr/bin:/bin"
        self.env = {**os.environ, "HOME": str(home), "PATH": path}
        self.env.pop("MINIPOOL_HOME", None)

    def own_everything(self):
        if self.account:
            # Not the files: conda links them to its cache.
            for folder, _, _ in os.walk(self.home):
                os.chown(folder, self.account.pw_uid, self.account.pw_gid)

    def run(self, *argv, check=True):
        switch = {}
        if self.account:
            switch = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        done = subprocess.run(
            argv, cwd=self.home, env=self.env, capture_output=True, text=True, **switch
        )
        assert not check or done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def mpi_files(self):
        paths = (path for pattern in MPI_FILES for path in self.prefix.glob(pattern))
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in paths}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder]
    subprocess.run([*build, REPOSITORY], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def user():
    with tempfile.TemporaryDirectory() as home:  # pytest's own folders are closed to others
        user = User(Path(home))
        shutil.copytree(EXAMPLES / "cpi", user.home / "cpi")
        yield user
        if (user.prefix / "bin/minipool").exists():
            user.run("minipool", "down")


@pytest.fixture(params=["wheel", "git"])
def source(request, user):
    if request.param == "wheel":
        return Path(shutil.copy(request.getfixturevalue("wheel"), user.home)).as_uri()
    clone = user.home / "minipool.git"
    subprocess.run(
        ["git", "clone", "--quiet", "--bare", "--no-local", REPOSITORY, clone], check=True
    )
    return f"git+file://localhost{clone}"  # pip 23.0 takes no URL without a host


def make_venv(user):
    user.own_everything()
    user.run(SYSTEM_PYTHON, "-m", "venv", user.prefix)


def check_cpi(user):
    user.run("minipool", "up", "--nodes", "4", "--cpus", "1")
    user.run("minipool", "submit", "cpi/cpi.sub", "ranks=4", "--wait")
    by_run = user.run("minipool", "run", "-n", "4", "--", "python", "cpi/cpi.py")
    for output in ((user.home / "cpi.out").read_text(), by_run):
        assert sorted(re.findall(r"rank (\d) of 4", output)) == list("0123"), output
        assert "pi is approximately 3.14159265" in output


def test_the_system_python_with_the_extra(user, source):
    make_venv(user)
    user.run("pip", "install", f"minipool[mpich] @ {source}")
    check_cpi(user)


@pytest.mark.parametrize("kind", CONDA)
def test_an_environment_keeps_its_own_mpi(user, source, kind):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    _, python, mpi = kind.split("-")
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", user.prefix, f"python={python}", "pip", mpi], check=True)
    user.own_everything()
    before = user.mpi_files()
    assert user.prefix / "bin/mpirun" in before
    user.run("pip", "install", f"minipool @ {source}")
    check_cpi(user)
    assert user.mpi_files() == before
    crowded = ["--oversubscribe"] if mpi == "openmpi" else []
    assert "22" in user.run("mpirun", *crowded, "-n", "2", "python", "-c", WORLD_SIZE)
