"""To and from the collector.

An ad is known by its MyType and Name, and lives as long as its daemon's link. A daemon sends all
of its ads whenever that link comes up, and afterwards only changes. Slots have MyType "Machine".
The collector does the same for the negotiator, with `Synced` between the ads and the changes.
"""

from minipool.protocol.message import Ad, Message, Synced


class Advertise(Message):
    ad: Ad


class Invalidate(Message):
    my_type: str
    name: str


ToCollector = Advertise | Invalidate
FromCollector = Advertise | Invalidate | Synced
