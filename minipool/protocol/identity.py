"""Who holds a key, and so what a connection may do."""

from typing import Literal, NamedTuple

from minipool.errors import MinipoolError
from minipool.protocol.ids import MASTER, STARTD, peer_kind, peer_machine

Role = Literal["daemon", "admin", "user", "node", "invite"]

_FROM_A_NODE = (
    " Run this on the head, or `minipool login` with a token from `minipool user add NAME --token`."
)


class Principal(NamedTuple):
    """A key's holder: a user by login, a node by Machine, or all of the head's daemons."""

    role: Role
    name: str

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def may_link_as(self, peer: str) -> bool:
        if self.role == "node":
            return peer_kind(peer) in (STARTD, MASTER) and peer_machine(peer) == self.name
        return self.role == "daemon"

    def require(self, *roles: Role, to: str) -> None:
        if self.role not in roles:
            fix = _FROM_A_NODE if self.role == "node" and "user" in roles else ""
            raise MinipoolError(f"The {self.role} key of {self.name} may not {to}.{fix}")
