"""Processes start alike on every build of Python, whatever the caller's descriptors are."""

import os
import subprocess
import sys

from minipool.system.processes import start_process
from tests.harness import MINIPOOL

# What conda's and uv's builds lack, and a limit on descriptors such as a container has.
LESSER_PYTHON = """
import os

def posix_spawn(*arguments, **options):
    raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

def closerange(first, end, close=os.closerange):
    assert end - first < 100, "this would take minutes"
    close(first, end)

os.posix_spawn, os.closerange = posix_spawn, closerange
"""


def test_a_pool_runs_on_a_python_without_setsid_or_close_range(site):
    site.env["PYTHONPATH"] = str(site.write("lesser/sitecustomize.py", LESSER_PYTHON).parent)
    site.cli("up")
    os.mkfifo(site.folder / "fifo")  # a job that opens one is forked
    forked = site.shell("cat", input="fifo", output="forked")
    (site.folder / "fifo").write_text("through a fork")
    sandboxed = site.shell("echo in a sandbox", output="sandboxed", should_transfer_files="YES")
    assert site.finish(forked)["ExitCode"] == site.finish(sandboxed)["ExitCode"] == 0
    assert (site.read("forked"), site.read("sandboxed")) == ("through a fork", "in a sandbox\n")


def test_a_passed_descriptor_keeps_its_number_and_no_other_is_inherited():
    passed, stray = os.pipe()
    output, into = os.pipe()
    os.set_inheritable(stray, True)
    check = f"import os; print(*(os.path.exists(f'/dev/fd/{{n}}') for n in {passed, stray}))"
    pid = start_process(sys.executable, ["python", "-c", check], {}, (0, into, 2), [passed])
    assert os.waitpid(pid, 0) == (pid, 0)
    assert os.read(output, 100).split() == [b"True", b"False"]
    for descriptor in (passed, stray, output, into):
        os.close(descriptor)


def test_up_in_the_foreground_needs_no_stdin(site):
    command = ["sh", "-c", f"exec {MINIPOOL} up --foreground <&-"]
    with subprocess.Popen(command, env=site.env, stdout=subprocess.PIPE) as up:
        try:
            assert b"The pool is up" in up.stdout.readline()
            assert site.finish(site.shell("exit 3"))["ExitCode"] == 3
        finally:
            up.terminate()
