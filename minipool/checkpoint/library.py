"""`Checkpointer`: restores a program's state, and saves it between steps when the pool asks.

Each rank pickles its state into a directory that the pool stores and restores. Only the job
itself ever unpickles it. Outside a pool nothing is restored and nothing is saved.
"""

from __future__ import annotations

import os
import pickle
import sys
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from minipool.checkpoint.notes import DIRECTORY_VARIABLE, SAVE
from minipool.checkpoint.ranks import ranks_of
from minipool.errors import MinipoolError

if TYPE_CHECKING:
    from minipool.checkpoint.pool_link import PoolLink

State = TypeVar("State")

STATE_FORMAT = 1


class CheckpointError(MinipoolError):
    """The program's use of checkpoints cannot work."""


def _command_line() -> str:
    """The program's command line, without the sandbox's path, which differs each attempt."""
    program, *arguments = sys.argv or [""]
    line = " ".join([os.path.basename(program), *arguments])
    scratch = os.environ.get("_CONDOR_SCRATCH_DIR")
    return line.replace(scratch, "$_CONDOR_SCRATCH_DIR") if scratch else line


class Checkpointer(Generic[State]):
    """Holds `state`: the one given, or else the one from the job's last checkpoint.

        with Checkpointer({"total": 0}) as job:
            for step in job.steps(1_000_000):
                job.state["total"] += work(step)

    `state` is anything that pickles, and may be replaced. In an MPI program each rank has its own,
    and every rank must make the same calls, with no message in flight at a step's end. `comm` is
    COMM_WORLD by default. `interval` is in seconds; the job's `checkpoint_interval` overrides it.

    A job may run several programs in turn, so a state is restored only under the `name` that
    saved it. That is the program's command line by default.
    """

    _names: ClassVar[dict[str, bool]] = {}  # those used in this process, and whether still open

    def __init__(
        self, state: State, *, comm: Any = None, interval: float | None = None, name: str = ""
    ) -> None:
        self.state = state
        self.restored = False
        self.steps_done = 0
        self._directory = os.environ.get(DIRECTORY_VARIABLE, "")
        self._name = name or _command_line()
        self._link: PoolLink | None = None
        self._has_looped = False
        if self._directory:
            self._join(comm, None if interval is None else float(interval))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.close()
        else:
            self._hang_up()  # the other ranks may never come to the last vote

    def steps(self, count: int | None = None) -> Iterator[int]:
        """The numbers of the steps still to do, up to `count`, with `step` called after each."""
        if self._has_looped:
            raise CheckpointError(
                "steps() can resume only one loop. For several, keep your place in the state "
                "and call step() in each."
            )
        self._has_looped = True
        while count is None or self.steps_done < count:
            yield self.steps_done
            self.step()

    def step(self) -> None:
        """Says that a step is complete, so the state may be saved now."""
        self.steps_done += 1
        if self._link and (demand := self._ranks.decide(self._link.demand)):
            self._save(self._link, demand)

    def save(self) -> None:
        """Saves now, asked or not. Inside `steps`, a restart repeats the present step."""
        if self._link:
            self._save(self._link, SAVE)

    def close(self) -> None:
        """Says that no more steps will come, so that an eviction does not wait for one."""
        if self._link:
            self._ranks.finish()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
            self._link = None
            self._names[self._name] = False

    def _join(self, comm: Any, interval: float | None) -> None:
        from minipool.checkpoint.pool_link import PoolLink
        from minipool.system.job_client import JobClient

        if self._name in self._names or any(self._names.values()):
            raise CheckpointError(
                "A program can have only one Checkpointer open, and each needs a name of its own."
            )
        client = JobClient.from_environment()
        if client is None:
            return
        self._names[self._name] = True
        self._ranks = ranks_of(comm)
        prefix = f"{zlib.crc32(os.fsencode(self._name)):08x}-"
        self._path = os.path.join(self._directory, f"{prefix}{self._ranks.rank}.pickle")
        os.makedirs(self._directory, exist_ok=True)
        saved = [name for name in os.listdir(self._directory) if name.endswith(".pickle")]
        if any(name.startswith(prefix) for name in saved):
            self._restore()
        elif saved and len(self._names) == 1 and self._ranks.rank == 0:
            print(
                f"minipool: the job's checkpoint has no state for {self._name!r}, "
                "which starts from the beginning.",
                file=sys.stderr,
            )
        self._check_agreement()
        self._link = PoolLink(client, interval)

    def _restore(self) -> None:
        try:
            with open(self._path, "rb") as file:
                version, size, steps_done = pickle.load(file)
                if version > STATE_FORMAT:
                    raise CheckpointError(
                        "A newer minipool wrote this checkpoint. Upgrade it here."
                    )
                if size != self._ranks.size:
                    raise CheckpointError(
                        f"The checkpoint is of {size} ranks, but there are now {self._ranks.size}."
                    )
                self.state, self.steps_done, self.restored = pickle.load(file), steps_done, True
        except FileNotFoundError:
            raise CheckpointError(
                f"The checkpoint has no part for rank {self._ranks.rank} on this node. Start the "
                "same ranks on each node as before."
            ) from None

    def _check_agreement(self) -> None:
        found = self._ranks.gather((os.environ.get("_CONDOR_PROCNO"), self.steps_done))
        nodes, wanted = len({node for node, _ in found}), int(os.environ.get("_CONDOR_NPROCS", 1))
        if nodes != wanted:
            raise CheckpointError(
                f"The communicator spans {nodes} of the job's {wanted} nodes. A checkpoint needs "
                "them all: pass one that does, such as MPI.COMM_WORLD."
            )
        if len({steps for _, steps in found}) > 1:
            raise CheckpointError("The ranks' parts of the checkpoint are from different steps.")

    def _save(self, link: PoolLink, demand: int) -> None:
        parts = self._ranks.gather((link.generation, self._write()))
        error = next((error for _, error in parts if error), None)
        link.saved(max(generation for generation, _ in parts) + 1, demand, error)

    def _write(self) -> str | None:
        """Pickles the state. Returns any error: a full disk costs a checkpoint, not the job."""
        draft = f"{self._path}.draft"
        try:
            for stream in (sys.stdout, sys.stderr):
                if stream and not stream.closed:
                    stream.flush()
            with open(draft, "wb") as file:
                pickle.dump((STATE_FORMAT, self._ranks.size, self.steps_done), file)
                pickle.dump(self.state, file, pickle.HIGHEST_PROTOCOL)
            os.replace(draft, self._path)
        except OSError as error:
            if os.path.exists(draft):
                os.unlink(draft)
            return f"rank {self._ranks.rank} could not write its state: {error.strerror}"
        return None
