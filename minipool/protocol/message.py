"""The bases of every typed message, and the few messages that every link shares."""

from typing import Any, Generic, TypeVar, dataclass_transform, final

import msgspec

# An ad as it travels and is stored: a literal is itself, anything else is {"expr": text}.
Ad = dict[str, Any]

Reply = TypeVar("Reply")


class Record(msgspec.Struct, array_like=True):
    """A part of a message. Fields travel by position, so new ones go last, with a default."""


class Message(msgspec.Struct, array_like=True, tag=True):
    """Sent on a link between daemons: in order and at most once, until the link is reset."""


@dataclass_transform(kw_only_default=True)
class Request(msgspec.Struct, Generic[Reply], tag=True, forbid_unknown_fields=True):
    """What a client asks, and is answered with a `Reply`. It must be safe to repeat."""


class Synced(Message):
    """Everything that the sender knew when the link came up has now been sent."""


@final
class Answer(Message):
    """The reply to a `Question`, or the reason that it is refused."""

    question: int
    value: Any = None
    error: str | None = None


class Question(Message, Generic[Reply]):
    """What the schedd asks another daemon for a client. It is answered with a `Reply`."""

    question: int  # its number

    def answer(self, value: Reply) -> Answer:
        return Answer(self.question, value)
