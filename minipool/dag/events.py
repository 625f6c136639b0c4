"""What has happened in a run. The same events in the same order always give the same state."""

from typing import Final

from msgspec import Struct


class Code:
    """DAGMan's values of $RETURN for a job with no exit code. A signal is its negated number."""

    NOT_SUBMITTED: Final = -1001
    REMOVED: Final = -1002
    NOT_RUN: Final = -1004


class _Event(Struct, tag=True, array_like=True):
    pass


class Submitted(_Event):
    node: int
    cluster: int
    count: int


class Ended(_Event):
    """The node's present step is over: its PRE script, its jobs or its POST script."""

    node: int
    code: int
    why: str = ""  # of a failure, for people


class Removed(_Event):
    """The DAG's job has been removed."""


class Closed(_Event):
    """The run is over, and its rescue file is written if it needs one."""


DagEvent = Submitted | Ended | Removed | Closed
