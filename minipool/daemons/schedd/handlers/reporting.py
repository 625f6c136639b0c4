"""Keeps the negotiator's picture of the queue and the claims current.

New work and empty queues are reported at once. A falling count and what runs on each claim are
reported lazily, so that a stream of short jobs on reused claims does not wake the negotiator.
"""

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model.autoclusters import AutoCluster
from minipool.daemons.schedd.model.claims import ScheddClaim
from minipool.daemons.schedd.model.request_lists import RequestList
from minipool.daemons.schedd.model.state import State
from minipool.protocol import negotiation
from minipool.protocol.ids import NEGOTIATOR
from minipool.protocol.message import Synced
from minipool.protocol.negotiation import ClaimBusy, RequestCount

LAZY_SECONDS = 0.25


def on_linked(state: State) -> None:
    state.negotiator_linked = True
    for machine in state.claims.machines:
        state.ctx.send(NEGOTIATOR, negotiation.NodeUp(machine))
    for claim in state.claims.by_id.values():
        if claim.negotiated:
            state.ctx.send(NEGOTIATOR, negotiation.ClaimExists(claim.match))
            state.claims.retire(claim)  # the negotiator no longer knows what it was made for
            _report_claim(state, claim)
    for autocluster in state.autoclusters.by_id.values():
        if autocluster.reported is not None or autocluster not in autocluster.line.backlog:
            autocluster.reported, autocluster.matches_seen = None, 0
            state.autoclusters.changed[autocluster] = None
    report(state)
    state.ctx.send(NEGOTIATOR, Synced())
    state.questions.repeat(NEGOTIATOR)


def on_significant(state: State, message: negotiation.SignificantAttributes) -> None:
    """Adds to the attributes that define autoclusters. None is dropped, since nodes come back."""
    significant = state.autoclusters.significant.union(message.attributes)
    if significant != state.autoclusters.significant:
        clusters = state.queue.clusters.values()
        for cluster, jobs in list(state.autoclusters.rebuild(significant, clusters)):
            state.tasks.add(cluster.record.owner, lifecycle.enqueue_again(state, cluster, jobs))


def on_waiting(state: State, message: negotiation.IdleReason) -> None:
    if autocluster := state.autoclusters.by_id.get(message.request_id):
        autocluster.reason, autocluster.expected_start = message.reason, message.expected_start


def report(state: State, lazy_too: bool = False) -> None:
    changed, state.autoclusters.changed = state.autoclusters.changed, {}
    if lazy_too:
        changed, state.autoclusters.unreported = state.autoclusters.unreported | changed, {}
    moved: dict[RequestList, None] = {}
    for autocluster in changed:
        wanted, reported = state.matches_wanted(autocluster), autocluster.reported
        if not autocluster.wanted:
            autocluster.line.discard(autocluster)
            # Not for a job that was removed: a large `rm` would send every request in turn.
            if autocluster.line.backlog and autocluster.claims:
                moved[autocluster.line] = None
        if not (autocluster.count or autocluster.claims or autocluster.claiming):
            _withdraw(state, autocluster)
        elif autocluster.submit_side or not state.negotiator_linked:
            continue
        elif lazy_too or wanted > (reported or 0) or (reported and not wanted):
            if _take_place(state, autocluster):
                _report_autocluster(state, autocluster)
            if autocluster.line.backlog:
                moved[autocluster.line] = None
        elif wanted or wanted != reported:  # the same count may have a new first job
            state.autoclusters.unreported[autocluster] = None
    for line in moved if state.negotiator_linked else ():
        advance(state, line)
    if lazy_too:
        for claim in state.claims.unreported.values():
            _report_claim(state, claim)
        state.claims.unreported.clear()
    pending = state.autoclusters.unreported or state.claims.unreported
    if pending and not (state.report_timer and state.report_timer.pending):
        state.report_timer = state.ctx.after(LAZY_SECONDS, lambda: report(state, lazy_too=True))


def advance(state: State, line: RequestList) -> None:
    for autocluster in line.advance():
        _report_autocluster(state, autocluster)


def begin_probe(state: State, autocluster: AutoCluster) -> None:
    """Shows the negotiator an autocluster of a backlog."""
    if autocluster in autocluster.line.backlog and autocluster.reported is None:
        autocluster.line.probes[autocluster] = None
        _report_autocluster(state, autocluster)


def end_probe(state: State, autocluster: AutoCluster) -> None:
    del autocluster.line.probes[autocluster]
    state.ctx.send(NEGOTIATOR, negotiation.Withdraw(autocluster.id))
    state.autoclusters.renumber(autocluster)


def _take_place(state: State, autocluster: AutoCluster) -> bool:
    """Puts an autocluster in its submitter's line. False if it is not to be shown yet."""
    line = autocluster.line
    if not autocluster.wanted:
        return autocluster.reported is not None
    is_new = autocluster not in line
    line.put(autocluster)
    if autocluster in line.front:
        return True
    state.autoclusters.backlogs[line] = None
    if autocluster.reported is not None or (is_new and len(line.probes) < line.size):
        line.probes[autocluster] = None  # so a lone job need not wait for a round of probes
    elif is_new:
        line.round_began_with = None
    return autocluster in line.probes


def _withdraw(state: State, autocluster: AutoCluster) -> None:
    if autocluster.id in state.autoclusters.by_id:
        state.autoclusters.forget(autocluster)
        if autocluster.reported is not None:
            state.ctx.send(NEGOTIATOR, negotiation.Withdraw(autocluster.id))


def _report_autocluster(state: State, autocluster: AutoCluster) -> None:
    request = autocluster.request
    if autocluster.reported is None:
        state.ctx.send(NEGOTIATOR, request)
    autocluster.reported = wanted = state.matches_wanted(autocluster)
    count_report = RequestCount(request.id, wanted, autocluster.matches_seen, "", 0.0, None, None)
    if autocluster.count:
        cluster, proc = autocluster.head()
        job = cluster.view(proc)
        nodes = sum(part.count for part in request.parts)
        count_report.job, count_report.submitted = str(job), cluster.record.submitted
        count_report.predicted = state.predictor.predict(*job.prediction_key(nodes))
        count_report.stated = job.traits.stated
    state.ctx.send(NEGOTIATOR, count_report)


def _report_claim(state: State, claim: ScheddClaim) -> None:
    if not claim.negotiated or claim.gang:
        return
    if claim.run is None:
        state.ctx.send(NEGOTIATOR, ClaimBusy(claim.id, "", False, state.ctx.wall, 0, 0))
    elif (job := state.runs.get(claim.machine, {}).get(claim.run)) and (attempt := job.attempt):
        predicted = state.predictor.predict(*job.prediction_key(len(attempt.runs)))
        gang, stated = job.cluster.is_gang, job.traits.stated
        busy = ClaimBusy(claim.id, str(job), gang, attempt.began, predicted, stated)
        state.ctx.send(NEGOTIATOR, busy)
