"""Reasons for the constraints that machines set: START, the platform, the scheduler's name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from minipool.checkpoint.platform import differences
from minipool.languages.classad import ClassAd, is_true, parse, unparse
from minipool.protocol.codes import Universe
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.column import Column
from minipool.scheduling.matching.dependencies import Clause, clauses
from minipool.scheduling.matching.explain import changes
from minipool.scheduling.matching.explain.reason import Change, Reason, clipped, listing, naming
from minipool.scheduling.matching.explain.values import time_left, values_in
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.origins import origin
from minipool.scheduling.matching.placement import suitable
from minipool.scheduling.matching.slots import Slot, lowest
from minipool.scheduling.matching.table import SlotTable

CHECKPOINT_PLATFORM = "checkpoint_platform"
MAX_REASONS_OF_A_KIND = 8

_PLATFORM_CHECK = "IsValidCheckpointPlatform"
_MODES = ("compatible", "arch", "any")  # each looser than the last


def places(slots: Iterable[Slot], *attributes: str) -> str:
    """The lines that set the first of these attributes to have one, in parentheses."""
    lines = {
        next(filter(None, (origin(slot.ad, name) for name in attributes)), ""): None
        for slot in slots
    }
    listed = listing([line for line in lines if line])
    return f" ({listed})" if listed else ""


def is_platform_check(clause: Clause) -> bool:
    return _PLATFORM_CHECK.lower() in map(str.lower, clause.path)


def failing_clauses(slot: Slot, job: ClassAd) -> list[Clause]:
    ad = slot.seen_with(slot.whole)
    found = clauses(slot.ad, "Requirements") or [Clause(parse("MY.Requirements"), "Requirements")]
    return [clause for clause in found if not is_true(clause.expr.evaluate(ad, job))]


def refusals_of_all(table: SlotTable, mask: int) -> dict[Clause, int]:
    """The clauses that fail whatever the job, each with its slots."""
    masks: dict[Clause, int] = defaultdict(int)
    for slot in table.slots(mask):
        for clause in failing_clauses(slot, ClassAd()):
            if not changes.reads_other(clause.expr, slot.ad):
                masks[clause] |= slot.bit
    return masks


def refusals(
    job: CompiledJob, verdicts: Column[bool], failing: int, nearest: int, misnamed: int, among: int
) -> list[Reason]:
    """Why the `failing` slots' START refuses the job. `nearest` meet every other constraint, and
    `misnamed` serve another scheduler, as is said already."""
    table = job.table
    masks: dict[Clause, int] = defaultdict(int)
    wrong_platform = once = twice = 0
    while failing:
        slot = table.by_index[lowest(failing)]
        peers = failing & verdicts.peers(slot, table.whole)
        failing ^= peers
        for clause in dict.fromkeys(failing_clauses(slot, job.ad)):
            twice |= once & peers
            once |= peers
            if is_platform_check(clause):
                wrong_platform |= peers
            elif any(name == "scheduler" for _, name in clause.expr.references):
                masks[clause] |= peers & ~misnamed
            else:
                masks[clause] |= peers
    sole = nearest & ~twice
    commonest = sorted(masks, key=lambda c: (not masks[c] & sole, -masks[c].bit_count()))
    return [
        *_platform_reasons(job, wrong_platform, among),
        *(
            _start_reason(job, clause, masks[clause], sole, among)
            for clause in commonest[:MAX_REASONS_OF_A_KIND]
            if masks[clause]
        ),
    ]


def start_sentences(table: SlotTable, clause: Clause, mask: int, job: ClassAd) -> tuple[str, str]:
    """That the clause fails and with what values; and when it will pass, if waiting is enough."""
    slots = list(table.slots(mask))
    pairs = [(slot.seen_with(slot.whole), job) for slot in slots]
    values = values_in(clause.expr, pairs)
    soonest = max((ad for ad, _ in pairs), key=lambda ad: ad.integer("KeyboardIdle"))
    wait = time_left(clause.expr, soonest, job, in_slot=True)
    if wait and len(table.machines(mask)) > 1:
        wait = wait.replace("It ", f"On {soonest.string('Machine')} it ", 1)
    return (
        f"START on {naming(table, mask)}{places(slots, *reversed(clause.path))} requires "
        f"{clipped(clause.text)}{', but ' * bool(values)}{values}.",
        wait,
    )


def _start_reason(job: CompiledJob, clause: Clause, mask: int, sole: int, among: int) -> Reason:
    table = job.table
    message, wait = start_sentences(table, clause, mask, job.ad)
    slots = list(table.slots(mask & sole or mask))
    fix = changes.acceptable_attribute(job, clause, slots, among)
    if not (fix and fix.change and fix.change.matches):
        gained = len(table.machines(mask & sole))
        where = places(slots, *reversed(clause.path))
        action = f"Removing {clipped(clause.text)} from START{where}, then `minipool reconfig`,"
        change = Change("machine", "Start", clause.text, gained)
        fix = changes.Fix(changes.would_match(action, gained), change)
    if not job.gang and any(name == "scheduler" for _, name in clause.expr.references):
        message += " Only MPI and parallel jobs have a Scheduler."
    text = f"Wait. {fix.text}" if wait else fix.text
    return Reason(
        codes.MACHINE_START, f"{message} {wait}".strip(), table.machines(mask), text, fix.change
    )


def _by_value(table: SlotTable, mask: int, attribute: str) -> Iterator[int]:
    """Splits `mask` by an attribute's value, the commonest first."""
    masks: dict[str, int] = defaultdict(int)
    for slot in table.slots(mask):
        masks[repr(slot.ad.get(attribute))] |= slot.bit
    yield from sorted(masks.values(), key=lambda mask: -mask.bit_count())[:MAX_REASONS_OF_A_KIND]


