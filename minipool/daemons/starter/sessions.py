"""Sessions: commands that a job's owner runs beside its processes, as `minipool exec` does.

A session has the job's isolation and cgroup, but a process tree of its own. So all of it can be
killed without touching the job, and nothing that it does is taken for the job's doing.
"""

import errno
import os
import signal
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minipool.daemons.starter.client_streams import ClientStreams
from minipool.daemons.starter.container.looking import as_job
from minipool.daemons.starter.process.spawn import CannotStart, Launch, closing_descriptors
from minipool.errors import MinipoolError
from minipool.mpi.flavor import find_program
from minipool.protocol.execution import Fault
from minipool.protocol.starter import StartSession
from minipool.transfer.streams.packets import Address

if TYPE_CHECKING:
    from minipool.daemons.starter.execution import Execution

MAX_SESSIONS = 32  # at once, in one run
HANGUP_SECONDS = 1.0  # between the signal for a client that leaves, and the kill
LAST_OUTPUT_SECONDS = 2.0  # how long a job's end waits for a client to take the rest


def open_session(execution: "Execution", order: StartSession) -> None:
    """Opens it, unless it is open already. Raises MinipoolError."""
    if (token := order.client.token) in execution.sessions:
        return
    if token in execution.past_sessions:
        raise MinipoolError("The session was closed, as its node had lost touch with this host.")
    execution.check_memory()  # an earlier kill must not be put down to this session
    if execution.outcome is not None:
        raise MinipoolError("The job has just ended.")
    if execution.awaits_container:
        raise MinipoolError("The job's container is still starting.")
    if len(execution.sessions) >= MAX_SESSIONS:
        raise MinipoolError(f"The job has {MAX_SESSIONS} sessions on that node, which is the most.")
    execution.sessions[token] = Session(execution, order)


def _launch_for(job: Launch, order: StartSession) -> Launch:
    variables = job.environment | order.variables

    def command() -> tuple[str, list[str]]:
        shells = (variables.get("SHELL", ""), "/bin/bash")
        shell = next((path for path in shells if os.access(path, os.X_OK)), "/bin/sh")
        argv = list(map(os.fsdecode, order.command)) or [shell]
        return find_program(argv[0], job.directory, variables), argv

    try:
        executable, argv = as_job(job, command)
    except CannotStart as failure:
        raise MinipoolError(failure.fault.message) from None
    return replace(job, executable=executable, argv=argv, environment=variables)


class Session:
    """Starts once its client has answered. Its last word, on the stream "exit", is "CODE WHY"."""

    def __init__(self, execution: "Execution", order: StartSession) -> None:
        self._execution, self._token, self._loop = execution, order.client.token, execution.loop
        self._launch = execution.session_launch(_launch_for(execution.launch, order))
        address = Address(self._token, execution.run, execution.serial)
        self._streams = streams = ClientStreams(
            self._loop, order.client, address, self._launch, self._proceed, self._on_client_gone
        )
        streams.channel.open("signal").on_chunk = self._on_signal
        self._exit = streams.channel.open("exit")
        self.tree = execution.services.tracker.track()
        self.tree.on_lost = lambda _: self._end(1, "The session was killed.")
        execution.tree.guests.append(self.tree)
        self._has_begun = False
        self._result: str | None = None  # set once its processes are being killed
        self._is_over = False  # they are gone
        self._has_told = False
        self._is_lost = False  # the client is no longer waited for

    def end_with_job(self) -> None:
        self.tree.catch_up()  # its command may have exited first
        self._end(1, "The job has stopped running, and its sessions end with it.")
        self._loop.after(LAST_OUTPUT_SECONDS, self._on_client_gone)

    def check_memory(self) -> None:
        """Keeps what the kernel has killed here from counting against the job.

        The kernel chooses a session's processes before any of the job's, and its shepherd last.
        """
        cgroup = self._execution.tree.cgroup
        if cgroup is None or self.tree.cgroup is None or not cgroup.ran_out_of_memory():
            return
        kills = cgroup.kills()  # first: the shepherd must have outlived all of these
        if self.tree.has_shepherd:
            cgroup.excused_kills = kills
        elif self._result is None:
            cgroup.excused_kills += 1
        self._end_for_memory()

    def measure(self) -> None:
        """Holds it to the job's memory limit, also where no cgroup does."""
        if self._result is None:
            self.tree.measure(self.tree.members())
            if 0 < self._launch.isolation.memory_limit_kb < self.tree.usage.memory_kb:
                self._end_for_memory()

    def _end_for_memory(self) -> None:
        self._kill(128 + signal.SIGKILL, "The session was killed at the job's memory limit.")

    def _proceed(self) -> None:
        if self._result is None:
            if not self._has_begun and self._streams.is_ready:
                self._begin()
        elif self._is_over and (self._is_lost or self._streams.channel.is_delivered):
            if self._is_lost or self._has_told:
                self._close()
            else:
                self._has_told = True
                self._exit.write(self._result.encode(errors="replace"))
                self._streams.link.transmit()

    def _begin(self) -> None:
        self._has_begun, prepared = True, self._execution.prepared
        try:
            self.tree.prepare_beside(self._execution.tree, prepared.isolation, prepared.lease_until)
            with closing_descriptors() as child_ends:
                stdout, stderr, _ = self._streams.output.streams(child_ends)
                launch = replace(self._launch, streams=(self._streams.stdin, stdout, stderr))
                launch.terminal = self._streams.is_terminal
                self.tree.spawn_soon(launch, lambda _: None, self._on_exit, self._on_fault)
        except CannotStart as failure:
            self._on_fault(failure.fault)
        except OSError as error:
            self._end(1, f"Cannot start a session: {error.strerror}")

    def _on_exit(self, code: int) -> None:
        self._end(code if code >= 0 else 128 - code, "")

    def _on_fault(self, fault: Fault) -> None:
        self._end(127 if fault.subcode == errno.ENOENT else 126, fault.message)

    def _on_client_gone(self) -> None:
        self._is_lost = True
        self._stop(signal.SIGHUP)
        self._proceed()

    def _on_signal(self, chunk: bytes) -> None:
        self._stop(signal.SIGINT if chunk == bytes([signal.SIGINT]) else signal.SIGHUP)

    def _stop(self, number: int) -> None:
        if self._result is None:
            self._has_begun = True
            self.tree.signal(number)
            self._loop.after(HANGUP_SECONDS, lambda: self._end(128 + number, ""))

    def _end(self, code: int, why: str) -> None:
        self.check_memory()
        self._kill(code, why)

    def _kill(self, code: int, why: str) -> None:
        if self._result is None:
            self._result = f"{code} {why}"
            self.tree.destroy(self._on_processes_gone)

    def _on_processes_gone(self) -> None:
        self._is_over = True
        self._execution.tree.guests.remove(self.tree)
        self._streams.finish()
        self._proceed()

    def _close(self) -> None:
        if self._execution.sessions.pop(self._token, None):
            self._execution.past_sessions += (self._token,)
            self._streams.link.close()
