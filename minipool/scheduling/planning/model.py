"""What a scheduling pass is given, and what it answers. Times are in seconds."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(slots=True, eq=False)
class Entry:
    """A waiting gang, or `count` identical serial jobs.

    Only `count` may change in place; for anything else, put the entry again.
    """

    id: Hashable  # the same from pass to pass: the reservation follows it
    submitter: str
    submitted: float
    width: int  # the CPUs of one job, or of the whole gang
    predicted: float | None = None  # from `Predictor.predict`
    stated: float | None = None  # the user's estimate or limit
    priority: int = 0  # the highest goes first, within one submitter
    gang: bool = False
    count: int = 1


@dataclass(slots=True)
class Reservation:
    """The entry that resources are being kept for, and when it is expected to start."""

    entry: Entry
    start: float


class FairShare(Protocol):
    """The order of submitters, as sort keys: the lowest goes first."""

    def share(self, submitter: str) -> Any:
        """The order among one-CPU jobs."""

    def turn(self, submitter: str, width: int) -> Any:
        """The order where either of two jobs is wider."""

    def passes(self, rival: Entry, holder: Entry) -> bool:
        """Whether `rival` goes ahead of a reservation. Its starts must in time make this false."""


class Machine(Protocol):
    """All that a pass sees of the pool. A pass begins with nothing reserved."""

    def free(self) -> int:
        """Idle CPUs. It only rules entries out, so too high is safe and too low is not."""

    def spare(self) -> int:
        """Idle CPUs that the reservation can do without. Too high is safe here too."""

    def start(self, entry: Entry, spare_only: bool) -> bool:
        """Start one job of `entry`, or its whole gang, if it fits now.

        With `spare_only`, the job may outlast the reservation, so it must leave the reserved
        entry room to start on time. Without it, the job may take anything that is idle.
        """

    def start_ahead(self, entry: Entry, as_trial: bool) -> bool:
        """Start one job of `entry` although it may delay the reservation, if it has that right.

        The right is its submitter's better priority or, `as_trial`, that nothing is known of its
        run time, nor of the reservation's start. Both must lapse, or the reservation would starve.
        """

    def is_closed(self, submitter: str) -> bool:
        """Whether none of a submitter's entries can start, whatever is idle. False is safe."""

    def reserve(self, entry: Entry, cutoff: float) -> float | None:
        """Keep room for one job of `entry`, and return the earliest time at which it fits.

        Running jobs end at `policy.expected_end(started, predicted, stated, now, cutoff)`.
        None means that it would not fit even in an empty pool; it then blocks nobody.
        Once a call has returned a time, the pass makes no other.
        """
