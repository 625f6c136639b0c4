"""The startd's core: routes what the schedd, the starter and the mover say, and keeps the timers.

It sends the schedd `Hello` only once the starter has told it which runs exist.
"""

from collections.abc import Callable, Iterator
from typing import Never

from minipool.daemons.startd import host, policy
from minipool.daemons.startd.advertiser import LAZY_SECONDS, Advertiser
from minipool.daemons.startd.gpus.devices import Discovery, Sample
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.run import Run
from minipool.daemons.startd.runs import Runs
from minipool.daemons.startd.settings import Settings
from minipool.daemons.startd.slots import Slots
from minipool.languages.config import Config
from minipool.protocol import execution, starter, transfer
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.protocol.job_ad import urls
from minipool.protocol.message import Ad, Answer, Synced
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Context, Timer
from minipool.runtime.core.handlers import Handlers
from minipool.runtime.core.links import HEARTBEAT_SECONDS
from minipool.version import __version__
from minipool.wording import plural

SLOW_POLL_SECONDS = 60.0
LAST_ACK_SECONDS = 3.0  # at shutdown, for the schedd to acknowledge the last results
GIVE_UP_SECONDS = 3 * HEARTBEAT_SECONDS  # at shutdown, the silence that means the link is down
LISTEN_SECONDS = 0.5

_RunEvent = (
    starter.Spawned
    | starter.Ended
    | starter.Prepared
    | starter.Measured
    | starter.FromJob
    | starter.Dumped
    | transfer.StagedIn
    | transfer.StagedOut
    | transfer.PartStored
    | transfer.Cancelled
)

# What each message about one run asks of it. Those about unknown runs are ignored.
_RUN_HANDLERS = (
    Handlers[Never, Run]()
    .on(execution.StopRun, policy.stop_as_asked)
    .on(execution.SuspendRun, lambda run, m: run.stopper.suspend_for_schedd(m.suspended))
    .on(execution.RequestCheckpoint, lambda run, m: run.checkpointer.ask())
    .on(execution.CheckpointSettled, lambda run, m: run.checkpointer.on_settled(m))
    .on(execution.CheckpointsOver, lambda run, m: run.stopper.on_checkpoints_over(m.kill))
    .on(execution.FolderReady, Run.on_folder_ready)
    .on(execution.FolderQuiet, Run.on_folder_quiet)
    .on(execution.GangOutcome, Run.on_gang_outcome)
    .on(starter.Prepared, lambda run, m: run.on_prepared())
    .on(starter.Spawned, Run.on_spawned)
    .on(starter.Measured, lambda run, m: run.on_measured(m.usage))
    .on(starter.Ended, Run.on_ended)
    .on(starter.FromJob, lambda run, m: run.checkpointer.on_note(m))
    .on(starter.Dumped, lambda run, m: run.checkpointer.on_dumped(m))
    .on(transfer.StagedIn, Run.on_staged_in)
    .on(transfer.StagedOut, Run.on_staged_out)
    .on(transfer.PartStored, lambda run, m: run.checkpointer.on_stored(m))
    .on(transfer.Cancelled, lambda run, m: run.on_cancelled())
)


