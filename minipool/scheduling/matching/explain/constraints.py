"""Each thing that an empty slot must pass to take a job, with the slots that pass it."""

from collections.abc import Iterable
from typing import NamedTuple

from minipool.scheduling.matching import codes
from minipool.scheduling.matching.explain.reason import clipped
from minipool.scheduling.matching.job import UNUSABLE, CompiledJob, Condition
from minipool.scheduling.matching.slots import DISK, MEMORY

_UNITS = {MEMORY: " MB", DISK: " KB"}
_LABELS = {
    codes.MACHINE_START: "the machine's own policy",
    codes.SCHEDULER_NAME: "the dedicated scheduler's name",
    codes.SCHEDULING_GROUP: "a ParallelSchedulingGroup",
    codes.NO_CRIU: "a working CRIU",
    codes.NO_CONTAINERS: "a working Apptainer",
    codes.GPU_PROPERTIES: "require_gpus",
}


class Constraint(NamedTuple):
    """One condition, or else the request for one resource."""

    code: str
    label: str
    passing: int
    condition: Condition | None = None
    resource: str = ""


def constraints(job: CompiledJob) -> list[Constraint]:
    found = []
    needs_criu = any(condition.code == codes.NO_CRIU for condition in job.conditions)
    for condition in job.conditions:
        code, clause, column = condition
        if not (needs_criu and code == codes.JOB_REQUIREMENTS and clause.text == "TARGET.HasCRIU"):
            label = _LABELS.get(code) or clipped(clause.text)
            found.append(Constraint(code, label, column.where(True, job.table.whole), condition))
    for name in job.least | job.varying:
        label = f"request_{name} = {requested(job, name)}"
        found.append(Constraint(codes.RESOURCES, label, _large_enough(job, name), resource=name))
    return found


def passing_all(some: Iterable[Constraint], mask: int, but: Constraint | None = None) -> int:
    for constraint in some:
        if constraint is not but:
            mask &= constraint.passing
    return mask


def conflict(among: list[Constraint], mask: int) -> list[Constraint]:
    """Constraints that no slot meets together, none of which can be left out. Some must exist."""
    needed = among
    for constraint in among:
        rest = [other for other in needed if other is not constraint]
        if not passing_all(rest, mask):
            needed = rest
    return needed


def amount_text(name: str, amount: int) -> str:
    return f"{amount}{_UNITS.get(name, '')}"


def requested(job: CompiledJob, name: str) -> str:
    if name in job.varying or job.least[name] == UNUSABLE:
        return clipped(str(job.ad.expr("request" + name)))
    return amount_text(name, job.least[name])


def _large_enough(job: CompiledJob, name: str) -> int:
    table = job.table
    if name not in job.varying:
        return table.whole.at_least(name, job.least[name])
    return sum(
        slot.bit
        for slot in table.by_index.values()
        if slot.whole.get(name, 0) >= job.request(slot, slot.whole).get(name, 0)
    )
