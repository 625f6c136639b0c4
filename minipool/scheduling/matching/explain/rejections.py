"""Puts the reasons together: for each kind of node, for a gang as a whole, and in a few words."""

from collections.abc import Iterator

from minipool.languages.classad import ClassAd
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.explain import job_side, slot_side
from minipool.scheduling.matching.explain.changes import largest_request
from minipool.scheduling.matching.explain.constraints import (
    Constraint,
    conflict,
    constraints,
    passing_all,
)
from minipool.scheduling.matching.explain.probes import awaited_probe
from minipool.scheduling.matching.explain.reason import Change, Reason, listing, naming
from minipool.scheduling.matching.gang import gang_placements
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.origins import cited
from minipool.scheduling.matching.placement import fits_empty_pool, suitable, suitable_for_any
from minipool.scheduling.matching.slots import lowest
from minipool.scheduling.matching.spec import MatchSpec
from minipool.scheduling.matching.table import SlotTable
from minipool.wording import plural

MAX_CONSTRAINTS_EXPLAINED = 10
MAX_PARTS_EXPLAINED = 5


def rejections(spec: MatchSpec, among: int) -> list[Reason]:
    """Why each of these slots that cannot serve cannot, the most useful reason first."""
    table = spec.table
    if not among:
        fix = "Start a node with `minipool up` or `minipool join`."
        return [Reason("no_machines", "The pool has no slots.", fix=fix)]
    usable = among & table.usable
    unusable = suitable_for_any(spec, among & ~usable) if usable else among
    reasons = list(out_of_service(table, unusable))
    if usable:
        scarcest = sorted(spec.kinds, key=lambda job: suitable(job, usable).bit_count())
        for job in scarcest[:MAX_PARTS_EXPLAINED]:
            reasons += _for_part(spec, job, usable)
    return reasons


def permanent_rejections(spec: MatchSpec) -> list[Reason]:
    """Why the request would wait even in an empty pool. None, exactly if it would not."""
    table = spec.table
    if fits_empty_pool(spec, table.usable):
        return []
    if awaited := awaited_probe(spec):
        return [awaited]
    reasons = rejections(spec, table.present)
    if spec.nodes > 1 and table.usable:
        position = 0 if suitable_for_any(spec, table.usable) else len(reasons)
        reasons.insert(position, _too_large(spec, reasons))
    return reasons


def out_of_service(table: SlotTable, mask: int) -> Iterator[Reason]:
    if draining := mask & table.draining:
        first = table.by_index[lowest(draining)]
        why = first.ad.string("DrainReason").rstrip(".")
        message = f"No new job starts on {naming(table, draining)} during a drain"
        fix = f"Run `minipool undrain {first.machine}`."
        message += f": {why}." if why else "."
        yield Reason("draining", message, table.machines(draining), fix)
    if cut_off := mask & ~table.reachable:
        message = f"The schedd has no link to {naming(table, cut_off)}."
        fix = "See that startd's log, and `minipool status --daemons`."
        yield Reason("disconnected", message, table.machines(cut_off), fix)


def in_brief(spec: MatchSpec) -> str:
    """Why a request could never be placed, in a few words. It reads masks only, so it is quick."""
    table = spec.table
    if not table.usable:
        return "every machine is draining" if table.reachable else "the pool has no machines"
    if fits_empty_pool(spec, table.reachable):
        return "the machines that suit it are draining"
    if awaited_probe(spec):
        return "waiting for a machine to find out what it has"
    for job in spec.kinds:
        if not suitable(job, table.usable):
            return _conflict_in_brief(job)
    return f"needs {spec.nodes} slots at once, more than the pool can give it"


def _conflict_in_brief(job: CompiledJob) -> str:
    table, every = job.table, constraints(job)
    conflicting = conflict(every, table.usable)
    if {each.code for each in conflicting} - {codes.MACHINE_START, codes.SCHEDULER_NAME}:
        return f"no machine satisfies {listing([each.label for each in conflicting])}"
    if table.usable & ~_naming_this_scheduler(every, table.usable):
        return "DedicatedScheduler names another scheduler"
    failing = slot_side.failing_clauses(table.by_index[lowest(table.usable)], job.ad)
    if any(map(slot_side.is_platform_check, failing)):
        return "no machine's platform suits its checkpoint"
    return "every machine's START refuses it"


def _naming_this_scheduler(every: list[Constraint], mask: int) -> int:
    return passing_all((each for each in every if each.code == codes.SCHEDULER_NAME), mask)


