"""The schedd's core: routes each message and request to its handler, and ends each turn."""

from typing import Any

from minipool.daemons.schedd.handlers import (
    administration,
    commands,
    dispatch,
    explain,
    history,
    lifecycle,
    listing,
    machines,
    output,
    overview,
    periodic,
    reporting,
    runs,
    submission,
)
from minipool.daemons.schedd.handlers.pings import Pings
from minipool.daemons.schedd.handlers.waiting import Waiters
from minipool.daemons.schedd.model import invariants
from minipool.daemons.schedd.model.actions import Archive, DiskState
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.state import DISK_FULL, State
from minipool.languages.config import Config
from minipool.protocol import execution, negotiation, requests
from minipool.protocol.ads import Advertise, FromCollector
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import COLLECTOR, NEGOTIATOR, STARTD, peer_machine
from minipool.protocol.message import Answer
from minipool.protocol.requests import Ping
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Caller, Context

# Startds get SHUTDOWN_GRACEFUL_TIMEOUT to vacate; this is for their last reports to arrive.
SHUTDOWN_MARGIN_SECONDS = 3.0


class Schedd(Core):
    accepts = {
        COLLECTOR: FromCollector,
        NEGOTIATOR: negotiation.FromNegotiator,
        STARTD: execution.FromStartd,
    }
    requests = requests.ScheddRequest

    def __init__(self, ctx: Context, config: Config, identity: Identity, archive: Archive) -> None:
        super().__init__(ctx)
        self.state = state = State(ctx, Settings(config), archive, identity.address)
        self._identity, self._started = identity, ctx.wall
        self._waiters = Waiters(state)
        self._pings = Pings(state)
        for stored in archive.queued_clusters():
            submission.restore(state, stored)
        for machine in list(state.runs):
            machines.watch_leases(state, machine)
        history.learn_run_times(state)
        periodic.Sweeper(state)
        history.keep_pruned(state)

    def on_connect(self, peer: str) -> None:
        if peer == COLLECTOR:
            self._advertise()
        elif peer == NEGOTIATOR:
            reporting.on_linked(self.state)

    def on_disconnect(self, peer: str) -> None:
        if peer == NEGOTIATOR:
            self.state.negotiator_linked = False
        elif peer != COLLECTOR:
            machines.on_unlinked(self.state, peer_machine(peer))

    def on_message(self, peer: str, message: Any) -> None:
        state, kind = self.state, type(message)
        if kind is Answer:
            state.questions.on_answer(peer, message)
        elif peer == NEGOTIATOR:
            _FROM_NEGOTIATOR[kind](state, message)
        elif peer != COLLECTOR:
            _FROM_STARTD.get(kind, runs.on_report)(state, peer_machine(peer), message)

    def on_request(self, caller: Caller, request: Any) -> None:
        state, reply, principal = self.state, self.ctx.reply, caller.principal
        if type(request) is Ping:
            self._pings.on_ping(caller, request)
            return
        principal.require("admin", "user", to="submit, read or change jobs")
        match request:
            case requests.NewCluster(count=count):
                reply(caller, state.queue.last_cluster + 1)
                state.queue.last_cluster += count
            case requests.AbandonCluster(cluster=number):
                unused = number not in state.queue.clusters and not state.archive.cluster(number)
                state.queue.last_cluster -= unused and number == state.queue.last_cluster > 0
                reply(caller, None)
            case requests.Wait():
                self._waiters.on_wait(caller, request)
            case requests.Query():
                reply(caller, listing.answer(state, principal, request))
            case requests.Totals():
                reply(caller, overview.totals(state, principal))
            case requests.Clusters():
                reply(caller, overview.clusters(state, principal, request))
            case requests.Census():
                reply(caller, overview.census(state))
            case requests.CountStatuses():
                reply(caller, overview.count_statuses(state))
            case requests.Watch():
                state.journal.watch(caller, request)
            case _:
                _REQUESTS[type(request)](state, caller, request)

    def on_event(self, event: Reconfigured | DiskState | Shutdown) -> None:
        state = self.state
        if isinstance(event, Reconfigured):
            before, state.settings = state.settings, Settings(event.config)
            if before.filesystem_domain != state.settings.filesystem_domain:
                self._finish()  # the next schedd gives the new domain to the queued jobs
                return
            self._advertise()
        elif isinstance(event, DiskState):
            state.disk_full = event.full
            state.autoclusters.changed.update(dict.fromkeys(state.autoclusters.by_id.values()))
            self.ctx.log(DISK_FULL if event.full else "The disk under the queue has room again.")
        elif not state.stopping:
            state.stopping = True
            cause = Cause(Evicted.SHUTDOWN, "The pool was shut down")
            for job in state.running_jobs():
                lifecycle.stop(state, job, "vacate", cause)
            timeout = state.settings.shutdown_timeout + SHUTDOWN_MARGIN_SECONDS
            self.ctx.after(timeout, self._finish)

    def on_clock_jump(self, stepped: float, slept: float) -> None:
        machines.on_clock_jump(self.state, stepped, slept)

    def settle(self) -> None:
        state = self.state
        try:
            if state.tasks:
                self._run_tasks()
            if state.claims.freed:
                dispatch.reuse_freed(state)
            if state.queue.dirty_clusters:
                for cluster in list(state.queue.dirty_clusters.values()):
                    lifecycle.admit_jobs(state, cluster)
            if state.autoclusters.submit_side:
                dispatch.claim_submit_side(state)
            reporting.report(state)
            self._waiters.wake()
            self._pings.wake()
        finally:  # whatever has been said in this turn must be on disk before it is sent
            state.tokens.clear()
            state.journal.flush()
            state.queue.save()
        if state.stopping and not any(machine in state.claims.machines for machine in state.runs):
            self._finish()

    def validate(self) -> None:
        invariants.check(self.state)

    def _run_tasks(self) -> None:
        tasks = self.state.tasks
        for _ in range(len(tasks)):
            task = tasks.popleft()
            if next(task, StopIteration) is not StopIteration:
                tasks.append(task)
        if tasks:
            self.ctx.after(0, lambda: None)

    def _finish(self) -> None:
        self.ctx.finished = True

    def _advertise(self) -> None:
        settings = self.state.settings
        ad = daemon_ad("Scheduler", settings.name, self._identity, self._started, settings.stamp)
        ad["DedicatedScheduler"] = settings.dedicated_name
        ad["FileSystemDomain"] = settings.filesystem_domain
        self.ctx.send(COLLECTOR, Advertise(ad))


_FROM_NEGOTIATOR: dict[type, Any] = {
    negotiation.Match: dispatch.on_match,
    negotiation.StopReuse: dispatch.on_recall,
    negotiation.Preempt: dispatch.on_preempt,
    negotiation.SignificantAttributes: reporting.on_significant,
    negotiation.Waiting: reporting.on_waiting,
}
_FROM_STARTD: dict[type, Any] = {
    execution.Hello: machines.on_hello,
    execution.ClaimGranted: dispatch.on_granted,
    execution.ClaimClosed: dispatch.on_closed,
    execution.Relay: runs.on_relay,
}
_REQUESTS: dict[type, Any] = {
    requests.Submit: submission.on_submit,
    requests.SubmitMany: submission.on_submit_many,
    requests.Act: commands.on_act,
    requests.Edit: commands.on_edit,
    requests.Why: explain.on_why,
    requests.ReadOutput: output.on_read,
    requests.WhyMachine: administration.on_why_machine,
    requests.UserPrio: administration.on_user_prio,
    requests.Drain: administration.on_drain,
}