class Startd(Core[host.Action, host.Event, execution.ToStartd, Never]):
    accepts = {SCHEDD: execution.ToStartd}

    def __init__(
        self, ctx: Context[host.Action], identity: Identity, config: Config, facts: host.Host
    ) -> None:
        super().__init__(ctx)
        self.exit_code = 0
        self.node = Node(ctx, identity.machine, facts, config)
        self._advertiser = Advertiser(ctx, self._ads)
        self.slots = Slots(self.node, config, self._advertiser, self._await_claim)
        self.runs = Runs(self.node, self.slots)
        self._own_ad = daemon_ad("StartD", identity.machine, identity, ctx.wall, config.stamp)
        self._config = config
        self._schedd_up = False
        self._runs_known = False
        self._load_advertised = self._hello_at = ctx.now
        self._timers: dict[str, Timer] = {}
        self._after("probe", self.node.settings.probe_interval, self._probe)
        self._after("poll", self._poll_interval(), self._poll)
        self._await_claim()
        self._probe_plugins()
        if facts.gpus is None:
            self._probe_gpus()
        if facts.apptainer is None:
            self._probe_apptainer()

    def on_connect(self, peer: str) -> None:
        if peer == COLLECTOR:
            self._advertiser.connected()
        else:
            self._schedd_up = True
            self._send_hello()

    def on_disconnect(self, peer: str) -> None:
        if peer == COLLECTOR:
            self._advertiser.disconnected()
            return
        self._schedd_up = self.node.linked = False
        self.runs.on_schedd_lost()
        for claim in list(self.slots.claims.values()):
            claim.close_if_idle("the schedd is out of touch")

    def on_message(self, peer: str, message: execution.ToStartd) -> None:
        if not self.node.linked:
            return
        match message:
            case execution.Activate():
                self.runs.activate(message)
            case execution.ForgetRun():
                if run := self.runs.all.get(message.run):
                    self.runs.forget(run)
            case execution.Relay():
                self.ctx.act(message)
            case execution.RequestClaim():
                self._grant(message)
            case execution.ReleaseClaim():
                if claim := self.slots.claims.get(message.claim):
                    claim.release()
            case execution.PeekOutput():
                self.runs.ask(message)
            case execution.OpenSession():
                self.runs.open_session(message)
            case execution.InspectRun():
                self.runs.ask_starter(message)
            case execution.DrainMachine():
                self._drain(message.cause if message.draining else None)
                self.node.tell_schedd(message.answer(None))
            case _:
                self._tell_run(message)

    def on_event(self, event: host.Event | Reconfigured | Shutdown) -> None:
        if isinstance(event, _RunEvent):
            self._tell_run(event)
            return
        match event:
            case execution.Relay():
                self._relay(event)
            case starter.Attached():
                self.runs.on_attached(event)
                self._probe_starter()
            case Synced():
                self._runs_known = True
                self.slots.rename_claimed()
                self._send_hello()
            case starter.CriuProbed():
                self.node.set_criu(event.problem)
                self._advertiser.publish()
            case starter.LimitsProbed():
                if self.node.settings.enforce_cgroups:
                    self.node.set_limits(event.enforced, event.problem)
                    self._advertiser.publish()
            case host.ApptainerProbed():
                self.node.set_apptainer(event)
                self._advertiser.publish()
            case Discovery():
                self._on_gpus(event)
            case Sample():
                self.runs.gpu_meter.on_sample(event)
                self._advertiser.changed(LAZY_SECONDS)
            case Answer():
                self.runs.on_answer(event)
            case host.HostActivity():
                self._on_activity(event)
            case host.PlatformProbed():
                if self.node.set_platform(event.platform):
                    self._advertiser.publish()
            case host.PluginsProbed():
                if event.paths == self.node.settings.transfer_plugins:  # not reconfigured since
                    self.node.set_plugins(event.schemes, event.problems)
                    self._advertiser.publish()
            case host.StarterLost():
                self.runs.on_starter_lost()
            case host.MoverLost():
                self.runs.on_mover_lost()
            case Reconfigured():
                self._reconfigure(event.config)
            case Shutdown():
                self._shut_down(f"{self.node.machine} was shut down.")

    def settle(self) -> None:
        self.runs.settle()
        if self.node.shutdown and self._runs_known and not self.runs.live():
            if not self.runs.all:
                self._quit()
            elif "last_ack" not in self._timers:
                self._after("last_ack", LAST_ACK_SECONDS, self._quit)

    def validate(self) -> None:
        self.slots.validate()
        self.runs.validate()
        assert not self.node.linked or (self._schedd_up and self._runs_known)

    def _ads(self) -> Iterator[Ad]:
        yield from self.slots.ads()
        yield dict(self._own_ad)  # last: whoever sees its new stamp has the new slots too

    def _tell_run(self, message: execution.RunOrder | execution.StopRun | _RunEvent) -> None:
        run = self.runs.all.get(message.run)
        if run is not None and run.record.phase != "ended":
            _RUN_HANDLERS.of(type(message))(run, message)

    def _send_hello(self) -> None:
        node = self.node
        if node.linked or not (self._schedd_up and self._runs_known):
            return
        node.linked, self._hello_at = True, self.ctx.now
        runs = self.runs.all.values()
        claims = [(run.id, run.claim.grant.claim if run.claim.is_open else None) for run in runs]
        domain, submit_side = node.settings.filesystem_domain, node.host.submit_side
        address, network, memory = node.host.locate()
        hello = execution.Hello(address, domain, submit_side, claims, network, memory, __version__)
        node.tell_schedd(hello)
        # As an action, this also lets the shell replace an old starter before any job can come.
        self.ctx.log(f"Linked to the schedd. Runs here: {len(claims)}")
        for run in runs:
            for report in run.reports():
                node.tell_schedd(report)
        if node.shutdown:
            self._evict_all(node.shutdown)

    def _grant(self, request: execution.RequestClaim) -> None:
        asked = request.claim
        claim = self.slots.claims.get(asked.id) or self.slots.grant(asked, request.job)
        if isinstance(claim, str):
            self.ctx.log(f"Refused a claim of {asked.submitter} on {asked.slot}: {claim}")
            self.node.tell_schedd(execution.ClaimClosed(asked.id, claim))
        else:
            port = claim.reserve_port() if request.wants_port else 0
            self.node.tell_schedd(execution.ClaimGranted(asked.id, claim.slot.published(), port))

    def _relay(self, relay: execution.Relay) -> None:
        """Passes on a message within a gang. Between slots of this node it skips the schedd."""
        run = self.runs.all.get(relay.source)
        gang = (run and run.record.order.gang) or []
        if 0 <= relay.target < len(gang) and gang[relay.target].machine == self.node.machine:
            self.ctx.act(relay)
        else:
            self.node.tell_schedd(relay)

    def _drain(self, cause: Cause | None) -> None:
        self.node.set_draining(cause)
        self.ctx.act(host.SaveDrain(cause))
        for claim in list(self.slots.claims.values()):
            if cause and claim.is_advertised:
                claim.close_if_idle(cause.message)
            claim.show_activity(cause.message if cause else "the drain was called off")
        self.slots.update_state()
        self._advertiser.publish()

    def _reconfigure(self, config: Config) -> None:
        self.ctx.log("Reconfigured")
        node = self.node
        node.settings = Settings(config)
        node.set_platform(node.probed_platform)
        self._config = config
        node.set_gpus(config, node.gpus_found)
        self.slots.reconfigure(config)
        self._own_ad["ConfigStamp"] = config.stamp
        self._probe_starter()
        self._probe_gpus()
        self._probe_plugins()
        self._probe_apptainer()
        self._await_claim()
        self._probe()
        self._poll()
        self._advertiser.changed()

    def _probe_starter(self) -> None:
        settings = self.node.settings
        self.node.set_probing("CRIU", True)
        self.ctx.act(starter.ProbeCriu(settings.criu, settings.enforce_cgroups))
        if not settings.enforce_cgroups:
            self.node.set_limits([], "ENFORCE_CGROUPS is false")
            self._advertiser.changed()

    def _probe(self) -> None:
        self.ctx.act(host.ProbePlatform())
        self._after("probe", self.node.settings.probe_interval, self._probe)

    def _probe_plugins(self) -> None:
        if paths := self.node.settings.transfer_plugins:
            self.node.set_probing(urls.PROBE, True)
            self.ctx.act(host.ProbePlugins(paths))
        else:
            self.node.set_plugins([], [])

    def _probe_apptainer(self) -> None:
        self.node.set_probing("Apptainer", True)
        self.ctx.act(host.ProbeApptainer(self.node.settings.apptainer))

    def _probe_gpus(self) -> None:
        gpus = self.node.gpus
        if gpus.setting and self.slots.layout.slots:
            self.node.set_probing("GPUs", gpus.found.has_driver)
            self.ctx.act(host.ProbeGpus())

    def _on_gpus(self, found: Discovery) -> None:
        node = self.node
        node.set_probing("GPUs", False)
        if found != node.gpus_found:
            self.ctx.log(f"Found {plural(len(found.devices), 'GPU')}. {found.problem}".strip())
            node.set_gpus(self._config, found)
            self.slots.reconfigure(self._config, only_gpus=True)
        self._advertiser.publish()

    def _poll_interval(self) -> float:
        settings = self.node.settings
        if any(parent.rules.needs_polling for parent in self.slots.layout.slots.values()):
            return settings.polling_interval
        return min(SLOW_POLL_SECONDS, settings.update_interval)

    def _poll(self) -> None:
        self.ctx.act(host.MeasureActivity(self.node.settings.console_devices))
        self._after("poll", self._poll_interval(), self._poll)

    def _on_activity(self, activity: host.HostActivity) -> None:
        self.node.measured(activity)
        self.slots.poll()
        period = min(SLOW_POLL_SECONDS, self.node.settings.update_interval)
        read = any(parent.rules.reads_measured for parent in self.slots.layout.slots.values())
        if read or self.ctx.now - self._load_advertised >= 0.9 * period:
            self._load_advertised = self.ctx.now
            self._advertiser.changed()

    def _await_claim(self) -> None:
        """Restarts the wait that STARTD_NOCLAIM_SHUTDOWN bounds."""
        if self.node.settings.no_claim_shutdown:
            self._after("unclaimed", self.node.settings.no_claim_shutdown, self._quit_if_unclaimed)

    def _quit_if_unclaimed(self) -> None:
        node, seconds = self.node, self.node.settings.no_claim_shutdown
        if not seconds or not self.slots.are_unclaimed or node.shutdown:
            return
        if self.slots.claims or not self._runs_known:
            self._await_claim()
            return
        self.exit_code = host.NO_CLAIM_EXIT_CODE
        self._shut_down(f"{node.machine} had no claim for {seconds:g} s (STARTD_NOCLAIM_SHUTDOWN).")

    def _shut_down(self, why: str) -> None:
        node, settings = self.node, self.node.settings
        if node.shutdown:
            return
        self.ctx.log(why)
        node.shutdown = Cause(Evicted.SHUTDOWN, why)
        self._evict_all(node.shutdown)
        longest = max(settings.shutdown_grace, settings.remove_grace)
        self._after("quit", longest + LAST_ACK_SECONDS, self._quit)
        self._after("listen", LISTEN_SECONDS, self._quit_if_unheard)

    def _quit_if_unheard(self) -> None:
        """Quits once the programs are dead and the schedd is silent: all that is left needs it."""
        heard = max(self._hello_at, self.ctx.confirmed.get(SCHEDD, self._hello_at))
        running = any(run.record.phase == "running" for run in self.runs.all.values())
        if self._runs_known and not running and self.ctx.now - heard > GIVE_UP_SECONDS:
            self.ctx.log("Stopping without the schedd, which does not answer")
            self._quit()
        else:
            self._after("listen", LISTEN_SECONDS, self._quit_if_unheard)

    def _evict_all(self, cause: Cause) -> None:
        """Vacates every job, waiting for checkpoints only if the schedd is there to commit them."""
        settings = self.node.settings
        for claim in list(self.slots.claims.values()):
            claim.close_if_idle(cause.message)
            if run := claim.run:
                may_checkpoint = self.node.linked and run.checkpointer.is_possible
                grace = settings.shutdown_grace if may_checkpoint else settings.remove_grace
                run.stopper.stop("vacate", cause, grace, by_machine=True)
        if not self.node.linked:
            self._after("unheard", settings.remove_grace + LAST_ACK_SECONDS, self._quit)

    def _quit(self) -> None:
        if not self.ctx.finished:
            self.ctx.act(starter.Quit())
            self.ctx.finished = True

    def _after(self, name: str, seconds: float, callback: Callable[[], None]) -> None:
        if name in self._timers:
            self._timers[name].cancel()
        self._timers[name] = self.ctx.after(seconds, callback)
