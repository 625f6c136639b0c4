"""Between a startd and its mover, the child that moves its runs' files.

Every order carries all that it needs, so after a crash of either side the startd just gives a new
mover the orders that had no result, and `Stream` and `Bridge` again. A run's orders are done in
turn, except `Ask` and `Cancel`. An order waits for an absent file server until it is cancelled.
Cancel a run that has an order without a result, or a `Stream` without a `StageOut`; others cost
nothing.
"""

from typing import Literal

from minipool.protocol.execution import Fault, PeekOutput
from minipool.protocol.ids import RunId
from minipool.protocol.message import Ad, Answer, Message, Record

RECEIPTS = "-receipts"  # after `Site.notes`, it names a second such file


def bridge_socket(node_directory: str) -> str:
    """Where the mover listens for its starter, after `Bridge`."""
    return f"{node_directory}/bridge.sock"


class UrlSettings(Record):
    """How a run's URLs are transferred."""

    environment: dict[str, str]  # the job's
    umask: int | None
    plugins: list[str]  # the node's
    timeout: float
    retries: int
    lifetime: float


class Site(Record):
    """Where a run lives on its node. The startd makes and removes the directories."""

    run: RunId
    ad: Ad  # the job's ad, of which only `job_ad.plan.ATTRIBUTES` are read
    user: str  # the login that the job runs as
    sandbox: bool  # as in `Activate`
    directory: str  # where the program works: its sandbox, or else Iwd
    notes: str  # a file that the mover may write, out of the job's reach; remove it with the run
    guest: bool = False  # as in `Activate`: only its stdout, stderr and `side` are its to move
    urls: UrlSettings | None = None  # if `plan.has_urls`


class StageIn(Message):
    """Fetch a sandbox's inputs, then restore a checkpoint over them.

    A restore also cuts a sandbox's unstreamed Out and Err back to where they were at that
    checkpoint. Without a checkpoint, skip it if `plan.inputs` is empty.
    """

    site: Site
    checkpoint: str | None = None
    side: str | None = None  # made to hold what `StoreCheckpoint.side` did, if anything
    refresh: int = 0  # instead, bring a live sandbox up to this checkpoint of its own attempt


class Stream(Message):
    """Send output back as it is written, until `StageOut`. For `plan.streamed` jobs. No result."""

    site: Site


class Bridge(Message):
    """From now on, pass the starter's stream channels on to the file server. No result."""


class StageOut(Message):
    """Bring back a sandbox's stdout and stderr, and with `files` its output files."""

    site: Site
    files: bool  # `plan.wants_outputs` after an exit; false after an eviction, hold or removal


class StoreCheckpoint(Message):
    """Store this run's part of a checkpoint, and bring its stdout and stderr back so far.

    `files` says what to take from `site.directory`. listed: TransferCheckpoint, or else in a
    sandbox the job's outputs so far; for `checkpoint_exit_code` and ON_EXIT_OR_EVICT.
    """

    site: Site
    sequence: int
    platform: str
    files: Literal["none", "listed"]
    side: str | None = None  # a directory to store whole; read with the job's rights


class Ask(Message):
    """Give the `Answer` to a question about a run."""

    site: Site
    question: PeekOutput


class Cancel(Message):
    """Drop the run's orders without their results."""

    run: RunId


class StagedIn(Message):
    run: RunId
    size: int = 0
    fault: Fault | None = None
    corrupt_checkpoint: str | None = None
    has_side: bool = False


class StagedOut(Message):
    """The result of `StageOut`. With a `fault`, whatever could come back has."""

    run: RunId
    size: int = 0
    fault: Fault | None = None
    absent: list[str] | None = None  # as in `RunEnded`


class PartStored(Message):
    run: RunId
    sequence: int
    size: int = 0
    error: str | None = None
    absent: list[str] = []  # these two as in `CheckpointStored`
    conflicts: str = ""


class Cancelled(Message):
    """The mover no longer touches the run's directories."""

    run: RunId


ToMover = StageIn | Stream | Bridge | StageOut | StoreCheckpoint | Ask | Cancel
FromMover = StagedIn | StagedOut | PartStored | Answer | Cancelled
