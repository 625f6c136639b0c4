import os
import subprocess
import sys

import pytest

from minipool.compat.shims import write_shims


@pytest.fixture(scope="session")
def shims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shims") / "a folder's name"
    write_shims(folder)
    return folder


@pytest.fixture
def condor(pool, shims):
    """Runs `condor_NAME ARGUMENTS` on the shared pool, and gives its output, or with `fails` its
    complaint. The shims are on the PATH in `pool.env`."""
    pool.env["PATH"] = os.pathsep.join([str(shims), os.path.dirname(sys.executable), os.defpath])

    def run(name, *arguments, fails=False, **options):
        command = [f"condor_{name}", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=pool.folder, env=pool.env, capture_output=True, text=True, **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == int(fails), done.stdout + done.stderr
        return done.stderr or done.stdout if fails else done.stdout

    return run
