"""A daemon loads all its code at its start, so that an upgrade under it cannot mix two releases."""

import ast
import sys

from minipool.system.home import login_name
from tests.harness import REPOSITORY, until

# Few pools need these libraries, and each loads whole. At the start they would cost 10 MiB.
ON_FIRST_USE = {"regex", "elftools", "psutil"}
DAEMONS = "master collector negotiator schedd startd starter file_server mover".split()  # noqa: SIM905

WATCHER = """
    import sys

    class Watcher:
        def find_spec(self, name, path, target=None):
            frame, late = sys._getframe(), False
            while frame.f_back:
                frame = frame.f_back
                late |= frame.f_globals["__name__"] == "__main__" and frame.f_code.co_name == "main"
            if late or frame.f_globals["__name__"] == "threading":
                note(name)

    def note(name):
        with open(NOTES, "a") as notes:
            print(program, name, file=notes)

    program = "".join(sys.orig_argv[3:4])
    if program.startswith(("minipool.daemons.", "minipool.dag")):
        note("started")
        sys.meta_path.insert(0, Watcher())
"""
STEPS = """
    import time
    from mpi4py import MPI
    from minipool.checkpoint import Checkpointer

    with Checkpointer(0) as job:
        for step in job.steps(6000):
            open(FOLDER + "/stepping", "w").close()
            time.sleep(0.01)
"""


def test_no_daemon_has_an_import_inside_a_function():
    packages = ("daemons", "dag", "transfer", "scheduling", "runtime", "protocol")
    found = [
        f"{path}:{node.lineno}"
        for package in packages
        for path in (REPOSITORY / "minipool" / package).rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert found == []


def test_a_working_pool_loads_no_module_late(site, start_pool):
    notes = site.folder / "imports"
    watcher = site.write("watch/sitecustomize.py", WATCHER.replace("NOTES", repr(str(notes))))
    site.env["PYTHONPATH"] = str(watcher.parent)
    start_pool("--nodes", 2, "--cpus", 1, config="MAX_DEFAULT_LOG = 1024 * 1024")

    site.write("input", "text")
    sandboxed = site.shell("cp input copy", transfer_input_files="input")
    assert site.finish(sandboxed)["ExitCode"] == 0
    assert site.cli("run", "cat", input="streamed").stdout == "streamed"
    waiting = site.shell("true", requirements='regexp("^x", Name) && {absTime(0)}[0] < absTime()')
    assert "regexp" in site.cli("why", waiting.cluster).stdout
    site.cli("rm", waiting.cluster)
    _checkpoint_a_gang(site)
    with site.client.executor() as executor:
        assert executor.submit(pow, 2, 3).result() == 8
    site.write("node.sub", "executable = /bin/true\nrank = Memory + 1\nqueue\n")
    site.cli("dag", "--wait", site.write("flow.dag", "JOB a node.sub\nSCRIPT PRE a /bin/true\n"))
    other = site.env | {"MINIPOOL_HOME": str(site.folder / "other")}
    site.cli("login", site.json("user", "add", login_name(), "--token")["token"], env=other)
    site.cli("submit", "node.sub", "transfer_input_files=input", env=other)
    site.cli("reconfig")
    site.cli("down")

    loads = {tuple(line.split()) for line in notes.read_text().splitlines()}
    started = {program.rpartition(".")[2] for program, name in loads if name == "started"}
    assert started == {*DAEMONS, "dag"}
    assert ("minipool.daemons.negotiator", "regex") in loads  # so the watcher sees late imports
    harmless = {"started", *ON_FIRST_USE, *sys.stdlib_module_names}
    assert sorted(load for load in loads if load[1].partition(".")[0] not in harmless) == []


def _checkpoint_a_gang(site):
    program = site.write("steps.py", STEPS.replace("FOLDER", repr(str(site.folder))))
    gang = site.submit(
        universe="mpi", machine_count=2, executable=sys.executable, arguments=[str(program)]
    )
    until((site.folder / "stepping").exists)
    site.cli("checkpoint", gang.cluster)
    until(lambda: site.ad(gang).get("NumCkpts"))
    site.cli("rm", gang.cluster)
