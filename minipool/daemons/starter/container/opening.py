"""One spawn's container, from fetching its image to closing it.

Apptainer starts a shell in the image that only waits. The job's program, ranks and sessions join
that shell's namespaces as they start. So they are the shepherd's own children, as outside a
container, and their signals, limits and exit codes pass through nothing. Apptainer runs as the
job's account, in a process tree of its own.
"""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minipool.daemons.starter.container import looking, node_python
from minipool.daemons.starter.container.images import ImageCache, key_of
from minipool.daemons.starter.process.entrance import Entrance, mounts_of
from minipool.daemons.starter.process.pipes import PipeReader
from minipool.daemons.starter.process.spawn import CannotStart, Launch, closing_descriptors
from minipool.mpi.environment import HOOK_FOLDER, IN_CONTAINERS
from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.system import apptainer
from minipool.system.apptainer import Mount
from minipool.system.files import peek
from minipool.system.rights import rights_of
from minipool.wording import exit_phrase

if TYPE_CHECKING:
    from minipool.daemons.starter.execution import Execution

OPEN_SECONDS = 3600.0  # for a pull, which may hang
RUNTIME_MEMORY_KB = 2 * 1024 * 1024  # for Apptainer, however little the job may use
HEADER_BYTES = 4096  # of an image file; they hold its id and its time
WAIT = ("/bin/sh", "-c", 'echo "minipool $$"; read -r _')
_READY = re.compile(rb"minipool (\d+)\n")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_NOT_THE_IMAGES = ("HOME", "PWD", "TMPDIR", "TMP", "TEMP", "USER", "LOGNAME", "TERM", "TZ")


