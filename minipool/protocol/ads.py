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
    """Asks for every ad, then `Synced`, then each change as it happens."""


ToCollector = Advertise | Invalidate | Subscribe
FromCollector = Advertise | Invalidate | Synced
