"""Reasons for the constraints that the job itself sets."""

from minipool.languages.classad import ClassAd, Expr, nodes, unparse
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.dependencies import Clause
from minipool.scheduling.matching.explain.changes import looser_requirement, smaller_request, tried
from minipool.scheduling.matching.explain.constraints import Constraint, amount_text, requested
from minipool.scheduling.matching.explain.reason import Reason, clipped, listing, naming
from minipool.scheduling.matching.explain.values import misspelling, summary, time_left, values_in
from minipool.scheduling.matching.gpu_models import MODELS
from minipool.scheduling.matching.job import UNUSABLE, CompiledJob
from minipool.scheduling.matching.origins import cited
from minipool.scheduling.matching.slots import GPUS, Slot


def too_small(
    job: CompiledJob, count: int, constraint: Constraint, failing: int, nearest: int, among: int
) -> Reason:
    table, name = job.table, constraint.resource
    spelling = job.resources[name]
    asks = f"request_{name} = {requested(job, name)}{cited(job.ad, 'Request' + spelling)}"
    largest = max(slot.whole.get(name, 0) for slot in table.slots(failing))
    if job.least.get(name) == UNUSABLE:
        message = f"{asks} is {unparse(job.ad.evaluate('request' + name))}, not a usable amount."
    elif largest:
        message = (
            f"{asks} is more than any slot has on {naming(table, failing)}: "
            f"the largest has {amount_text(name, largest)}."
        )
    elif name == GPUS:
        return _no_gpus(job, asks, failing)
    else:
        message = (
            f"{asks} cannot be met on {naming(table, failing)}: no slot there offers {spelling}."
        )
    fix = smaller_request(job, name, count, nearest, among)
    return Reason(codes.RESOURCES, message, table.machines(failing), *fix)


def _no_gpus(job: CompiledJob, asks: str, failing: int) -> Reason:
    """A job that asks for a GPU needs one, so the advice is never to do without."""
    table = job.table
    problems = {slot.ad.string("GPUsProblem"): None for slot in table.slots(failing)}
    why = listing([clipped(problem) for problem in problems if problem])
    fix = "Join a machine that has one; or mend that, and run `minipool reconfig` there."
    return Reason(
        codes.RESOURCES,
        f"{asks} cannot be met on {naming(table, failing)}: no slot there offers GPUs"
        f"{f' ({why})' * bool(why)}.",
        table.machines(failing),
        "" if table.whole.roughly(GPUS, 1) else fix,
    )


def unmet_clause(
    job: CompiledJob, clause: Clause, failing: int, nearest: int, among: int
) -> Reason:
    table = job.table
    slots = list(table.slots(failing))
    pairs = [(job.ad, slot.seen_with(slot.whole)) for slot in slots]
    values = values_in(clause.expr, pairs)
    sentences = [
        f"The job's requirement {clipped(clause.text)}{cited(job.ad, 'Requirements')} fails on "
        f"{naming(table, failing)}{': ' * bool(values)}{values}.",
        *_undefined_names(job, clause.expr, slots[0]),
        time_left(clause.expr, pairs[0][1], job.ad, in_slot=False),
    ]
    fix = looser_requirement(job, clause, list(table.slots(nearest)), among)
    if ("my", "filesystemdomain") in clause.expr.references:
        effect = fix.text.rpartition(" would ")[2]
        fix = fix._replace(text=f"should_transfer_files = IF_NEEDED would {effect}")
    return Reason(
        codes.JOB_REQUIREMENTS, " ".join(filter(None, sentences)), table.machines(failing), *fix
    )


def _undefined_names(job: CompiledJob, expr: Expr, slot: Slot) -> list[str]:
    known = job.table.defined | {"currenttime"}
    names = {
        node.name: None
        for node in nodes.walk(expr.tree)
        if isinstance(node, nodes.Reference)
        and node.scope != "my"
        and node.key not in known
        and (node.scope or node.key not in job.ad)
    }
    found = [f"No machine defines {name}{misspelling(name, list(slot.ad))}." for name in names][:3]
    if MODELS in slot.ad and any(name.lower().startswith(("cuda", "gpus_")) for name in names):
        found.append("Where models of GPU differ, test each with require_gpus, as Capability >= 8.")
    return found


def no_criu(job: CompiledJob, failing: int) -> Reason:
    return Reason(
        codes.NO_CRIU,
        f"universe = standard needs CRIU to checkpoint, and {_fails(job, failing, 'CRIUProblem')}",
        job.table.machines(failing),
        "Install CRIU on a node and run `minipool reconfig`; or use universe = vanilla, and let "
        "the program save its own state with checkpoint_exit_code or minipool.checkpoint.",
    )


def no_containers(job: CompiledJob, failing: int) -> Reason:
    return Reason(
        codes.NO_CONTAINERS,
        f"A container needs Apptainer, and {_fails(job, failing, 'ContainerProblem')}",
        job.table.machines(failing),
        "Install Apptainer on a node, as with `conda install -c conda-forge apptainer`, and run "
        "`minipool reconfig`. If it is not on the node's PATH, set SINGULARITY to its path.",
    )


def _fails(job: CompiledJob, failing: int, attribute: str) -> str:
    """Where a program does not work, and what those machines say of it in `attribute`."""
    problems = {slot.ad.string(attribute): None for slot in job.table.slots(failing)}
    why = listing([clipped(problem).rstrip(".") for problem in problems if problem])
    return f"it does not work on {naming(job.table, failing)}{': ' * bool(why)}{why}."


def no_group(job: CompiledJob, failing: int, among: int) -> Reason:
    attribute = "WantParallelSchedulingGroups"
    fix = tried(job, attribute, False, f"Removing +{attribute}", among)
    return Reason(
        codes.SCHEDULING_GROUP,
        f"The job sets {attribute}, and no ParallelSchedulingGroup is advertised by "
        f"{naming(job.table, failing)}.",
        job.table.machines(failing),
        f"{fix.text} Or set ParallelSchedulingGroup there, and list it in STARTD_ATTRS.",
        fix.change,
    )


def wrong_gpus(job: CompiledJob, failing: int, among: int) -> Reason:
    table, wanted = job.table, job.ad.expr("RequireGPUs")
    offers = (slot.ad.evaluate("AvailableGPUs") for slot in table.slots(failing))
    devices = [
        device
        for offer in offers
        if isinstance(offer, list)
        for device in offer
        if isinstance(device, ClassAd)
    ]
    if devices and wanted:
        read = (node.name for node in nodes.walk(wanted.tree) if isinstance(node, nodes.Reference))
        names = [name for name in dict.fromkeys(read) if name not in job.ad]
        found = (f"{name} {summary([gpu.evaluate(name) for gpu in devices])}" for name in names)
        detail = f"too few GPUs there satisfy it ({', '.join(found)})"
    else:
        detail = "no properties of GPUs are advertised there, in AvailableGPUs"
    return Reason(
        codes.GPU_PROPERTIES,
        f"require_gpus = {clipped(str(wanted))}{cited(job.ad, 'RequireGPUs')} fails on "
        f"{naming(table, failing)}: {detail}.",
        table.machines(failing),
        *tried(job, "RequireGPUs", None, "Removing require_gpus and gpus_minimum_*", among),
    )
