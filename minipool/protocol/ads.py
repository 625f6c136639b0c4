"""To and from the collector.

An ad is known by its MyType and Name, and lives as long as its daemon's link. A daemon sends all
of its ads whenever that link comes up, and afterwards only changes. Slots have MyType "Machine".
"""

from minipool.protocol.message import Ad, Message, Synced


class Advertise(Message):
    ad: Ad


class Invalidate(Message):
    my_type: str
    name: str


class Subscribe(Message):
    """The negotiator, which is told of each change, asks for every ad and then `Synced`."""


ToCollector = Advertise | Invalidate | Subscribe
FromCollector = Advertise | Invalidate | Synced
