import os
import subprocess

import pytest

from tests.transfer.rig import Rig
from tests.transfer.servers import Server


@pytest.fixture(scope="session")
def local_rig():
    rig = Rig(joined=False)
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def joined_rig():
    rig = Rig(joined=True)
    yield rig
    rig.close()


@pytest.fixture(params=["local", "joined"])
def rig(request):
    return request.getfixturevalue(f"{request.param}_rig")


@pytest.fixture
def web():
    server = Server()
    yield server
    server.close()


@pytest.fixture
def small_disk():
    """Mounts a file system of one megabyte on a directory."""
    mounted = []

    def mount(path):
        if os.geteuid() != 0:
            pytest.skip("mounting a small file system needs root")
        path.mkdir(parents=True, exist_ok=True)
        command = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"cannot mount a tmpfs here: {done.stderr.strip()}")
        mounted.append(path)

    yield mount
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=True)
