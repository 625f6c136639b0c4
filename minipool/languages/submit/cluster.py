"""What one submit produces: an ad that all its jobs share, and columns for what differs.

A value is a JSON literal, or `{"expr": text}` for anything else. Values may be shared between
jobs and clusters, so replace them rather than change them.
"""

from typing import Any, TypeAlias

from minipool.protocol.codes import Universe

Plain: TypeAlias = Any
PlainAd: TypeAlias = dict[str, Plain]

# Attributes that are read as strings and never evaluated, by their lower-case names.
TEXT_ATTRIBUTES = {
    name.lower(): name
    for name in """Cmd Iwd In Out Err UserLog Args Arguments Environment InheritedEnvironment
    ShouldTransferFiles WhenToTransferOutput TransferInput TransferOutput TransferOutputRemaps
    TransferCheckpoint""".split()  # noqa: SIM905
}
# With should_transfer_files = IF_NEEDED, a job that names any of these expects a sandbox, even
# on a shared file system.
ASKS_FOR_SANDBOX = ("TransferInput", "TransferOutput", "TransferOutputRemaps")
# A job that sets any of these has files that are its checkpoint.
ASKS_FOR_CHECKPOINTS = ("TransferCheckpoint", "SuccessCheckpointExitCode")
# The schedd sets it while a job's checkpoint is of no use without the job's real folder.
IN_PLACE = "CheckpointInPlace"


def checkpoints_files(universe: int, when_to_transfer: object, *asked: object) -> bool:
    """Whether a job's checkpoints go with its files. `asked` are its ASKS_FOR_CHECKPOINTS."""
    return (
        any(value not in (None, "") for value in asked)
        or str(when_to_transfer).upper() == "ON_EXIT_OR_EVICT"
        or universe == Universe.STANDARD
    )


class Cluster:
    """`count` jobs. A name is in `ad` or in `columns`, never both, and has one spelling."""

    __slots__ = ("ad", "columns", "count", "warnings")

    def __init__(
        self,
        count: int,
        ad: PlainAd,
        columns: dict[str, list[Plain]] | None = None,
        warnings: list[str] | None = None,
    ) -> None:
        self.count = count
        self.ad = ad
        self.columns = columns or {}  # each `count` long, None where a job lacks the attribute
        self.warnings = warnings or []

    def job(self, proc: int) -> PlainAd:
        """The whole ad of one job."""
        if not 0 <= proc < self.count:
            raise IndexError(f"no job {proc} in a cluster of {self.count}")
        ad = {**self.ad, "ProcId": proc}
        for name, column in self.columns.items():
            if column[proc] is not None:
                ad[name] = column[proc]
        return ad
