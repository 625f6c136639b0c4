"""Which slots have changed, so that what was worked out from them is updated rather than redone."""

from functools import reduce
from operator import or_

EVERY_SLOT = -1
_REMEMBERED = 512


class ChangeLog:
    __slots__ = ("_recent", "position")

    def __init__(self) -> None:
        self.position = 0
        self._recent: list[int] = []

    def note(self, mask: int) -> None:
        self.position += 1
        self._recent.append(mask)
        if len(self._recent) > 2 * _REMEMBERED:
            del self._recent[:_REMEMBERED]

    def since(self, position: int) -> int:
        """The mask of all slots noted after `position`, or more."""
        missed = self.position - position
        if missed > len(self._recent):
            return EVERY_SLOT
        return reduce(or_, self._recent[-missed:]) if missed else 0
