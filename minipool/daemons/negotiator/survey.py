"""Tells the schedd which of a submitter's requests are worth showing. It follows a cycle."""

from minipool.daemons.negotiator.state import State
from minipool.protocol.survey import ROOM_RESOURCES, Survey, Surveyed, Verdict
from minipool.scheduling.matching.slots import CPUS


def survey(state: State, asked: Survey) -> Surveyed:
    table, free = state.table, state.claims.free
    verdicts: dict[int, Verdict] = {}
    wanted = 0  # the slots that the requests so far suit
    for number in (*asked.front, *asked.probes):
        if (request := state.waiting.get(number)) is None:
            continue
        if request.is_viable():
            more = request.suitable() & ~state.limits.shortage(request.spec).closed & ~wanted
            verdicts[number] = "needed" if more or request.preemptions else "redundant"
            wanted |= more
        elif table.usable and not (request.spec.is_timed or request.refusing):
            verdicts[number] = "unfit"
        else:  # time may mend that, and a drained pool says nothing about any one request
            verdicts[number] = "redundant"
    idle = [free.amounts[slot.index] for slot in table.slots(free.roughly(CPUS, 1) & table.usable)]
    room = [max((amounts.get(name, 0) for amounts in idle), default=0) for name in ROOM_RESOURCES]
    return Surveyed(verdicts, not table.usable & ~wanted, room, table.changes.position)
