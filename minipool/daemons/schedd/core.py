"""The schedd's core: routes each message and request to its handler, and ends each turn."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Never

from minipool.daemons.schedd.handlers import (
    administration,
    commands,
    dispatch,
    explain,
    history,
    inspection,
    lifecycle,
    listing,
    machines,
    nodes,
    output,
    overview,
    periodic,
    reporting,
    runs,
    sessions,
    submission,
    usage_report,
    workers,
)
from minipool.daemons.schedd.handlers.survey import Surveyor
from minipool.daemons.schedd.handlers.waiting import Pings, Waiters
from minipool.daemons.schedd.model import invariants
from minipool.daemons.schedd.model.actions import Action, Archive, DiskState
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.state import DISK_FULL, State
from minipool.daemons.schedd.model.tasks import Task
from minipool.languages.config import Config
from minipool.protocol import execution, negotiation, requests
from minipool.protocol.ads import Advertise
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import COLLECTOR, NEGOTIATOR, STARTD, peer_kind, peer_machine
from minipool.protocol.message import Answer
from minipool.protocol.requests import ScheddRequest
from minipool.protocol.survey import Surveyed
from minipool.protocol.wire import LINK_VERSION
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Caller, Context
from minipool.runtime.core.driver import version_mismatch
from minipool.runtime.core.handlers import Handlers, RequestHandlers

# Startds get SHUTDOWN_GRACEFUL_TIMEOUT to vacate; this is for their last reports to arrive.
SHUTDOWN_MARGIN_SECONDS = 3.0

Incoming = negotiation.FromNegotiator | execution.FromStartd


class Schedd(Core[Action, DiskState, Incoming, ScheddRequest]):
    accepts = {NEGOTIATOR: negotiation.FromNegotiator, STARTD: execution.FromStartd}
    requests = ScheddRequest

    def __init__(
        self, ctx: Context[Action], config: Config, identity: Identity, archive: Archive
    ) -> None:
        super().__init__(ctx)
        self.state = state = State(ctx, Settings(config), archive, identity.address)
        self._identity, self._started = identity, ctx.wall
        self._waiters = Waiters(state)
        self._pings = Pings(state)
        self._vacated: set[Job] = set()  # by the shutdown
        self._surveyor = Surveyor(state)
        for stored in archive.queued_clusters():
            submission.restore(state, stored)
        submission.resume_removals(state)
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
            self._surveyor.on_linked()

    def on_disconnect(self, peer: str) -> None:
        if peer == NEGOTIATOR:
            self.state.negotiator_linked = False
        elif peer != COLLECTOR:
            machines.on_unlinked(self.state, peer_machine(peer))

    def on_refused(self, peer: str, link_version: int) -> None:
        if peer_kind(peer) == STARTD:
            nodes.on_refused(self.state, peer_machine(peer), link_version)
            self._pings.refuse_node(
                peer_machine(peer), version_mismatch(LINK_VERSION, link_version)
            )

    def on_message(self, peer: str, message: Incoming) -> None:
        if type(message) is Answer:
            self.state.questions.on_answer(peer, message)
        elif isinstance(message, Surveyed):
            self._surveyor.on_surveyed(message)
        else:
            _MESSAGES.of(type(message))(self.state, peer_machine(peer), message)

    def on_request(self, caller: Caller[Any], request: ScheddRequest) -> None:
        if isinstance(request, requests.Ping):
            self._pings.on_ping(caller, request)
            return
        if isinstance(request, requests.AwaitGone):
            nodes.on_await_gone(self.state, caller, request)
            return
        caller.principal.require("admin", "user", to="submit, read or change jobs")
        if isinstance(request, requests.Wait):
            self.state.tasks.serve(caller, self._waiters.on_wait(caller, request))
        else:
            handle = partial(_REQUESTS.of(type(request)), self.state, caller, request)
            self.state.tasks.serve(caller, _as_task(handle))

    def on_client_gone(self, route: bytes) -> None:
        self.state.tasks.drop(route)

    def on_event(self, event: Reconfigured | DiskState | Shutdown) -> None:
        state = self.state
        match event:
            case Reconfigured():
                before, state.settings = state.settings, Settings(event.config)
                after = state.settings
                if (before.filesystem_domain, before.groups) != (
                    after.filesystem_domain,
                    after.groups,
                ):
                    self._finish()  # the next schedd gives the queued jobs their domain and account
                    return
                self._advertise()
            case DiskState():
                state.disk_full = event.full
                state.autoclusters.changed.update(dict.fromkeys(state.autoclusters.by_id.values()))
                self.ctx.log(
                    DISK_FULL if event.full else "The disk under the queue has room again."
                )
            case Shutdown():
                if not state.stopping:
                    self._shut_down()

    def on_clock_jump(self, stepped: float, slept: float) -> None:
        machines.on_clock_jump(self.state, stepped, slept)

    def settle(self) -> None:
        state = self.state
        try:
            if state.tasks:
                state.tasks.run()
            if state.claims.freed:
                dispatch.reuse_freed(state)
            if state.queue.dirty_clusters:
                for cluster in list(state.queue.dirty_clusters.values()):
                    lifecycle.admit_jobs(state, cluster)
            lifecycle.wake_dependents(state)
            if state.autoclusters.submit_side:
                dispatch.claim_submit_side(state)
            reporting.report(state)
            if state.autoclusters.backlogs:
                self._surveyor.proceed()
            self._waiters.wake()
            self._pings.wake()
        finally:  # whatever has been said in this turn must be on disk before it is sent
            state.tokens.clear()
            state.journal.flush()
            state.queue.save()
        if state.stopping and not self._awaits_runs():
            self._finish()

    def validate(self) -> None:
        invariants.check(self.state)

    def _awaits_runs(self) -> bool:
        """Whether a linked node has yet to report the end of a job that the shutdown vacates."""
        runs, linked = self.state.runs, self.state.claims.machines
        return any(
            not self._vacated.isdisjoint(runs[name].values()) for name in runs if name in linked
        )

    def _shut_down(self) -> None:
        """Vacates the jobs that have a part on this host. The others run on."""
        state = self.state
        state.stopping = True
        cause = Cause(Evicted.SHUTDOWN, "The pool was shut down")
        linked = state.claims.machines
        own = [name for name in state.runs if name in linked and linked[name].submit_side]
        for job in [job for name in own for job in state.runs[name].values()]:
            self._vacated.add(job)
            lifecycle.stop(state, job, "vacate", cause)
        timeout = state.settings.shutdown_timeout + SHUTDOWN_MARGIN_SECONDS
        self.ctx.after(timeout, self._finish)

    def _finish(self) -> None:
        nodes.save(self.state)
        self.ctx.finished = True

    def _advertise(self) -> None:
        settings = self.state.settings
        ad = daemon_ad("Scheduler", settings.name, self._identity, self._started, settings.stamp)
        ad["DedicatedScheduler"] = settings.dedicated_name
        ad["FileSystemDomain"] = settings.filesystem_domain
        self.ctx.send(COLLECTOR, Advertise(ad))


def _as_task(handle: Callable[[], object]) -> Task:
    """A request's handler either answers at once, or is a task."""
    if isinstance(rest := handle(), Iterator):
        yield from rest


