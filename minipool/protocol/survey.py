"""Between the schedd and the negotiator, about a submitter with more requests than are shown."""

from typing import Literal

from minipool.protocol.message import Message

ROOM_RESOURCES = ("cpus", "memory", "disk", "gpus")
# "unfit": it would not start in an empty pool. "needed": it suits slots that none before it does.
Verdict = Literal["unfit", "needed", "redundant"]


class Survey(Message):
    """Asks about these requests, once a cycle has had the chance to match them."""

    front: list[int]
    probes: list[int]


class Surveyed(Message):
    verdicts: dict[int, Verdict]  # by request
    covered: bool  # every usable slot suits one of them
    room: list[int]  # the most of each of `ROOM_RESOURCES` that is free beside an idle CPU
    as_of: int  # changes when the slots do
