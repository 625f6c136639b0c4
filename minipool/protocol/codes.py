"""HTCondor's numbers and marks, as plain values so that they travel in ads unchanged."""

from typing import Final


class Status:
    IDLE: Final = 1
    RUNNING: Final = 2
    REMOVED: Final = 3
    COMPLETED: Final = 4
    HELD: Final = 5
    SUSPENDED: Final = 7


STATUS_NAMES: Final = {
    Status.IDLE: "idle",
    Status.RUNNING: "running",
    Status.REMOVED: "removed",
    Status.COMPLETED: "completed",
    Status.HELD: "held",
    Status.SUSPENDED: "suspended",
}


class Universe:
    STANDARD: Final = 1
    VANILLA: Final = 5
    SCHEDULER: Final = 7
    MPI: Final = 8
    GRID: Final = 9
    JAVA: Final = 10
    PARALLEL: Final = 11
    LOCAL: Final = 12
    VM: Final = 13


GANG_UNIVERSES: Final = (Universe.MPI, Universe.PARALLEL)
SUBMIT_SIDE_UNIVERSES: Final = (Universe.SCHEDULER, Universe.LOCAL)

# What `$(Node)` is until a gang's nodes are numbered.
NODE_PLACEHOLDER: Final = "#pArAlLeLnOdE#"
# The input or output of a job that has none.
CLIENT_GONE_REASON: Final = "the minipool run or executor that waited for it was gone"
NULL_FILE: Final = "/dev/null"


class Hold:
    USER_REQUEST: Final = 1
    JOB_POLICY: Final = 3
    CANNOT_START: Final = 6
    CANNOT_OPEN_OUTPUT: Final = 7
    CANNOT_OPEN_INPUT: Final = 8
    OUTPUT_TRANSFER: Final = 12
    INPUT_TRANSFER: Final = 13
    BAD_INITIAL_DIRECTORY: Final = 14
    SUBMITTED_ON_HOLD: Final = 15
    STARTD_POLICY: Final = 21
    SYSTEM_POLICY: Final = 26
    OUT_OF_RESOURCES: Final = 34
    CHECKPOINT_FAILED: Final = 36
    JOB_DURATION: Final = 46
    EXECUTE_DURATION: Final = 47
    CLIENT_GONE: Final = 1000  # minipool's own. Nobody would release the job, so it is removed
    DEPENDENCY: Final = 1001  # minipool's own: a job in its `after` did not succeed


class Transferred:
    """Subcodes of `Hold.OUTPUT_TRANSFER` that hold no job, because the transfer lost nothing."""

    CONFLICT: Final = -3  # an output has another name than it should, so the job has failed
    NOTE: Final = -4  # all outputs are in place, and there is something to tell


class Evicted:
    """Why an attempt ended early: the stable codes that `why` reports."""

    POLICY_PREEMPT: Final = "policy_preempt"
    RANK_PREEMPTION: Final = "rank_preemption"
    PRIORITY_PREEMPTION: Final = "priority_preemption"
    VACATED: Final = "vacated"
    DRAINED: Final = "drained"
    LEASE_EXPIRED: Final = "lease_expired"
    SHUTDOWN: Final = "shutdown"
    NODE_FAILED: Final = "node_failed"
    OUT_OF_MEMORY: Final = "out_of_memory"
    HELD: Final = "held"
    REMOVED: Final = "removed"


VACATE_CODES: Final = {
    Evicted.HELD: 1,
    Evicted.OUT_OF_MEMORY: 34,
    Evicted.VACATED: 1004,
    Evicted.LEASE_EXPIRED: 1008,
    Evicted.NODE_FAILED: 1008,
    Evicted.POLICY_PREEMPT: 1011,
    Evicted.SHUTDOWN: 1013,
    Evicted.DRAINED: 1014,
    Evicted.RANK_PREEMPTION: 1018,
    Evicted.PRIORITY_PREEMPTION: 1019,
    Evicted.REMOVED: 1023,
}

# The names of hold and vacate codes in NumHoldsByReason and NumVacatesByReason.
HOLD_LABELS: Final = {
    Hold.USER_REQUEST: "UserRequest",
    Hold.JOB_POLICY: "JobPolicy",
    Hold.CANNOT_START: "FailedToCreateProcess",
    Hold.CANNOT_OPEN_OUTPUT: "UnableToOpenOutput",
    Hold.CANNOT_OPEN_INPUT: "UnableToOpenInput",
    Hold.OUTPUT_TRANSFER: "TransferOutputError",
    Hold.INPUT_TRANSFER: "TransferInputError",
    Hold.BAD_INITIAL_DIRECTORY: "IwdError",
    Hold.STARTD_POLICY: "StartdHeldJob",
    Hold.SYSTEM_POLICY: "SystemPolicy",
    Hold.OUT_OF_RESOURCES: "JobOutOfResources",
    35: "InvalidDockerImage",
    Hold.CHECKPOINT_FAILED: "FailedToCheckpoint",
    45: "SingularityTestFailed",
    Hold.JOB_DURATION: "JobDurationExceeded",
    Hold.EXECUTE_DURATION: "JobExecuteExceeded",
    Hold.DEPENDENCY: "DependencyFailed",
}
VACATE_LABELS: Final = {
    34: "JobOutOfResources",
    1004: "UserVacateJob",
    1008: "ReconnectFailed",
    1011: "StartdPreemptExpression",
    1013: "StartdShutdown",
    1014: "StartdDraining",
    1018: "StartdPreemptingClaimRank",
    1019: "StartdPreemptingClaimUserPrio",
}
