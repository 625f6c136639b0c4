"""A world launched through Open MPI's own `mpirun`. See minipool.mpi.openmpi for the scheme."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from minipool.daemons.starter.gang.world import CAUSE_WAIT_SECONDS, Plan, World
from minipool.daemons.starter.job_server import JobConnection
from minipool.daemons.starter.process.pipes import PipeReader
from minipool.daemons.starter.process.spawn import CannotStart
from minipool.daemons.starter.process.system import send_signal, shared_memory_folder
from minipool.daemons.starter.process.tree import OnExit
from minipool.mpi import environment, messages, openmpi, verdict
from minipool.protocol.execution import Exit
from minipool.system.job_client import LAUNCH_TOPIC
from minipool.system.rights import rights_of

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.member import GangMember

MPIRUN_EXIT_SECONDS = 10.0  # after the last rank
RULE = b"-" * 74  # Open MPI puts one above and below a message, which may come in pieces


class OpenMpiWorld(World):
    has_daemons = True

    def __init__(self, member: "GangMember", plan: Plan, mpirun: str) -> None:
        super().__init__(member, plan)
        self.used_mpi = True
        self._mpirun = mpirun
        address = environment.own_address(plan.layout, member.node)
        self._interface = environment.interface_of(address)
        self._temporary = ""
        self._waiting: list[messages.BetweenNodes] | None = []  # until `start`
        self._daemon_node = plan.layout.first_on_host(member.node)
        self._launcher_pid = 0  # mpirun on node 0, Open MPI's daemon elsewhere
        self._stderr: PipeReader | None = None
        self._stand_ins: dict[tuple[str, int], JobConnection] = {}  # by group and rank
        # Hosts with no rank, by their first node. `mpirun` must not wait for one that has ended.
        hosts = set(map(plan.layout.first_on_host, range(len(plan.layout.nodes))))
        self._idle = {node for node in hosts if not plan.layout.ranks[node]}
        self._unready = set(self._idle)
        self._mpirun_failure: Exit | None = None
        self._on_mpirun_exit: Callable[[], None] | None = None

    def start(self) -> None:
        if failure := verdict.address_clash(self.plan.layout):
            self.report(failure)
            return
        if self.member.node == self._daemon_node:
            # Not in the run's directory: Open MPI's sockets need a short path with no spaces.
            with rights_of(self.plan.launch.account):
                prefix = self.member.temporary_prefix
                self._temporary = tempfile.mkdtemp(prefix=prefix, dir=shared_memory_folder())
        if self.member.node in self._idle:
            ready = messages.DaemonReady(self.plan.number, self.member.node)
            self.member.send(0, messages.Forward(0, ready))  # or it may overtake StartWorld there
        elif self.member.node == 0:
            self._start_mpirun_if_ready()
        waiting, self._waiting = self._waiting, None
        for message in waiting or ():
            self.on_message(message)

    def on_message(self, message: messages.BetweenNodes) -> None:
        if self._waiting is not None:
            self._waiting.append(message)
            return
        try:
            match message:
                case messages.StartDaemon(_, _, command) if (
                    self._temporary and not self._launcher_pid
                ):
                    names = openmpi.daemon_names(self.plan.layout, self.member.node)
                    argv = ["/usr/bin/env", *names, "/bin/sh", "-c", command]
                    self._start_launcher(argv, self._daemon_exited)
                case messages.StartRank(_, rank, variables) if not self.done:
                    # Without a PMI socket to give itself away on, an MPICH rank would run alone.
                    guard = environment.pmi_variables(self.plan.layout.hosts(), rank)
                    self.spawn_rank(rank, variables | self._environment | guard)
                case messages.RankExited(_, rank, group) if (group, rank) in self._stand_ins:
                    self._stand_ins[group, rank].send(LAUNCH_TOPIC, msgspec.msgpack.encode(message))
                    if group:
                        del self._stand_ins[group, rank]
                case messages.DaemonReady(_, node) if node in self._unready:
                    self._unready.remove(node)
                    self._start_mpirun_if_ready()
                case _:
                    super().on_message(message)
        except CannotStart as failure:
            self.cannot_start(failure.fault)

    def on_node_gone(self, node: int) -> None:
        if self.member.node == 0:
            self.on_message(messages.DaemonReady(self.plan.number, node))

    def on_stand_in(self, connection: JobConnection, request: messages.FromStandIn) -> None:
        layout, rank = self.plan.layout, request.rank
        spawned = request.stand_in if isinstance(request, messages.StartChild) else None
        group, size = (spawned.group, spawned.size) if spawned else ("", layout.size)
        if not (self._temporary and 0 <= rank < size) or (group, rank) in self._stand_ins:
            connection.close()
            return
        self._stand_ins[group, rank] = connection
        crowded = environment.is_crowded(layout, self.member.node)
        inside = self.plan.launch.container is not None
        defaults = openmpi.rank_defaults(self._temporary, self._interface, crowded, inside)
        if isinstance(request, messages.StartChild):
            request.stand_in.variables |= defaults
            request.program.count = 1
            self._request_spawn(rank, [request.program], {}, request.stand_in)
        else:
            request.variables |= defaults
            self.member.send(0, messages.Forward(layout.node_of(rank), request))

    def conclude(self, exit: Exit, on_concluded: Callable[[Exit], None]) -> None:
        """Waits for `mpirun`, which alone knows whether each rank called MPI_Finalize."""
        if exit.failure and not exit.failure.stderr:  # Open MPI 4 sends a rank's errors to mpirun
            exit.failure.stderr = verdict.last_lines(self._stderr_tail())
        if exit.code != 0:
            on_concluded(exit)
            return

        def conclude() -> None:
            timeout.cancel()
            self._on_mpirun_exit = None
            on_concluded(self._mpirun_failure or exit)

        timeout = self._loop.after(MPIRUN_EXIT_SECONDS if self._launcher_pid else 0, conclude)
        self._on_mpirun_exit = conclude

    def close_helpers(self) -> None:
        if self._launcher_pid:
            send_signal([-self._launcher_pid], signal.SIGKILL)
        for connection in self._stand_ins.values():
            connection.close()

    def close(self) -> None:
        super().close()
        self.close_helpers()
        if self._stderr is not None:
            self._stderr.close()
        if self._temporary:
            shutil.rmtree(self._temporary, ignore_errors=True)

    def _start_mpirun_if_ready(self) -> None:
        if not self._unready - self.member.gone:
            self._unready.clear()
            idle = sorted(self._idle - self.member.gone)
            argv = openmpi.mpirun_argv(self._mpirun, self.plan.layout, idle)
            self._start_launcher(argv, self._mpirun_exited)

    def _on_stderr(self, _: bytes) -> None:
        assert self._stderr is not None
        message = self._stderr.tail
        what = openmpi.spawn_failure(message, self.has_spawned)
        if what and self.member.node == 0 and not self.member.saving_seconds:
            wait = CAUSE_WAIT_SECONDS if message.count(RULE) % 2 else 0.0
            self._loop.after(wait, lambda: self._report_stderr(what))

    def _report_stderr(self, what: str) -> None:
        self.report(verdict.failed(0, 1, what, self._stderr_tail()))

    def _start_launcher(self, argv: list[str], on_exit: OnExit) -> None:
        launch = self.plan.launch
        variables = openmpi.daemon_environment(
            self._environment, self.plan.number, self._temporary, self._interface
        )
        layout = self.plan.layout
        if layout.spans_hosts() and layout.universe_size > layout.size:
            # A host that lacks the parent's directory, as it does a sandbox, spawns in HOME.
            with rights_of(launch.account):
                if not openmpi.has_own_settings(variables.get("HOME", "")):
                    variables["HOME"] = launch.directory
        self._stderr, end = PipeReader.pipe(self._loop, self._on_stderr)
        launcher = replace(
            launch, executable=argv[0], argv=argv, environment=variables, streams=(None, end, end)
        )
        try:
            self._launcher_pid = self.member.tree.spawn(launcher, on_exit, self.cannot_start)
        finally:
            os.close(end)

    def _stderr_tail(self) -> bytes:
        return self._stderr.drained_tail() if self._stderr else b""

    def _daemon_exited(self, code: int) -> None:
        self._launcher_pid = 0
        if code != 0 and not self._stand_ins:
            what = "could not be launched: Open MPI's daemon failed"
            self.report(verdict.failed(self.local.start, code, what, self._stderr_tail()))

    def _mpirun_exited(self, code: int) -> None:
        self._launcher_pid = 0
        if code != 0 and not self.member.saving_seconds:
            message = self._stderr_tail()
            rank, what = openmpi.failed_rank(message)
            self._mpirun_failure = exit = verdict.failed(rank, code, what, message)
            assert exit.failure is not None
            node = self.plan.layout.node_of(rank)
            exit.failure.machine, exit.failure.node = self.plan.layout.nodes[node].machine, node
            # The rank's own node can say more, if it has failed at all.
            self._loop.after(CAUSE_WAIT_SECONDS / 2, lambda: self.member.on_world_done(self, exit))
        if self._on_mpirun_exit is not None:
            self._on_mpirun_exit()

    def _on_rank_gone(self, rank: int, code: int) -> None:
        """Passes on good exits only: after a bad one Open MPI would kill the other ranks."""
        if code == 0:
            exited = messages.RankExited(self.plan.number, rank)
            self.member.send(0, messages.Forward(self._daemon_node, exited))
