"""One claim: its slot, the run on it, and that run's retirement."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from minipool.daemons.startd import policy
from minipool.daemons.startd import slot as states
from minipool.daemons.startd.advertiser import LAZY_SECONDS, PROMPT_SECONDS, Advertiser
from minipool.daemons.startd.host import Reservation
from minipool.daemons.startd.launch import Launcher
from minipool.daemons.startd.record import Grant, RunState
from minipool.daemons.startd.run import SHORT_JOB_SECONDS, Run
from minipool.daemons.startd.slot import Slot
from minipool.languages.classad import ClassAd
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Cause
from minipool.protocol.execution import Activate, ClaimClosed
from minipool.runtime.core.context import Timer

if TYPE_CHECKING:
    from minipool.daemons.startd.layout import ConfiguredSlot


class StartdClaim:
    def __init__(
        self,
        grant: Grant,
        slot: Slot,
        advertiser: Advertiser,
        on_close: Callable[[StartdClaim], None],
    ) -> None:
        self.grant = grant
        self.slot = slot
        self.node = slot.node
        self.run: Run | None = None  # only while it is live
        self.is_open = True
        self.runs_short_jobs = False
        self.closing: str | None = None  # why it will take no further job
        self._last_job: ClassAd | None = None
        self._advertiser = advertiser
        self._on_close = on_close
        self._launcher: Launcher | None = None
        self._reservation: Reservation | None = None
        self._jobs = 0
        self._granted_at = self.node.ctx.now
        self._retirement: Timer | None = None
        claim = grant.claim
        slot.ad.update(
            {"ClaimName": claim.id, "RemoteUser": claim.submitter, "CurrentRank": claim.rank}
        )

    @property
    def is_advertised(self) -> bool:
        return self.grant.claim.slot != SUBMIT_SIDE_SLOT

    def reserve_port(self) -> int:
        """A port that is this claim's own until it closes, or 0."""
        if (reserve := self.node.host.reserve_port) is None:
            return 0
        self._reservation = self._reservation or reserve()
        return self._reservation.port

    def activate(self, order: Activate, parent: ConfiguredSlot | None) -> Run | str:
        """Starts a run. Returns it, or why the slot turns it down."""
        if order.shared is not None:
            try:
                self._launcher = Launcher(self.node, self.slot, self.grant, order.shared)
            except OSError as error:  # no uid is left for its owner
                return str(error.strerror)
        if self._launcher is None:
            return "the claim has not been sent the job's ad"
        order.shared = self._launcher.shared
        job = self._launcher.job(order.own)
        # A dynamic slot is smaller than the one that was matched, which START may mind.
        admitted = self.slot.holds("Requirements", job)
        if not admitted and not (parent and parent.admits_again(self.grant, job)):
            return self.slot.refusal(job) or "its START is false"
        ctx = self.node.ctx
        asleep = None if self.node.host.submit_side else ctx.asleep  # the schedd knows its own
        record = RunState(self.grant, order, ctx.wall, ctx.now, asleep_before=asleep)
        run = self._new_run(record, self._launcher, job)
        run.start()
        return run

    def adopt(self, record: RunState) -> Run:
        """Takes over a run of the startd before this one."""
        self.closing = "the startd has restarted"
        launcher = Launcher(self.node, self.slot, self.grant, record.order.shared or {})
        job = launcher.job(record.order.own)
        self.show_owner(job)
        return self._new_run(record, launcher, job)

    def show_owner(self, job: ClassAd) -> None:
        self._last_job = job
        self.slot.ad["RemoteOwner"] = job.string("User") or job.string("Owner")

    def on_run_end(self, run: Run) -> None:
        if run is not self.run:
            return
        self.run = None
        record = run.record
        self.runs_short_jobs = self.node.ctx.now - record.since < SHORT_JOB_SECONDS
        if self._retirement:
            self._retirement.cancel()
        if record.stop and record.stop.mode != "finish":
            self.close(record.stop.cause.message)
        elif reason := self._reason_to_close(record.retiring):
            self.close(reason)
        else:
            for name in states.JOB_ATTRIBUTES:
                del self.slot.ad[name]
            self._enter(states.IDLE, f"job {run.id.cluster}.{run.id.proc} ended")

    def close(self, reason: str) -> None:
        self.is_open = False
        if self._reservation is not None:
            self._reservation.close()
        self.slot.enter(states.UNCLAIMED, reason)
        self._on_close(self)

    def close_if_idle(self, reason: str) -> None:
        if self.run is None and self.is_open:
            self.node.tell_schedd(ClaimClosed(self.grant.claim.id, reason))
            self.close(reason)

    def release(self) -> None:
        self.closing = "the schedd released the claim"
        if self.run is None:
            self.close(self.closing)

    def poll(self) -> None:
        self.slot.latch()
        if self.run:
            ran = self.node.ctx.now - self.run.record.since - self.run.asleep_seconds
            self.slot.ad["TotalJobRunTime"] = max(0, int(ran))
            policy.poll(self.run)
            self.schedule_vacate()
        elif reason := self._worklife_over():
            self.close_if_idle(reason)
        elif self.slot.holds("IsOwner", self._last_job):
            self.close_if_idle(self.slot.explain("IsOwner", self._last_job))

    def retire(self, cause: Cause) -> None:
        if self.run and not self.run.record.retiring:
            self.run.record.retiring = cause
            self.run.mark_changed()
            self.show_activity(cause.message)

    def evict_if_retiring(self) -> None:
        if self.run and (cause := self._retiring()):
            self.run.stopper.stop("vacate", cause, policy.vacate_time(self.run), by_machine=True)

    def schedule_vacate(self) -> None:
        """Times the vacate of a retiring job, so that it is over when the retirement is."""
        if self._retirement:
            self._retirement.cancel()
        run = self.run
        if run is None or not run.has_work_left or run.record.stop or not self._retiring():
            return
        wait = policy.retirement_left(run) - policy.vacate_time(run)
        if wait < 0.001:
            self.evict_if_retiring()
        elif run.record.suspended_at is None:
            self._retirement = self.node.ctx.after(wait, self.schedule_vacate)

    def show_activity(self, why: str) -> None:
        """Brings the slot's state into line with its run."""
        if self.run is None:
            return
        record = self.run.record
        if record.stop and record.stop.mode != "finish":
            state = states.KILLING if record.stop.killed else states.VACATING
        elif record.suspended_at is not None:
            state = states.SUSPENDED
        else:
            state = states.RETIRING if self._retiring() else states.BUSY
        if self.slot.enter(state, why):
            self._advertiser.changed()
        self.schedule_vacate()

    def _new_run(self, record: RunState, launcher: Launcher, job: ClassAd) -> Run:
        if not record.order.sandbox:  # the files that the submit counted are not copied here
            job["DiskUsage"] = record.usage.disk_kb
        self.run = run = Run(self, launcher, record, job)
        self._last_job = job
        self._jobs += 1
        ad, name = self.slot.ad, f"{run.id.cluster}.{run.id.proc}"
        ad["JobId"], ad["JobStart"] = name, int(record.started)
        self._enter(states.BUSY, f"job {name} started")
        return run

    def _enter(self, state: states.State, why: str) -> None:
        self.slot.enter(state, why)
        self._advertiser.changed(LAZY_SECONDS if self._jobs > 1 else PROMPT_SECONDS)

    def _retiring(self) -> Cause | None:
        drain = self.node.draining if self.is_advertised else None
        return (self.run and self.run.record.retiring) or drain

    def _reason_to_close(self, retired: Cause | None) -> str | None:
        if cause := retired or self._retiring() or self.node.shutdown:
            return cause.message
        if not self.node.linked:
            return "the schedd is out of touch"
        return self.closing or self._worklife_over()

    def _worklife_over(self) -> str | None:
        worklife = self.node.settings.claim_worklife
        if self._jobs and 0 <= worklife <= self.node.ctx.now - self._granted_at:
            return f"its CLAIM_WORKLIFE of {worklife} s is over"
        return None
