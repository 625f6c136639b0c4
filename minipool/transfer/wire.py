"""What the file server is asked, by movers and by clients on other hosts, and what it answers.

Files travel as a run of batches about one subject. A request with index 0 opens the transfer and
replaces any earlier one of that subject, so a small one takes a single round trip, and one that
is interrupted is simply begun again. Names are bytes, since a file's name need not be UTF-8.
"""

import errno
import logging
import os
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec

from minipool.checkpoint.manifest import FileOrigin
from minipool.errors import MinipoolError
from minipool.protocol.codes import Transferred
from minipool.protocol.ids import RunId
from minipool.protocol.message import Message, Record

BATCH_BYTES = 256 * 1024
MAX_HOLE_BYTES = 64 * 1024 * 1024  # for a piece and a batch, since its zeros are checksummed

# Three failures have a meaning of their own, whatever the file system may say.
INTERRUPTED = -1  # begin the transfer again
CORRUPT = -2  # the stored checkpoint is not what was stored
NOT_LIVE = errno.ESTALE

FILES, SIDE = "files", "side"  # the two folders of a part of a checkpoint

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]


class TransferError(MinipoolError):
    def __init__(self, number: int, message: str) -> None:
        """`number` is an errno, one of the three above, or one of `Transferred`."""
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.number = number

    @classmethod
    def of(cls, error: OSError, doing: str) -> "TransferError":
        return cls(error.errno or errno.EIO, f"cannot {doing}: {error.strerror or error}")

    @classmethod
    def caught(cls, error: Exception, daemon: str, place: object) -> "TransferError":
        """Turns whatever a transfer has raised into one. `place` is blamed if no file is named."""
        if isinstance(error, TransferError):
            return error
        if isinstance(error, MinipoolError):
            return cls(errno.EACCES, str(error))
        if isinstance(error, OSError):
            return cls.of(error, f"use {error.filename or place}")
        logging.getLogger(__name__).error("A transfer failed", exc_info=error)
        return cls(errno.EIO, f"{daemon} failed: {error!r}")


def summary(problems: list[TransferError]) -> TransferError:
    """Several problems as one, with the gravest first."""
    slight = {Transferred.CONFLICT: 1, Transferred.NOTE: 2}
    problems = sorted(problems, key=lambda problem: slight.get(problem.number, 0))
    return TransferError(problems[0].number, listing(problems, "; ", 3))


def listing(items: Sequence[object], gap: str = ", ", most: int = 10) -> str:
    more = f"{gap}and {len(items) - most} more" if len(items) > most else ""
    return gap.join(map(str, items[:most])) + more


class Version(NamedTuple):
    """A file or link, as a job was sent it."""

    digest: int
    mode: int  # st_mode, with no set-id bits


class Piece(Record):
    """A folder, a link, or some of a file. A file that never gets its `last` piece is dropped."""

    name: bytes
    mode: Count  # st_mode
    modified: int  # nanoseconds
    offset: Count = 0
    data: memoryview = memoryview(b"")
    digest: int = 0  # XXH3 of the file up to the end of this piece
    last: bool = True
    hole: Annotated[int, msgspec.Meta(ge=0, le=MAX_HOLE_BYTES)] = 0  # zeros before `data`
    sent: Version | None = None  # of an output: the input that came from where it is going
    origin: int = FileOrigin.WRITTEN

    @property
    def text_name(self) -> str:
        return os.fsdecode(self.name)


class Batch(Record):
    pieces: list[Piece]
    last: bool


class Subject(msgspec.Struct, array_like=True, tag=True, frozen=True):
    pass


class Inputs(Subject, frozen=True):
    run: RunId


class Outputs(Subject, frozen=True):
    run: RunId


class NewPart(Subject, frozen=True):
    """A run's part of a checkpoint. Its names begin with files/ or side/."""

    run: RunId
    sequence: Count
    platform: str


class StoredPart(Subject, frozen=True):
    """What the run restores. With `sequence`, other nodes' files in that new checkpoint."""

    run: RunId
    sequence: Count = 0


class Area(Subject, frozen=True):
    """Where the files of one remote submit are kept. It is always the caller's own."""

    cluster: Count
    token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{1,32}\Z")]


class AreaJob(Subject, frozen=True):
    area: Area
    proc: Count


Readable = Inputs | StoredPart | AreaJob
Writable = Outputs | NewPart | Area


class Pull(Message):
    """Asks for the next `batch` of a download."""

    subject: Readable
    transfer: int
    index: Count


class Push(Message):
    """A batch of an upload. The reply to the last says that all are durable and in place."""

    subject: Writable
    transfer: int
    index: Count
    batch: Batch


class Drop(Message):
    subject: Readable | Writable
    transfer: int


class Receipt(Record):
    """Where in the user's file the bytes of a stream went, from `offset` on."""

    offset: Count
    position: Count = 0
    length: Annotated[int, msgspec.Meta(ge=0, le=BATCH_BYTES)] = 0
    digest: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.length


class Append(Message):
    """Bytes of a sandbox's stdout or stderr. -> count: how many of them have come back in all.

    If any were written, the reply has a `receipt`, which later requests carry.
    """

    run: RunId
    name: str
    offset: Count
    data: memoryview
    receipt: Receipt | None = None


class Rewind(Message):
    """Cut Out and Err back to the checkpoint that the run restores. -> lengths, by name."""

    run: RunId


class Compare(Message):
    """Asks under which names a gang's complete checkpoint has differing files. -> data."""

    run: RunId
    sequence: Count


class ListOwn(Message):
    """Asks which names only this run's part of a new checkpoint has. -> data, in JSON."""

    run: RunId
    sequence: Count


class ReadEarlier(Message):
    """Reads the stdout or stderr that has already been sent back. -> data."""

    run: RunId
    name: str
    offset: Count
    limit: Count


class Locate(Message):
    """Asks for the path that an area has on the head. -> data."""

    area: Area


class Release(Message):
    """A job's outputs have been fetched, and may go."""

    job: AreaJob


class Ping(Message):
    pass


class Reply(Record):
    id: int = 0
    failure: tuple[int, str] | None = None  # the arguments of a TransferError
    batch: Batch | None = None
    count: int = 0
    data: bytes = b""
    lengths: dict[str, int] = {}
    receipt: Receipt | None = None

    def checked(self) -> "Reply":
        if self.failure is not None:
            raise TransferError(*self.failure)
        return self


FileRequest = (
    Pull | Push | Drop | Append | Rewind | Compare | ListOwn | ReadEarlier | Locate | Release | Ping
)
