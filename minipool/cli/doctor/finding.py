"""One thing that the doctor has found, and the facts that it checks."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from minipool.languages.config import Config
from minipool.protocol.message import Ad
from minipool.scheduling.matching.table import SlotTable, in_order

Severity = Literal["error", "warning", "note"]
SEVERITIES = ("error", "warning", "note")


class Finding(NamedTuple):
    """One result. An error keeps jobs from running, a warning may be meant, a note is harmless."""

    code: str
    severity: Severity
    message: str
    machines: Sequence[str] = ()
    fix: str = ""
    setting: str = ""
    origin: str = ""  # "file:line"


class PoolFacts(NamedTuple):
    table: SlotTable
    daemons: list[Ad]
    own_machines: list[str]  # those that `up` started
    config: Config | None  # the head's; None where this user may not read it
    node_configs: dict[str, Config]  # of the nodes on this host
    job_attributes: set[str]  # in lower case: those of the jobs in the queue


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Findings that differ only in their machines become one. The gravest come first."""
    machines: dict[Finding, set[str]] = {}
    for finding in findings:
        machines.setdefault(finding._replace(machines=()), set()).update(finding.machines)
    whole = [finding._replace(machines=in_order(names)) for finding, names in machines.items()]
    return sorted(whole, key=lambda finding: SEVERITIES.index(finding.severity))
