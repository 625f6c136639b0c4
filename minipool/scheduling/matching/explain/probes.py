"""Tells a node that is still finding out what it has from one that has found that it lacks it.

A slot's `Probing` lists the probes that have yet to answer.
"""

import re

from minipool.languages.classad import is_true, parse
from minipool.protocol.job_ad import urls
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.dependencies import read, sides
from minipool.scheduling.matching.explain.constraints import Constraint, constraints
from minipool.scheduling.matching.explain.reason import Reason, naming
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.spec import MatchSpec

# Each probe, with a pattern for the attributes that it sets.
PROBES = {
    urls.PROBE: "pluginmethods",
    "CRIU": "criu",
    "Apptainer": "container|docker|singularity|hassif|sandboximage",
    "GPUs": "gpus|cuda",
}


def awaited_probe(spec: MatchSpec) -> Reason | None:
    """That a request which fits nowhere may yet: some slots fail it only for want of a probe."""
    table = spec.table
    if "probing" not in table.defined:
        return None
    probing = {probe: _probing(spec.first, probe) for probe in PROBES}
    for job in spec.kinds if any(probing.values()) else ():
        hopeful, awaited = table.usable, dict.fromkeys(PROBES, 0)
        for constraint in constraints(job):
            passing, names = constraint.passing, _names_read(job, constraint)
            for probe in (probe for probe in PROBES if re.search(PROBES[probe], names)):
                awaited[probe] |= probing[probe] & ~constraint.passing
                passing |= probing[probe]
            hopeful &= passing
        for probe, mask in awaited.items():
            if mask := mask & hopeful:
                message = f"The pool is still looking for {probe} on {naming(table, mask)}."
                return Reason(codes.PROBING, message, table.machines(mask))
    return None


def _probing(job: CompiledJob, probe: str) -> int:
    column = job.columns.get(parse(f'member("{probe}", TARGET.Probing)'), job.ad, is_true)
    return column.where(True, job.table.whole, job.table.usable)


def _names_read(job: CompiledJob, constraint: Constraint) -> str:
    """The attributes of a slot that a constraint reads."""
    if constraint.condition is None:
        return constraint.resource
    own, other = sides(constraint.condition.clause.expr, job.ad)
    return " ".join(other | read(job.ad, own).other)
