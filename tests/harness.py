"""Real pools for tests, driven through the installed command and the Python client."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

import minipool
from minipool.system.home import Home

MINIPOOL = str(Path(sys.executable).with_name("minipool"))
REPOSITORY = Path(__file__).parent.parent
EXAMPLES = REPOSITORY / "examples"
# Other people's submit files, configurations and traces. They are not distributed with minipool.
CASES = Path(os.environ.get("MINIPOOL_TEST_CASES") or REPOSITORY.parent / "shared" / "cases")
# What the get_*.sh scripts fetch.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minipool-tests"
CRIU = os.environ.get("MINIPOOL_TEST_CRIU") or str(CACHE / "criu" / "criu")

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="switching users needs root")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_criu = pytest.mark.skipif(
    not (os.path.exists(CRIU) and shutil.which("cc")),
    reason="needs a C compiler and a working CRIU, which tests/starter/get_criu.sh fetches",
)


def until(condition, timeout=30, what=None, pause=0.02):
    """Polls until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Site:
    """A pool's home and a folder to submit from. The pool need not be running."""

    def __init__(self, home, folder):
        self.home = Path(home)
        self.folder = Path(folder)
        self.env = {**os.environ, "MINIPOOL_HOME": str(home)}
        self._client = None

    @property
    def client(self):
        """A `minipool.Pool`."""
        if self._client is None:
            self._client = minipool.Pool.connect(self.home)
        return self._client

    def cli(self, *arguments, check=True, **options):
        """Runs `minipool ARGUMENTS`. It may never print a traceback."""
        options = {"cwd": self.folder, "env": self.env, "timeout": 100, **options}
        done = subprocess.run(
            [MINIPOOL, *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert 'minipool/cli/main.py", line' not in done.stderr, done.stderr
        assert not check or done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def run(self, *argv):
        """The output of a program that must succeed, run with `minipool` on its PATH."""
        env = self.env | {"PATH": f"{Path(MINIPOOL).parent}:{self.env['PATH']}"}
        done = subprocess.run(
            argv, cwd=self.folder, env=env, capture_output=True, text=True, timeout=110
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if executable:
            path.chmod(0o755)
        return path

    def read(self, name):
        """A file's text, or "" while there is none."""
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def submit(self, text=None, count=1, **commands):
        """Submits the text of a submit file, or commands by name. Returns `Jobs`."""
        what = commands if text is None else self.write(f"job-{time.monotonic_ns()}.sub", text)
        return self.client.submit(what, count, cwd=str(self.folder))

    def shell(self, script, count=1, **commands):
        """Submits a job that runs a line of sh."""
        fixed = {"executable": "/bin/sh", "arguments": ["-c", script], "transfer_executable": False}
        return self.submit(count=count, **fixed, **commands)

    def ad(self, job):
        """The first job's ad, from the queue or from history."""
        return self.client.ads(job)[0]

    def finish(self, job):
        """The first job's ad, once all have ended or are held."""
        self.client.wait(job, timeout=60)
        return self.ad(job)

    def until_started(self, job, starts=1):
        until(lambda: self.ad(job)["NumJobStarts"] >= starts, what=f"start {starts} of {job}")

    def until_status(self, job, status):
        until(lambda: self.ad(job)["JobStatus"] == status, what=f"status {status} of {job}")

    def pid(self, daemon):
        """Of "master", "schedd", "startd-node1", "starter-node1" and so on, or None."""
        return Home(self.home).pid_of(daemon)

    def processes(self):
        """The live daemons of this pool."""
        return [
            process
            for process in psutil.process_iter(["environ", "status"])
            if (process.info["environ"] or {}).get("MINIPOOL_HOME") == str(self.home)
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def daemon_logs(self):
        logs = sorted((self.home / "log").glob("*.log"))
        return "".join(f"--- {log.name}\n{log.read_text(errors='replace')[-6000:]}" for log in logs)

    def internal_errors(self):
        logs = (self.home / "log").glob("*.log")
        return [log.name for log in logs if "Traceback" in log.read_text(errors="replace")]

    def forget_client(self):
        if self._client is not None:
            self._client.close()
        self._client = None
