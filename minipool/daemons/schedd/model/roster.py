"""What the head remembers of each node that has joined, also while it is away."""

import math

from msgspec import Struct

from minipool.protocol.replies import NodeRow


class KnownNode(Struct):
    address: str = ""
    release: str = ""
    last_contact: float = 0.0  # by the wall clock; kept up to date only while it has no link
    is_lost: bool = False  # an administrator has said so
    gone_at: float = -math.inf  # from when, if it has no link, it is not just reconnecting
    refused_at: float = -math.inf  # when it last tried to link in another protocol


class Roster:
    def __init__(self) -> None:
        self.nodes: dict[str, KnownNode] = {}
        self.saved: list[NodeRow] = []
        self.is_save_planned = False
        self.awaited: set[str] = set()  # after a restore: those that may run jobs unbeknown to it
