"""Slots that will take no job, or no gang."""

from collections.abc import Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.languages.classad import ClassAd, nodes, quote, unparse
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.dependencies import Clause, read, sides
from minipool.scheduling.matching.explain.slot_side import refusals_of_all, start_sentences
from minipool.scheduling.matching.origins import origin
from minipool.scheduling.matching.slots import CPUS, MEMORY, Slot, lowest
from minipool.wording import with_origin

_PREFIX = "dedicatedscheduler@"
# What a slot's own policy can see change without a new configuration.
_PASSING = frozenset(
    {"state", "activity", "enteredcurrentstate", "enteredcurrentactivity", "currenttime"}
    | {"loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg"}
    | {"keyboardidle", "consoleidle", "clockmin", "clockday"}
)


def closed_slots(facts: PoolFacts) -> Iterator[Finding]:
    table = facts.table
    if not table.present:
        fix = "Start a node with `minipool up` or `minipool join`."
        yield Finding("no_machines", "error", "The pool has no slots.", fix=fix)
    for slot in table.by_index.values():
        for name in (CPUS, MEMORY):
            if not slot.whole.get(name):
                message = f"{slot.name} can never start a job: it has no {name}."
                fix = "Correct NUM_CPUS, MEMORY or its SLOT_TYPE, and run `minipool reconfig`."
                yield Finding("never_starts", "error", message, [slot.machine], fix)
    for clause, mask in refusals_of_all(table, table.present).items():
        first = table.by_index[lowest(mask)]
        refusal, wait = start_sentences(table, clause, mask, ClassAd())
        machines, where = table.machines(mask), origin(first.ad, "Start")
        if _may_pass(clause, first):
            message = f"No job can start there for now. {refusal} {wait}".strip()
            yield Finding("closed_for_now", "note", message, machines, "", "START", where)
        else:
            fix = f"Change {with_origin('START', where)} and run `minipool reconfig`."
            message = f"No job can ever start there. {refusal}"
            yield Finding("never_starts", "error", message, machines, fix, "START", where)
    if draining := table.machines(table.draining):
        fix = f"Run `minipool undrain {draining[0]}`."
        yield Finding("draining", "note", "A drain keeps jobs from starting.", draining, fix)


def _may_pass(clause: Clause, slot: Slot) -> bool:
    reading = read(slot.ad, sides(clause.expr, slot.ad)[0])
    return bool(clause.expr.volatile or reading.stability or reading.own & _PASSING)


def scheduler_names(facts: PoolFacts) -> Iterator[Finding]:
    schedds = (ad for ad in facts.daemons if ad["MyType"] == "Scheduler")
    own = next((str(ad["DedicatedScheduler"]) for ad in schedds), None)
    for slot in facts.table.by_index.values():
        for setting, named in _named_schedulers(slot.ad):
            if own and named.lower() != quote(own).lower():
                where = origin(slot.ad, setting)
                yield Finding(
                    codes.SCHEDULER_NAME,
                    "error",
                    f"{with_origin(setting, where)} names {named}, but this pool's dedicated "
                    f"scheduler is {quote(own)}, so no MPI or parallel job can use these slots.",
                    [slot.machine],
                    f"Change the name on that line to {quote(own)} and run `minipool reconfig`.",
                    setting,
                    where,
                )


def _named_schedulers(ad: ClassAd) -> Iterator[tuple[str, str]]:
    """The names in ClassAd syntax, each after its setting. START usually repeats the first."""
    declared = unparse(ad.evaluate("DedicatedScheduler"))
    if "DedicatedScheduler" in ad:
        yield "DedicatedScheduler", declared
    parts = nodes.walk(start.tree) if (start := ad.expr("Start")) else ()
    texts = (n.value for n in parts if isinstance(n, nodes.Literal) and isinstance(n.value, str))
    names = [quote(text) for text in texts if text.lower().startswith(_PREFIX)]
    if len(set(names)) == 1 and names[0] != declared:
        yield "START", names[0]
