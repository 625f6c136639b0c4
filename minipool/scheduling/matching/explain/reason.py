"""One entry of a `why` answer, and the phrases that entries share."""

from collections.abc import Sequence
from typing import NamedTuple

from minipool import wording
from minipool.languages.classad import Plain
from minipool.protocol import replies
from minipool.scheduling.matching.table import SlotTable

MAX_NAMED = 4
MAX_QUOTED_CHARACTERS = 400


class Change(NamedTuple):
    """A fix as data: give the job's attribute this value, or drop this clause from machines'."""

    side: str  # "job" or "machine"
    attribute: str
    value: Plain
    matches: int  # how many machines would then take the job
    part: int = 0  # which of a gang's parts


class Reason(NamedTuple):
    code: str
    message: str
    machines: Sequence[str] = ()
    fix: str = ""
    change: Change | None = None
    expected_start: float | None = None

    def as_entry(self) -> replies.Reason:
        entry = replies.Reason(code=self.code, message=self.message, machines=list(self.machines))
        if self.fix:
            entry["fix"] = self.fix
        if self.change:
            entry["change"] = self.change._asdict()
        if self.expected_start:
            entry["expected_start"] = self.expected_start
        return entry


def listing(names: Sequence[str], last: str = "and") -> str:
    """Joins names, as in "a, b and c", or "a, b, c, d and 96 more"."""
    shown = list(names[:MAX_NAMED])
    if len(names) > MAX_NAMED:
        shown.append(f"{len(names) - MAX_NAMED} more")
    return f" {last} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def naming(table: SlotTable, mask: int) -> str:
    """The machines of these slots, for a sentence."""
    return listing(table.machines(mask))


def clipped(text: str) -> str:
    return wording.clipped(text, MAX_QUOTED_CHARACTERS)