def _platform_reasons(job: CompiledJob, wrong_platform: int, among: int) -> Iterator[Reason]:
    table, saved = job.table, job.ad.string("LastCheckpointPlatform")
    mode = job.ad.string("CheckpointPlatformMode", _MODES[0])
    for mask in _by_value(table, wrong_platform, "CheckpointPlatform"):
        slots = list(table.slots(mask))
        offered = slots[0].ad.string("CheckpointPlatform")
        own_check = places(slots, _PLATFORM_CHECK)
        rule = f"IS_VALID_CHECKPOINT_PLATFORM{own_check}" if own_check else ""
        found = differences(saved, offered, "exact" if own_check else mode)
        message = (
            f'The checkpoint was made on "{saved}", and the platform of {naming(table, mask)} is '
            f'"{offered}"{places(slots, "CheckpointPlatform")}. '
            f"{rule or f'checkpoint_platform = {mode}'} refuses that"
            f"{': ' * bool(found)}{'; '.join(found)}."
        )
        fix = _platform_fixes(job, rule, among)
        yield Reason(CHECKPOINT_PLATFORM, message, table.machines(mask), *fix)


def _platform_fixes(job: CompiledJob, rule: str, among: int) -> changes.Fix:
    table, ad = job.table, job.ad
    job_id = f"{ad.integer('ClusterId')}.{0 if job.gang else ad.integer('ProcId')}"
    ways = [
        "The job restarts by itself as soon as a machine's platform suits it; "
        "`minipool reconfig` probes them again."
    ]
    if rule:
        ways.append(f"Or loosen {rule}.")
    change, before = None, suitable(job, among)
    is_image = ad.integer("JobUniverse") == Universe.STANDARD  # tied to its processor
    for mode in _MODES[:1] if is_image else _MODES:
        after = suitable(job.with_attribute("CheckpointPlatformMode", mode), among)
        if after & ~before:
            change = Change("job", "CheckpointPlatformMode", mode, len(table.machines(after)))
            action = f"`minipool edit {job_id} checkpoint_platform={mode}`"
            effect = changes.would_match(action, change.matches)
            ways.append(f"If the checkpoint is portable, {effect}")
            break
    ways.append(f"Or start from the beginning: `minipool checkpoint --discard {job_id}`.")
    return changes.Fix(" ".join(ways), change)


def other_scheduler(job: CompiledJob, failing: int) -> Iterator[Reason]:
    table, own = job.table, unparse(job.ad.evaluate("Scheduler"))
    for mask in _by_value(table, failing, "DedicatedScheduler"):
        slots = list(table.slots(mask))
        named = unparse(slots[0].ad.evaluate("DedicatedScheduler"))
        where = places(slots, "DedicatedScheduler")
        yield Reason(
            codes.SCHEDULER_NAME,
            f"DedicatedScheduler on {naming(table, mask)} is {clipped(named)}{where}, but this "
            f"pool's dedicated scheduler is {own}.",
            table.machines(mask),
            f"Change that line{where} to DedicatedScheduler = {own}, then run `minipool reconfig`.",
        )
