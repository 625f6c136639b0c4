"""What the negotiator, the schedd and the startd all need to know about a claim."""

from minipool.protocol.message import Record

# Scheduler- and local-universe jobs claim this slot of a startd on the schedd's own host.
# It has no resources and no policy, and is never advertised.
SUBMIT_SIDE_SLOT = "local"


class Claim(Record):
    """Resources on one advertised slot, held for one submitter, for one job at a time."""

    id: str
    machine: str
    slot: str  # the Name of the partitionable or static slot
    submitter: str
    resources: dict[str, int]  # "Cpus", "Memory" (MB), "Disk" (KB) and custom names
    rank: float = 0.0  # the slot's RANK of the job
    limits: dict[str, float] = {}  # concurrency limits in use, by lower-case name


def provisioned(resources: dict[str, int]) -> dict[str, int]:
    """A claim's resources as attributes of its job."""
    return {f"{name}Provisioned": amount for name, amount in resources.items()}


class Cause(Record):
    """Why a job is evicted or suspended, in words fit for its owner."""

    code: str  # one of codes.Evicted
    message: str
    fix: str = ""
    subcode: int = 0  # the job's or the site's own, for the user log
