"""One node's share of the processes that an MPI_Comm_spawn has started."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minipool.daemons.starter.container.looking import as_job
from minipool.daemons.starter.gang.world import PmiWorld, World
from minipool.daemons.starter.process.spawn import Launch
from minipool.mpi import flavor, messages
from minipool.mpi.layout import RankLayout
from minipool.mpi.pmi import Stage
from minipool.protocol.starter import THREAD_VARIABLES

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.member import GangMember


def make_spawned_world(member: "GangMember", root: World, order: messages.StartChildren) -> World:
    """A world of children, with the variables, directory and output of `root`, and no stdin."""
    launch = root.plan.launch
    variables = _one_thread(launch.environment) | {"MINIPOOL_SPAWNED": "1"}
    plan = root.plan._replace(
        number=order.world,
        layout=RankLayout(root.plan.layout.nodes, order.ranks),
        launch=replace(launch, environment=variables, streams=(None,) * 3),
        strict=True,
        root=root,
    )
    world = (_OpenMpiChild if order.request.stand_in else _PmiChildren)(member, plan)
    world.request = order.request
    return world


def _one_thread(environment: dict[str, str]) -> dict[str, str]:
    """Sets a child's thread counts to 1, but for one that differs from most: the user's own."""
    threads = {name: environment[name] for name in THREAD_VARIABLES if name in environment}
    default = max(threads.values(), key=[*threads.values()].count, default="")
    return environment | {name: "1" for name, value in threads.items() if value == default}


class _Spawned(World):
    request: messages.Spawn

    def _launch_of(self, rank: int) -> Launch:
        launch, program = self.plan.launch, self.request.programs[self._appnums()[rank]]
        argv = [self._here(word) for word in program.argv]
        directory = os.path.join(launch.directory, self._here(program.directory)).rstrip("/") or "/"
        folders = filter(None, self._here(program.path).split(":"))
        path = [os.path.join(directory, folder) for folder in folders]
        path.append(launch.environment.get("PATH", os.defpath))

        def look() -> tuple[str, list[str]]:
            folder, name = os.path.split(argv[0])
            if folder == self.request.commands and not os.path.exists(argv[0]):
                argv[0] = os.path.join(os.path.dirname(sys.executable), name)
            executable = flavor.find_program(argv[0], directory, {"PATH": ":".join(path)})
            if not os.path.exists(executable):  # "./worker" beside the parent, with another wdir
                beside = os.path.join(launch.directory, argv[0])
                executable = beside if os.path.exists(beside) else executable
            return executable, argv

        executable, argv = as_job(launch, look)
        return replace(launch, executable=executable, argv=argv, directory=directory)

    def _appnums(self) -> list[int]:
        return [n for n, each in enumerate(self.request.programs) for _ in range(each.count)]

    def _here(self, word: bytes) -> str:
        """Moves a path in the parent's run directory to this node's, if that is on another host."""
        text, first = os.fsdecode(word), self.plan.layout.first_on_host
        if first(self.request.node) == first(self.member.node):
            return text
        return text.replace(f"{self.request.home}/", f"{self.member.directory}/")


class _PmiChildren(_Spawned, PmiWorld):
    def start(self) -> None:
        self._server.inherit(self.request.values, self._appnums())
        self._environment["PMI_SPAWNED"] = "1"
        super().start()


class _OpenMpiChild(_Spawned):
    """Open MPI announces its children one by one, so each is a world of its own here."""

    has_daemons = True

    def start(self) -> None:
        assert self.request.stand_in is not None
        variables = self.request.stand_in.variables | self._environment
        if self.request.rank == 0:
            variables["OMPI_MCA_mpi_show_mca_params"] = "api"
            variables["OMPI_MCA_mpi_show_mca_params_file"] = self._init_marker
        for rank in self.local:
            self.spawn_rank(rank, variables)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            os.unlink(self._init_marker)

    @property
    def _init_marker(self) -> str:
        """A file that rank 0's MPI_Init writes. Open MPI would wait for ever if none did."""
        return f"{self.member.directory}/spawned{self.plan.number}"

    def _stage(self, rank: int) -> Stage | None:
        return "new" if self.request.rank == 0 and not os.path.exists(self._init_marker) else None
