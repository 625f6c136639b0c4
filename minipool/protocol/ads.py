"""To and from the collector.

An ad is known by its MyType and Name, and lives as long as its daemon's link. A daemon sends all
of its ads whenever that link comes up, and afterwards only changes. Slots have MyType "Machine".
"""

from typing import Annotated

from msgspec import Meta

from minipool.protocol.message import Ad, Message, Request, Synced


class Advertise(Message):
    ad: Ad


class Invalidate(Message):
    my_type: str
    name: str


class Subscribe(Message):
    """Asks for every ad, then `Synced`, then each change as it happens."""


class QueryAds(Request):
    """Answered with the list of ads of these types, cut down to `attributes` if given."""

    my_types: list[str]
    constraint: str | None = None
    attributes: list[str] | None = None


class Enrol(Request):
    """From a token's holder: admit this public key. -> {"name", "shared": whether root runs the
    pool}. A node gets `name`, or unless `exact` that name with a number if it is taken."""

    public: Annotated[str, Meta(pattern=r"\A[!-}]{40}\Z")]
    name: Annotated[str, Meta(max_length=256)] = ""
    exact: bool = False


ToCollector = Advertise | Invalidate | Subscribe
FromCollector = Advertise | Invalidate | Synced
