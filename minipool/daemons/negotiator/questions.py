"""Answers what clients ask through the schedd. Each answer follows a fresh cycle."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from minipool.daemons.negotiator import waiting
from minipool.daemons.negotiator.cycle import Cycle
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.protocol.message import Ad, Answer
from minipool.protocol.negotiation import Explain, ExplainMachine, Priorities
from minipool.protocol.replies import Reasons
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.explain.reason import Reason, clipped, listing
from minipool.scheduling.matching.explain.rejections import out_of_service, rejections
from minipool.scheduling.matching.explain.slot_side import places, refusals_of_all, start_sentences
from minipool.scheduling.matching.explain.values import misspelling
from minipool.scheduling.matching.slots import CPUS

MAX_REQUESTS_EXPLAINED = 10


def answer(state: State, cycle: Cycle, question: Explain | ExplainMachine | Priorities) -> Answer:
    try:
        if isinstance(question, Priorities):
            return question.answer(_priorities(state, question))
        if isinstance(question, Explain):
            reasons = _about_job(state, cycle, question)
        else:
            reasons = list(_about_machine(state, cycle, question.machine))
    except MinipoolError as error:
        return Answer(question.question, error=str(error))
    return question.answer(Reasons(reasons=[reason.as_entry() for reason in reasons]))


def _about_job(state: State, cycle: Cycle, question: Explain) -> list[Reason]:
    # The request's ads may be those of another job of its group.
    cluster, _, proc = question.job.partition(".")
    if cluster.isdecimal() and proc.isdecimal():
        for part in question.request.parts:
            part.ad = {**part.ad, "ClusterId": int(cluster), "ProcId": int(proc)}
    asked = RequestState(question.request, state.columns, state.settings.site)
    permanent = waiting.permanent_reasons(state, asked)
    if question.only_permanent:
        return [reason for reason in permanent if reason.code != codes.PROBING]
    if permanent:
        return permanent
    request = state.requests.get(asked.id, asked)
    return waiting.present_reasons(state, cycle, request, question.job, asked.spec)


def _about_machine(state: State, cycle: Cycle, machine: str) -> Iterator[Reason]:
    table = state.table
    mask = table.machine_masks[machine] or table.machine_masks[machine.rpartition("@")[2]]
    if not mask:
        hint = misspelling(machine, list(table.machine_masks))
        raise MinipoolError(f"No machine {machine} offers a slot{hint}. See: minipool status")
    machines = table.machines(mask)
    if found := list(out_of_service(table, mask)):
        yield from found
        return
    closed = 0
    for clause, refusing in refusals_of_all(table, mask).items():
        closed |= refusing
        message = " ".join(start_sentences(table, clause, refusing, ClassAd())).strip()
        where = places(table.slots(refusing), "Start")
        fix = f"Change START{where}, then run `minipool reconfig`."
        yield Reason(codes.MACHINE_START, f"It refuses every job. {message}", machines, fix)
    names = [slot.name for slot in table.slots(mask)]
    if usages := [u for name in names for u in state.claims.on_slot.get(name, {}).values()]:
        yield Reason("busy", f"It is claimed for {listing(waiting.jobs_on(usages))}.", machines)
    if idle := mask & ~closed & state.claims.free.roughly(CPUS, 1):
        yield from _about_idle_slots(state, cycle, idle)
    elif not (closed or usages):
        yield Reason("resources", "It offers no CPUs.", machines, "Raise NUM_CPUS.")


def _about_idle_slots(state: State, cycle: Cycle, idle: int) -> Iterator[Reason]:
    table = state.table
    machines = table.machines(idle)
    if not state.waiting:
        slot = next(table.slots(idle))
        message = "No job is waiting."
        if isinstance(slot.ad.get("Start"), dict):
            start = clipped(str(slot.ad.expr("Start")))
            message += f" It takes those for which START{places([slot], 'Start')} holds: {start}."
        yield Reason("no_jobs", message, machines)
    for request in islice(state.waiting.values(), MAX_REQUESTS_EXPLAINED):
        spec = request.spec
        if request.suitable() & idle:
            found = waiting.permanent_reasons(state, request)
            found = found or waiting.present_reasons(state, cycle, request, request.job, spec)
        else:
            found = rejections(spec, idle) or list(waiting.refused(state, request))
        for reason in found[:1]:
            yield reason._replace(message=f"Job {request.job}: {reason.message}", machines=machines)


def _priorities(state: State, question: Priorities) -> list[Ad]:
    accounts, wall = state.accounts, state.ctx.wall
    queued: Counter[str] = Counter()
    for request in state.waiting.values():
        queued[request.submitter] += request.entry.count
        state.account(request.submitter)
    names = accounts.names()
    sets_value = question.factor is not None or question.ceiling is not None
    if question.submitter is not None:
        name = question.submitter
        if "@" not in name:
            name += f"@{state.settings.config.text('UID_DOMAIN')}"
        if sets_value or (question.reset_usage and name in names):
            accounts.adjust(name, question.factor, question.reset_usage, wall)
            if question.ceiling is not None:
                accounts.set_ceiling(name, question.ceiling, wall)
            names = accounts.names()
        elif name in names:
            names = [name]
        else:
            hint = misspelling(name, names)
            raise MinipoolError(f"{name} has no account{hint}. See: minipool userprio")
    elif sets_value:
        raise MinipoolError("Name the user whose priority factor or ceiling is to change.")
    elif question.reset_usage:
        for name in names:
            accounts.adjust(name, None, True, wall)
    ads = [accounts.ad(name, wall) | {"Waiting": queued[name]} for name in names]
    return sorted(ads, key=lambda ad: (ad["Priority"], ad["Name"]))
