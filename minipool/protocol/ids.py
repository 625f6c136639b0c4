"""Names for jobs, for runs of them, for Unix accounts, and for the peers of a daemon."""

from typing import NamedTuple

from minipool.errors import MinipoolError

COLLECTOR = "collector"
NEGOTIATOR = "negotiator"
SCHEDD = "schedd"
STARTD = "startd"
STARTER = "starter"
MASTER = "master"
FILE_SERVER = "files"

MAX_ID_DIGITS = 10


class JobId(NamedTuple):
    """One job, or with `proc` None a whole cluster."""

    cluster: int
    proc: int | None = None

    def __str__(self) -> str:
        return str(self.cluster) if self.proc is None else f"{self.cluster}.{self.proc}"

    @classmethod
    def parse(cls, text: str) -> "JobId":
        parts = text.strip().split(".")
        if len(parts) > 2 or not all(p.isdecimal() and len(p) <= MAX_ID_DIGITS for p in parts):
            raise MinipoolError(f"{text!r} is not a job id. Write 12.3, or 12 for a whole cluster.")
        return cls(*map(int, parts))


def listed_ids(text: str) -> list[JobId]:
    """The ids between spaces or commas."""
    return list(map(JobId.parse, text.replace(",", " ").split()))


class RunId(NamedTuple):
    """One slot's share of one attempt. `node` is 0 except in a gang, whose `proc` is always 0."""

    cluster: int
    proc: int
    attempt: int
    node: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}.{self.attempt}.{self.node}"


class Account(NamedTuple):
    """The Unix account that a job runs as, or whose rights a daemon borrows."""

    uid: int
    gid: int
    groups: tuple[int, ...]


def peer_name(kind: str, machine: str) -> str:
    """The link name of a daemon that every machine has one of."""
    return f"{kind}:{machine}"


def holds_jobs(daemon: str) -> bool:
    """Whether a daemon stops first: the rest stay up while checkpoints and results come home."""
    return daemon == SCHEDD or daemon.startswith(STARTD)


def peer_kind(peer: str) -> str:
    return peer.partition(":")[0]


def peer_machine(peer: str) -> str:
    return peer.partition(":")[2]
