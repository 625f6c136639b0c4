"""One run's life: preparing, staging in, running, exited, staging out, ended.

A run that exited for a checkpoint goes back to running. Its `stopper` ends one early, and its
`checkpointer` takes its checkpoints.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from minipool.daemons.startd.checkpointing import RunCheckpointer
from minipool.daemons.startd.job import is_standard, memory_fault, show_usage
from minipool.daemons.startd.launch import Launcher, image_directory, state_directory
from minipool.daemons.startd.record import RunState
from minipool.daemons.startd.staging import Staging
from minipool.daemons.startd.stopping import Stopper
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.protocol import execution, starter, transfer
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold
from minipool.protocol.execution import Fault, Usage
from minipool.protocol.ids import SCHEDD
from minipool.protocol.job_ad import plan
from minipool.protocol.message import Message
from minipool.runtime.core.context import Timer

if TYPE_CHECKING:
    from minipool.daemons.startd.claim import StartdClaim

# On a claim whose last job was this short, a start is reported this late, or with the job's end.
# That spares the schedd a turn and a commit for each job.
SHORT_JOB_SECONDS = 0.02
USAGE_REPORT_SECONDS = 5.0
USAGE_REPORT_GROWTH = 1.1
USAGE_REPORT_CPUS = 0.25
LEAST_RATE_SECONDS = 0.5  # figures that come closer together were delayed, or are replayed


class Run:
    def __init__(
        self, claim: StartdClaim, launcher: Launcher, record: RunState, job: ClassAd
    ) -> None:
        self.claim = claim
        self.node = node = claim.node
        self.ctx = node.ctx
        self.record = record
        self.id = record.order.run
        self.job = job
        self.paths = starter.run_paths(node.host.node_directory, self.id)
        self.staging = Staging(node.ctx, self.id)
        self.checkpointer = RunCheckpointer(self)
        self.stopper = Stopper(self)
        self._launcher = launcher
        self._start_report: Timer | None = None
        self._reported_usage: tuple[float, Usage] | None = None
        self._measured_at = node.ctx.now
        self._is_prepared = False
        self._starts_allowed = 0 if record.order.guest else execution.ALL_CHECKPOINTS
        self._quiet_for = 0 if record.order.awaits_quiet else execution.ALL_CHECKPOINTS
        self._gang_succeeded = None if record.order.awaits_outcome else True

    @cached_property
    def site(self) -> transfer.Site:
        return self._launcher.site(self.record.order, self.job, self.paths)

    @property
    def has_work_left(self) -> bool:
        """Whether its program runs, or is yet to."""
        record = self.record
        return record.phase in ("preparing", "staging_in", "running") or (
            record.phase == "exited" and record.restart
        )

    @property
    def asleep_seconds(self) -> int:
        """How much of the time since its start, by `Context.now`, the host has slept."""
        before = self.record.asleep_before
        return 0 if before is None else max(0, int(self.ctx.asleep - before))

    def mark_changed(self) -> None:
        self.node.changed_records[self.id] = self.record

    def start(self) -> None:
        order = self.record.order
        lease_until = self.ctx.confirmed.get(SCHEDD, self.ctx.now) + order.lease
        if order.checkpoint or order.guest or (order.sandbox and plan.inputs(self.site.ad)):
            setup = self._launcher.setup(self.record, self.job, lease_until)
            self.ctx.act(starter.Prepare(self.id, setup))
        else:
            self._spawn(lease_until)

    def resume(self) -> None:
        """Redoes what a restart of the startd cut short, before the starter's replay."""
        record = self.record
        if record.phase == "staging_in":
            self._stage_in()
        elif record.phase == "staging_out":
            self._stage_out()
        elif record.phase == "ended":
            self._end()
        elif not self.stopper.discards:
            if record.has_begun and record.order.sandbox:
                self.staging.stream(self.site)
            self.checkpointer.resume()
        if record.phase == "running":
            self._bridge()
        self.stopper.resume()
        self.proceed()

    def reports(self) -> list[Message]:
        """The latest report of every kind, for a schedd that may have missed them."""
        record, save = self.record, self.record.checkpoints.current
        found: list[Message] = []
        if record.has_begun:
            found.append(self._started())
        if record.phase == "ended":
            return [*found, self._result()]
        if record.has_begun:
            found.append(execution.RunUsage(self.id, self._completed(record.usage)))
            found.append(execution.RunSuspended(self.id, record.suspended_by_policy))
            found.append(execution.RunListening(self.id, record.checkpoints.library))
        if record.stop and record.stop.by_machine:
            found.append(execution.RunEvicting(self.id, record.stop.cause))
        if save and save.stored:
            found.append(save.stored)
        return found + self._gang_exit()

    def on_prepared(self) -> None:
        record, self._is_prepared = self.record, True
        if record.phase != "preparing" or (record.order.guest and record.shared_scratch is None):
            return
        if record.order.guest and not record.order.checkpoint:
            self.mark_changed()
            self._spawn()
        else:
            self._stage_in()

    def on_folder_ready(self, ready: execution.FolderReady) -> None:
        self.record.shared_scratch = ready.scratch
        self._starts_allowed = max(self._starts_allowed, ready.serial)
        if self._is_prepared:
            self.on_prepared()
        self.proceed()

    def on_folder_quiet(self, quiet: execution.FolderQuiet) -> None:
        self._quiet_for = max(self._quiet_for, quiet.sequence)
        self.checkpointer.on_quiet()
        self.proceed()

    def on_gang_outcome(self, outcome: execution.GangOutcome) -> None:
        self._gang_succeeded = outcome.succeeded
        self.proceed()

    def is_quiet_for(self, sequence: int) -> bool:
        """Whether no other node will write to its folder before that checkpoint is settled."""
        return self._quiet_for >= sequence

    def on_staged_in(self, result: transfer.StagedIn) -> None:
        if not self.staging.completes(transfer.StageIn):
            return
        record = self.record
        if record.refresh:
            record.refresh, record.fault, record.restart = 0, result.fault, not result.fault
            self.mark_changed()
            self.proceed()
            return
        record.bytes_received, record.checkpoints.has_own = result.size, result.has_side
        record.fault, record.corrupt_checkpoint = result.fault, result.corrupt_checkpoint
        self.mark_changed()
        if result.fault or result.corrupt_checkpoint:
            self._end()
        else:
            self._spawn()

    def on_spawned(self, spawned: starter.Spawned) -> None:
        record = self.record
        if record.phase != "running" or spawned.serial != record.serial:
            return
        if not record.has_begun:
            record.has_begun = True
            if self.claim.runs_short_jobs:
                self._start_report = self.ctx.after(SHORT_JOB_SECONDS, self._report_start)
            else:
                self._report_start()
        elif record.order.awaits_quiet:
            self._report_start()
        if record.order.sandbox and not self.stopper.discards:
            self.staging.stream(self.site)

    def on_measured(self, usage: Usage) -> None:
        record, now = self.record, self.ctx.now
        if record.phase != "running":
            return
        seconds = self._take_usage(usage)
        if now - self._measured_at >= LEAST_RATE_SECONDS:
            usage.cpus_now = round(seconds / (now - self._measured_at), 2)
            self.claim.slot.ad["CpusUsage"] = usage.cpus_now
        self._measured_at = now
        show_usage(self.job, usage)
        self.claim.slot.ad.update(usage.gpu_attributes())
        then, reported = self._reported_usage or (now, Usage(memory_kb=-1))
        grown = usage.memory_kb > reported.memory_kb * USAGE_REPORT_GROWTH
        changed = abs((usage.cpus_now or 0) - (reported.cpus_now or 0)) >= USAGE_REPORT_CPUS
        if grown or changed or now - then >= USAGE_REPORT_SECONDS:
            self._reported_usage = (now, usage)
            self.node.tell_schedd(execution.RunUsage(self.id, usage))
        if 0 < self._launcher.memory_limit_kb(self.job) < usage.memory_kb:
            self.stopper.kill_and_hold(memory_fault(self.job, self.claim.slot.ad, usage.memory_kb))

    def on_ended(self, ended: starter.Ended) -> None:
        record = self.record
        if record.phase not in ("preparing", "staging_in", "running"):
            return
        if 0 < ended.serial < record.serial:
            return
        if record.phase == "staging_in":
            self.staging.cancel()
        if self._start_report and self._start_report.pending:
            self._start_report.cancel()
            self._report_start()
        record.phase, record.exit, record.fault = "exited", ended.exit, ended.fault
        record.corrupt_checkpoint = ended.bad_image
        self._take_usage(ended.usage)
        if ended.stopped == "lease":
            self.stopper.stop("kill", self._lease_expiry(), 0)
        elif ended.stopped == "memory":
            used = max(ended.usage.memory_kb, self._launcher.memory_limit_kb(self.job))
            record.fault = memory_fault(self.job, self.claim.slot.ad, used)
        elif not ended.fault and not ended.bad_image:
            self.checkpointer.on_exit(ended, self.stopper.took_effect(ended))
        if record.checkpoints.sequence or record.stop or record.serial > 1:
            self.mark_changed()
        self.proceed()
        if record.order.gang:
            for report in self._gang_exit():
                self.node.tell_schedd(report)

    def on_staged_out(self, result: transfer.StagedOut) -> None:
        if self.staging.completes(transfer.StageOut):
            record = self.record
            record.bytes_sent += result.size
            record.fault, record.absent = record.fault or result.fault, result.absent
            self.mark_changed()
            self._end()

    def on_cancelled(self) -> None:
        if self.staging.completes(transfer.Cancel):
            self.proceed()

    def need_bridge(self) -> None:
        self.record.has_bridge = True
        self.mark_changed()
        self._bridge()

    def proceed(self) -> None:
        """Takes an exited run onward, once nothing holds it up."""
        record = self.record
        if record.phase != "exited" or self.staging.busy or self.checkpointer.holds_up_exit:
            return
        if record.restart and not record.stop:
            self._start_again()
            return
        if record.restart:
            self.stopper.mark_evicted()
        if not (record.order.sandbox and record.has_begun) or self.stopper.discards:
            self._end()
        # Only this run's end tells the schedd of a fault, and so stops the other nodes.
        elif record.fault or self.is_quiet_for(record.checkpoints.sequence + 1):
            self._stage_out()

    def _start_again(self) -> None:
        record = self.record
        if record.refresh:
            self.staging.order(transfer.StageIn(self.site, refresh=record.refresh))
        elif record.serial < self._starts_allowed:
            self.mark_changed()
            self._spawn()

    def _spawn(self, lease_until: float | None = None) -> None:
        """Starts the program. With a lease, the run is new to the starter."""
        record = self.record
        site = self.site if record.order.sandbox else None
        try:
            program = self._launcher.program(record, self.job, self.paths, site)
        except MinipoolError as error:
            record.fault = Fault(Hold.CANNOT_START, 0, f"Bad arguments or environment: {error}")
            self._end()
            return
        record.phase, record.restart, record.exit = "running", False, None
        record.serial += 1
        setup = None if lease_until is None else self._launcher.setup(record, self.job, lease_until)
        self.ctx.act(starter.Spawn(self.id, program, setup, record.serial))
        self._bridge()
        if record.suspended_at is not None:
            self.stopper.send_suspension()
        self.checkpointer.on_spawn()

    def _bridge(self) -> None:
        if self.record.has_bridge or ((client := self._launcher.client) and not client.direct):
            self.staging.bridge()

    def _stage_in(self) -> None:
        self.record.phase = "staging_in"
        if self.record.order.guest:
            self.mark_changed()
        paths = self.paths
        side = image_directory(paths, 0) if is_standard(self.job) else state_directory(paths)
        self.staging.order(transfer.StageIn(self.site, self.record.order.checkpoint, side))

    def _stage_out(self) -> None:
        record = self.record
        if record.stop and record.stop.mode == "finish" and record.evicted:
            files = True
        elif record.exit is None or record.evicted or record.fault:
            files = False
        else:
            files = plan.wants_outputs(self.job, record.exit)
        if files and self._gang_succeeded is None:
            record.phase = "exited"  # also after a restart, when the schedd tells it again
            return
        record.phase = "staging_out"
        self.mark_changed()
        files = bool(files and self._gang_succeeded) and not record.order.guest
        self.staging.order(transfer.StageOut(self.site, files))

    def _end(self) -> None:
        self.record.phase = "ended"
        self.stopper.disarm()
        self.claim.on_run_end(self)
        self.node.tell_schedd(self._result())

    def _take_usage(self, usage: Usage) -> float:
        """Records a measurement. Returns the processor time used since the last."""
        before, self.record.usage = self.record.usage, self._completed(usage)
        seconds = usage.user_seconds + usage.system_seconds
        seconds = max(0.0, seconds - before.user_seconds - before.system_seconds)
        self.node.cpu_seconds += seconds
        return seconds

    def _completed(self, usage: Usage) -> Usage:
        """Adds to the starter's measurement what only the startd knows."""
        usage.asleep_seconds = self.asleep_seconds
        if use := self.record.gpu_use:
            usage.gpus = round(use.busy_seconds / use.seconds, 3) if use.seconds else None
            usage.gpu_memory_mb = use.memory_mb
        return usage

    def _report_start(self) -> None:
        self.node.tell_schedd(self._started())

    def _started(self) -> execution.RunStarted:
        record = self.record
        return execution.RunStarted(
            self.id, self.paths.scratch, record.bytes_received, record.serial
        )

    def _gang_exit(self) -> list[Message]:
        record = self.record
        by_itself = not (record.restart or record.evicted or record.fault)
        if record.order.gang and record.exit and by_itself and record.phase != "ended":
            return [execution.RunExited(self.id, record.exit)]
        return []

    def _result(self) -> execution.RunEnded:
        record = self.record
        return execution.RunEnded(
            self.id,
            record.exit,
            record.usage,
            self.claim.is_open,
            record.evicted,
            record.fault,
            None,
            record.corrupt_checkpoint,
            record.bytes_sent,
            self.stopper.outcome(),
            record.absent,
        )

    def _lease_expiry(self) -> Cause:
        return Cause(
            Evicted.LEASE_EXPIRED,
            f"{self.node.machine} was out of touch with the schedd for the job's whole lease of "
            f"{self.record.order.lease:g} s, so it stopped the job.",
            "Check the network, or raise job_lease_duration.",
        )