class Container:
    """Changes the execution's launch so that it starts inside."""

    _on_open: Callable[[], None]

    def __init__(self, execution: "Execution", wanted: wire.Container, images: ImageCache) -> None:
        self._execution, self._wanted, self._images = execution, wanted, images
        self._launch = execution.launch
        self._runtime = apptainer.find(wanted.runtime) or wanted.runtime or "apptainer"
        self._tree = execution.services.tracker.track()
        self._tree.on_lost = self._on_lost
        execution.tree.guests.append(self._tree)
        self._key = ""  # of its image in the cache
        self._is_unpacking = False
        self._output: PipeReader | None = None
        self._lifeline: int | None = None  # the waiting shell's stdin
        late = f"it was not ready after {OPEN_SECONDS / 60:.0f} minutes"
        self._timer = execution.loop.after(OPEN_SECONDS, lambda: self._fail(late))

    def open(self, on_open: Callable[[], None]) -> None:
        self._on_open = on_open
        self._step(self._choose_image)

    def close(self, on_closed: Callable[[], None]) -> None:
        def on_gone() -> None:
            self._execution.tree.guests.remove(self._tree)
            if self._output is not None:
                self._output.close()
            if self._lifeline is not None:
                os.close(self._lifeline)
            if self._is_unpacking:
                self._images.end(self._key, is_whole=False)
            if self._key:
                self._images.release(self._key, self._wanted.cache_size)
            on_closed()

        self._timer.cancel()
        self._tree.destroy(on_gone)

    def _step(self, step: Callable[[], None]) -> None:
        if self._execution.outcome is None:
            try:
                step()
            except CannotStart as failure:
                self._execution.fail(failure.fault)
            except OSError as error:
                self._fail(str(error))

    def _fail(self, why: str) -> None:
        message = f"Cannot start the container {self._wanted.image}: {why}"
        self._execution.fail(Fault(Hold.CANNOT_START, 0, message))

    def _on_lost(self, fault: Fault | None) -> None:
        if self._execution.awaits_container:
            self._execution.tree.on_lost(fault)

    def _choose_image(self) -> None:
        prepared, wanted = self._execution.prepared, self._wanted
        limit = prepared.isolation.memory_limit_kb
        own = replace(prepared.isolation, memory_limit_kb=limit and max(limit, RUNTIME_MEMORY_KB))
        self._tree.prepare(own, prepared.lease_until)
        with rights_of(self._launch.account):
            if not wanted.image.startswith("/"):
                self._key = key_of(wanted.cache_scope, wanted.image)
            elif not os.access("/dev/fuse", os.W_OK, effective_ids=True) and (
                apptainer.SIF_MAGIC in (header := peek(wanted.image, size=HEADER_BYTES))[:64]
            ):  # without FUSE the file cannot be mounted
                status = os.stat(wanted.image)
                self._key = key_of(wanted.cache_scope, header, status.st_size, status.st_mtime_ns)
        if self._key:
            self._images.hold(self._key)
            self._fetch()
        else:
            self._start(wanted.image)

    def _fetch(self) -> None:
        wanted = self._wanted
        if folder := self._images.find(self._key):
            self._start(f"{folder}/root")
        elif not self._images.wait_for(self._key, self._on_unpacked):
            folder = self._images.begin(self._key, self._launch.account, wanted.cache_size)
            self._is_unpacking = True
            argv = apptainer.unpack_argv(self._runtime, wanted.image, f"{folder}/root")
            self._run(argv, folder, None, self._on_unpacker_exit)

    def _on_unpacker_exit(self, code: int) -> None:
        if self._execution.outcome is None:
            problem = self._complaint(code) if code else None
            self._is_unpacking = False
            self._step(lambda: self._images.end(self._key, not code, problem))
            self._on_unpacked(problem)

    def _on_unpacked(self, problem: str | None) -> None:
        self._step(self._fetch if problem is None else lambda: self._fail(problem))

    def _start(self, image: str) -> None:
        def on_exit(code: int) -> None:
            if self._execution.awaits_container:
                self._fail(self._complaint(code))

        wanted = self._wanted
        with rights_of(self._launch.account):
            mounts = self._mounts()
        argv = apptainer.exec_argv(self._runtime, image, mounts, wanted.gpus, wanted.network)
        with closing_descriptors() as child_ends:
            stdin, self._lifeline = os.pipe()
            child_ends.append(stdin)
            self._run([*argv, *WAIT], self._execution.prepared.paths.directory, stdin, on_exit)

    def _mounts(self) -> list[Mount]:
        execution, launch, wanted = self._execution, self._launch, self._wanted
        folders = {*wanted.folders, execution.prepared.paths.directory, launch.directory} - {"/"}
        # Outer ones first. A link to a folder, as TMPDIR may be, must lead to it inside too.
        paths = sorted(folders | set(map(os.path.realpath, folders)))
        mounts = [Mount(path, path, writable=True) for path in paths]
        if wanted.target:
            mounts.append(Mount(launch.directory, wanted.target, writable=True))
        files = [execution.services.job_server.path, os.path.dirname(HOOK_FOLDER)]
        if wanted.brings_program and not launch.executable.startswith(f"{launch.directory}/"):
            files.append(launch.executable)
        mounts += [Mount(f, f) for f in files if os.access(f, os.F_OK, effective_ids=True)]
        return mounts + (node_python.mounts() if execution.program.gang else [])

    def _run(
        self, argv: list[str], temporary: str, stdin: int | None, on_exit: Callable[[int], None]
    ) -> None:
        if self._output is not None:
            self._output.close()
        variables = apptainer.environment(argv[0], self._launch.environment)
        for name in ("TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CACHEDIR"):
            variables[name] = temporary
        self._output, end = PipeReader.pipe(self._execution.loop, self._on_output)
        launch = Launch(
            argv[0], argv, variables, "/", (stdin, end, end), False, self._launch.isolation
        )
        try:
            self._tree.spawn(launch, on_exit, self._execution.fail)
        finally:
            os.close(end)

    def _complaint(self, code: int) -> str:
        assert self._output is not None
        ending = exit_phrase(code, None) if code >= 0 else exit_phrase(None, -code)
        return apptainer.complaint(self._output.drained_tail()) or f"Apptainer {ending}"

    def _on_output(self, _: bytes) -> None:
        assert self._output is not None
        if (
            self._execution.awaits_container
            and self._lifeline
            and (ready := _READY.search(self._output.tail))
        ):
            self._step(lambda: self._join(int(ready[1])))

    def _join(self, pid: int) -> None:
        # The image's own scripts have run by now, and could have printed any number.
        if pid not in (process.pid for process in self._tree.members()):
            self._fail("its shell is not in this host's process list; unset APPTAINER_PID")
            return
        launch, wanted = self._launch, self._wanted
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
        launch.environment = self._variables({name: value for name, _, value in entries if name})
        target = wanted.target or launch.directory
        launch.container = Entrance(pid, mounts_of(pid), launch.directory, target)
        self._choose_command()
        self._timer.cancel()
        self._on_open()

    def _variables(self, of_image: dict[str, str]) -> dict[str, str]:
        """The image's, over the defaults and those that `getenv` copied, and under the rest."""
        job, kept = self._launch.environment, {*self._wanted.own_variables, *_NOT_THE_IMAGES}
        variables = {name: value for name, value in job.items() if name not in _SEARCH_PATHS}
        variables |= {name: value for name, value in of_image.items() if name not in kept}
        variables |= {name: job[name] for name in kept if name in job}
        variables.pop("MINIPOOL_PYTHON", None)
        if not self._wanted.folders and "HOME" not in self._wanted.own_variables:
            variables["HOME"] = job["TMPDIR"]  # the real one is not mounted
        variables["SINGULARITY_NO_EVAL"] = "1"  # or an entry point expands $ in its arguments
        if "LD_LIBRARY_PATH" in kept and self._wanted.gpus:
            variables["LD_LIBRARY_PATH"] += ":/.singularity.d/libs"  # the driver's are there
        if self._wanted.target:
            moved = ("PWD", "_CONDOR_JOB_IWD", "_CONDOR_SCRATCH_DIR")
            here = self._launch.directory
            variables |= {name: self._wanted.target for name in moved if job.get(name) == here}
        if self._execution.program.gang:
            variables = IN_CONTAINERS | variables | {"MINIPOOL_PYTHON": self._write_python()}
        return variables

    def _write_python(self) -> str:
        path, script = f"{self._execution.prepared.paths.directory}/python", node_python.script()
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
        with rights_of(self._launch.account), open(os.open(path, flags, 0o700), "wb") as file:
            file.write(os.fsencode(script))
        return path

    def _choose_command(self) -> None:
        def has_entry_point() -> bool:
            return re.search(rb"^OCI_ENTRYPOINT='[^']", peek(apptainer.RUNSCRIPT), re.M) is not None

        launch = self._launch
        if not launch.executable:
            launch.argv = [apptainer.RUNSCRIPT, *launch.argv[1:]]
        elif self._wanted.keeps_entry_point and looking.as_job(launch, has_entry_point):
            launch.argv = [apptainer.RUNSCRIPT, *launch.argv]
        name = launch.argv[0]
        launch.executable = name if name.startswith("/") else looking.find_program(launch, name)