def _for_part(spec: MatchSpec, job: CompiledJob, usable: int) -> list[Reason]:
    every, count = constraints(job), spec.kinds[job]
    nearest = {
        constraint: passing_all(every, failing, but=constraint)
        for constraint in every
        if (failing := usable & ~constraint.passing)
    }

    def usefulness(constraint: Constraint) -> tuple[int, ...]:
        is_misnamed = constraint.code == codes.SCHEDULER_NAME
        return not is_misnamed, not nearest[constraint], (usable & constraint.passing).bit_count()

    reasons = []
    for constraint in sorted(nearest, key=usefulness)[:MAX_CONSTRAINTS_EXPLAINED]:
        reasons += _for_constraint(job, count, constraint, every, nearest[constraint], usable)
    if not passing_all(every, usable) and all(usable & constraint.passing for constraint in every):
        reasons.insert(0, _conflict(job, count, conflict(every, usable), usable, reasons))
    part = spec.kind_of.index(job)
    prefix = f"Part {part} of the gang: " if len(spec.kinds) > 1 else ""
    return [
        reason._replace(
            message=prefix + reason.message,
            change=reason.change and reason.change._replace(part=part),
        )
        for reason in reasons
    ]


def _for_constraint(
    job: CompiledJob,
    count: int,
    constraint: Constraint,
    every: list[Constraint],
    nearest: int,
    usable: int,
) -> list[Reason]:
    failing = usable & ~constraint.passing
    if constraint.condition is None:
        return [job_side.too_small(job, count, constraint, failing, nearest or failing, usable)]
    code, clause, column = constraint.condition
    if column.runaways:
        message = f"Evaluating {constraint.label} for this job takes too much work, so it is ERROR."
        fix = "Simplify it, or the job's attributes that it reads."
        return [Reason(code, message, job.table.machines(failing), fix)]
    if code == codes.MACHINE_START:
        named = _naming_this_scheduler(every, usable)
        return slot_side.refusals(job, column, failing, nearest, usable & ~named, usable)
    if code == codes.SCHEDULER_NAME:
        return list(slot_side.other_scheduler(job, failing))
    if code == codes.NO_CRIU:
        return [job_side.no_criu(job, failing)]
    if code == codes.NO_CONTAINERS:
        return [job_side.no_containers(job, failing)]
    if code == codes.SCHEDULING_GROUP:
        return [job_side.no_group(job, failing, usable)]
    if code == codes.GPU_PROPERTIES:
        return [job_side.wrong_gpus(job, failing, usable)]
    return [job_side.unmet_clause(job, clause, failing, nearest or failing, usable)]


def _conflict(
    job: CompiledJob, count: int, conflicting: list[Constraint], usable: int, singly: list[Reason]
) -> Reason:
    table = job.table
    met = [f"{each.label} (met by {naming(table, usable & each.passing)})" for each in conflicting]
    only_sizes = all(constraint.code == codes.RESOURCES for constraint in conflicting)
    best = next((r for r in singly if r.change and r.change.matches), None)
    if best is None:  # no one change is enough, so offer one that at least ends this conflict
        own = next(each for each in conflicting if each.code != codes.MACHINE_START)
        nearest = passing_all(conflicting, usable, but=own)
        best = _for_constraint(job, count, own, conflicting, nearest, usable)[0]
    return Reason(
        codes.RESOURCES if only_sizes else codes.JOB_REQUIREMENTS,
        f"These conflict only together: each is met somewhere, but no slot meets {listing(met)}.",
        table.machines(usable),
        best.fix,
        best.change if best.change and best.change.side == "job" else None,
    )


def _too_large(spec: MatchSpec, others: list[Reason]) -> Reason:
    table, job = spec.table, spec.first
    placements = gang_placements(spec, table.whole, table.usable)
    best = max(placements, key=lambda placement: placement.placed, default=None)
    placed, serving = (best.placed, best.mask) if best else (0, 0)
    within = " within one ParallelSchedulingGroup" if spec.groups else ""
    offer = f"only {placed} can serve, on {naming(table, serving)}" if placed else "none can serve"
    where = cited(job.ad, "MinHosts")
    message = f"The gang needs {spec.nodes} slots at once{within}{where}, and {offer}."
    idle = set(table.machines(table.present)) - set(table.machines(serving))
    if rest := next((reason for reason in others if idle.intersection(reason.machines)), None):
        message += f" Of the rest: {rest.message}" if placed else ""
    ways, change = [], None
    if placed and len(spec.parts) == 1:
        ways.append(f"machine_count = {placed} would fit.")
        change = Change("job", "MinHosts", placed, len(table.machines(serving)))
        ways += _smaller_nodes(spec)
    if placed:  # with none, a smaller gang would meet the same obstacles
        ways.append("Or add machines." if ways else "Ask for fewer nodes, or add machines.")
    return Reason("gang_too_large", message, table.machines(serving), " ".join(ways), change)


def _smaller_nodes(spec: MatchSpec) -> Iterator[str]:
    job, usable = spec.first, spec.table.usable
    for name in job.least:
        if amount := largest_request(job, name, spec.nodes, usable):
            parts = [(ClassAd({"request" + name: amount}, job.ad), spec.nodes)]
            if fits_empty_pool(MatchSpec(parts, True, spec.columns, spec.site), usable):
                yield f"So would {plural(spec.nodes, 'node')} with request_{name} = {amount}."
