"""The kinds of job that users submit, as ads for the pool and as behaviour for fake programs."""

from random import Random
from typing import Literal, NamedTuple

from minipool.protocol.codes import Universe
from minipool.protocol.message import Ad

CHECKPOINT_EXIT_CODE = 85
USERS = ("ann", "bob")

# How a program keeps its work: the four kinds of `startd.checkpointing`, or not at all.
Saves = Literal["never", "exit", "library", "image", "sandbox"]
_WAYS_TO_SAVE: dict[int, tuple[Saves, ...]] = {
    Universe.VANILLA: ("never", "never", "never", "exit", "library", "sandbox"),
    Universe.MPI: ("never", "exit", "library"),
    Universe.PARALLEL: ("never",),
    Universe.LOCAL: ("never",),
    Universe.STANDARD: ("image",),
}


class Work(NamedTuple):
    """One submit. Its `name` is its token and its executable."""

    name: str
    owner: str
    universe: int = Universe.VANILLA
    jobs: int = 1
    nodes: int = 1
    cpus: int = 1
    memory: int = 256
    steps: int = 1
    step_seconds: float = 0.1
    exit_code: int = 0
    saves: Saves = "never"
    sandbox: bool = False
    stubborn: bool = False  # it ignores the soft signal
    lease: int = 600
    max_idle: int = 0
    program: str = ""  # the executable, if it is shared with other submits
    estimate: float = 0

    @property
    def log(self) -> str:
        return f"/home/{self.owner}/jobs.log"

    def ad(self) -> Ad:
        ad: Ad = {
            "JobUniverse": self.universe,
            "Cmd": f"/bin/{self.program or self.name}",
            "Iwd": f"/home/{self.owner}",
            "Out": "out",
            "UserLog": self.log,
            "RequestCpus": self.cpus,
            "RequestMemory": self.memory,
            "Requirements": {"expr": "TARGET.Memory >= RequestMemory"},
            "JobLeaseDuration": self.lease,
            "ShouldTransferFiles": "YES" if self.sandbox else "NO",
            "MinHosts": self.nodes,
        }
        if self.saves == "exit":
            ad["SuccessCheckpointExitCode"] = CHECKPOINT_EXIT_CODE
        elif self.saves == "sandbox":
            ad["WhenToTransferOutput"] = "ON_EXIT_OR_EVICT"
        elif self.saves != "never":
            ad["CheckpointInterval"] = 1.5 * self.step_seconds
        if self.nodes == 3:  # whose nodes then wait for one another's exits
            ad.setdefault("WhenToTransferOutput", "ON_SUCCESS")
        if self.estimate:
            ad["EstimatedRuntime"] = self.estimate
        if self.max_idle:
            ad["JobMaterializeMaxIdle"] = self.max_idle
        return ad


def random_work(random: Random, name: str, lease: int) -> Work:
    universes = (
        Universe.VANILLA,
        Universe.MPI,
        Universe.PARALLEL,
        Universe.LOCAL,
        Universe.STANDARD,
    )
    [universe] = random.choices(universes, (10, 6, 2, 1, 2))
    gang = universe in (Universe.MPI, Universe.PARALLEL)
    saves = random.choice(_WAYS_TO_SAVE[universe])
    short = saves == "never" and random.random() < 0.4
    return Work(
        name,
        random.choice(USERS),
        universe,
        jobs=1 if gang else random.randint(1, 5 if short else 2),
        nodes=random.randint(2, 3) if gang else 1,
        cpus=1 if gang else random.choice((1, 1, 1, 2)),
        memory=random.choice((128, 256, 512)),
        steps=1 if short else random.randint(2, 4),
        step_seconds=random.uniform(0.001, 0.05) if short else random.uniform(0.2, 2),
        exit_code=random.choice((0, 0, 0, 3)),
        saves=saves,
        sandbox=universe != Universe.LOCAL
        and (saves in ("exit", "image", "sandbox") or random.random() < 0.4),
        stubborn=random.random() < 0.2,
        lease=lease,
        max_idle=random.choice((0, 0, 0, 2)),
    )