# The text is the machine of the startd that sent the message.
_MESSAGES = (
    Handlers[Never, State, str]()
    .on(execution.RunReport, runs.on_report)
    .on(execution.Hello, machines.on_hello)
    .on(execution.ClaimGranted, dispatch.on_granted)
    .on(execution.ClaimClosed, dispatch.on_closed)
    .on(execution.Relay, runs.on_relay)
    .on(negotiation.Match, lambda state, _, m: dispatch.on_match(state, m))
    .on(negotiation.StopReuse, lambda state, _, m: dispatch.on_stop_reuse(state, m))
    .on(negotiation.Preempt, lambda state, _, m: dispatch.on_preempt(state, m))
    .on(negotiation.SignificantAttributes, lambda state, _, m: reporting.on_significant(state, m))
    .on(negotiation.IdleReason, lambda state, _, m: reporting.on_waiting(state, m))
)
_REQUESTS = (
    RequestHandlers[Never, State]()
    .serve(requests.NewCluster, submission.on_new_cluster)
    .serve(requests.AbandonCluster, submission.on_abandon)
    .serve(requests.Submit, submission.on_submit)
    .serve(requests.SubmitMany, submission.on_submit_many)
    .serve(requests.Act, commands.on_act)
    .serve(requests.Edit, commands.on_edit)
    .serve(requests.Why, explain.on_why)
    .serve(requests.Inspect, inspection.on_inspect)
    .serve(requests.ReportUsage, usage_report.on_usage)
    .serve(requests.ReadOutput, output.on_read)
    .serve(requests.Exec, sessions.on_exec)
    .serve(requests.WhyMachine, administration.on_why_machine)
    .serve(requests.UserPrio, administration.on_user_prio)
    .serve(requests.Drain, administration.on_drain)
    .serve(requests.Nodes, nodes.on_list)
    .serve(requests.NodeLost, nodes.on_lost)
    .serve(requests.Query, listing.on_query)
    .serve(requests.Workers, workers.on_workers)
    .serve(requests.Totals, overview.on_totals)
    .serve(requests.Clusters, overview.on_clusters)
    .serve(requests.Census, overview.on_census)
    .serve(requests.CountStatuses, overview.on_count_statuses)
    .serve(requests.Watch, lambda state, caller, watch: state.journal.watch(caller, watch))
)
