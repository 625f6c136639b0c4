"""Suspends a run, or ends it early: a last checkpoint, the soft signal, and then SIGKILL."""

from __future__ import annotations

from signal import Signals
from typing import TYPE_CHECKING, get_args

from minipool.daemons.startd.job import checkpoint_signal, soft_signal
from minipool.daemons.startd.record import Stop, StopMode
from minipool.protocol import execution, starter
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.execution import Fault
from minipool.runtime.core.context import Timer

if TYPE_CHECKING:
    from minipool.daemons.startd.run import Run

_severity = get_args(StopMode).index
_SIGNAL_ATTRIBUTES = {"hold": "HoldKillSig", "remove": "RemoveKillSig"}


class Stopper:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._record = run.record
        self._timer: Timer | None = None

    @property
    def discards(self) -> bool:
        """Whether nothing of the run is to be kept."""
        return self._record.stop is not None and self._record.stop.mode == "kill"

    def suspend_for_schedd(self, suspended: bool) -> None:
        if suspended != self._record.suspended_by_schedd:
            self._record.suspended_by_schedd = suspended
            verb = "suspend" if suspended else "continue"
            self._apply_suspension(f"the schedd asked to {verb} the job")

    def suspend_for_policy(self, cause: Cause | None, why: str) -> None:
        self._record.suspended_by_policy = cause
        self._run.node.tell_schedd(execution.RunSuspended(self._run.id, cause))
        self._apply_suspension(why)

    def send_suspension(self) -> None:
        suspended = self._record.suspended_at is not None or self._record.checkpoints.frozen
        self._run.ctx.act(starter.Suspend(self._run.id, suspended))

    def stop(self, mode: StopMode, cause: Cause, grace: float, *, by_machine: bool = False) -> None:
        """Ends the run, with SIGKILL after `grace` seconds. A repeat can only make it harsher."""
        run, record = self._run, self._record
        if record.phase == "ended":
            return
        if not run.has_work_left and mode not in ("remove", "kill") and not record.stop:
            return  # it has ended by itself, and its result is on the way
        deadline = run.ctx.now + grace
        stop = record.stop
        if stop is None:
            stop = record.stop = Stop(mode, cause, deadline, by_machine)
            if by_machine:
                run.node.tell_schedd(execution.RunEvicting(run.id, cause))
        elif _severity(mode) > _severity(stop.mode):
            stop.mode, stop.cause = mode, cause
        stop.deadline = min(stop.deadline, deadline)
        run.mark_changed()
        if record.phase == "running":
            self._stop_program(stop)
        self._apply_suspension(stop.cause.message)
        self._cut_staging(stop)
        run.proceed()

    def kill_and_hold(self, fault: Fault) -> None:
        """Kills the program, and has the job held."""
        if not (self._record.stop and self._record.stop.killed):
            self._record.fault_if_stopped = fault
            self.stop("hold", Cause(Evicted.HELD, fault.message), 0)

    def on_starter_lost(self, cause: Cause) -> None:
        """Ends a run whose processes and directory are gone with the starter."""
        if self._record.phase == "running":
            self._record.phase = "exited"
        self._record.fault = self._record.fault_if_stopped = None
        self.stop("kill", cause, 0)

    def signal(self) -> None:
        """Sends the soft signal, once. A program that waits in the library is let go, to act."""
        run, stop = self._run, self._record.stop
        if stop is None or stop.signal or stop.killed or self._record.phase != "running":
            return
        to_save = stop.mode == "vacate" and "KillSig" not in run.job and checkpoint_signal(run.job)
        stop.signal = to_save or soft_signal(run.job, _SIGNAL_ATTRIBUTES.get(stop.mode, "KillSig"))
        run.mark_changed()
        seconds = stop.deadline - run.ctx.now
        run.ctx.act(starter.Signal(run.id, stop.signal, seconds=seconds, stops=True))
        run.checkpointer.release()

    def on_checkpoints_over(self, kill: bool) -> None:
        if kill:
            self.kill("another node of its gang was vacated before it started")
        else:
            self.signal()

    def kill(self, why: str) -> None:
        run, stop = self._run, self._record.stop
        if stop is not None and not stop.killed and self._record.phase == "running":
            stop.killed = True
            run.mark_changed()
            run.ctx.act(starter.Kill(run.id))
            run.claim.show_activity(why)

    def took_effect(self, ended: starter.Ended) -> bool:
        """Whether the stop ended the program: not if it had ended before anything reached it."""
        stop = self._record.stop
        return stop is not None and (ended.stopped == "kill" or stop.signal in ended.signals)

    def outcome(self) -> execution.Stopped | None:
        record, stop = self._record, self._record.stop
        if not (stop and stop.signal and record.evicted and record.exit):
            return None
        killed = stop.killed and record.exit.signal == Signals.SIGKILL
        return execution.Stopped(stop.signal, None if killed else record.exit)

    def mark_evicted(self) -> None:
        record = self._record
        assert record.stop is not None
        if record.fault_if_stopped:
            record.fault = record.fault_if_stopped
        else:
            record.evicted = record.stop.cause

    def resume(self) -> None:
        if self._record.stop and self._record.phase == "running":
            self._arm(self._record.stop)

    def disarm(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _arm(self, stop: Stop) -> None:
        self.disarm()
        ctx = self._run.ctx
        self._timer = ctx.after(stop.deadline - ctx.now, lambda: self.kill("its time is up"))

    def _stop_program(self, stop: Stop) -> None:
        if stop.deadline <= self._run.ctx.now:
            self.kill(stop.cause.message)
            return
        self._arm(stop)
        self._apply_suspension(stop.cause.message)
        if stop.mode != "vacate" or not self._run.checkpointer.ask_final():
            self.signal()

    def _cut_staging(self, stop: Stop) -> None:
        record = self._record
        unstarted = record.phase in ("preparing", "staging_in")
        if stop.mode == "remove" and record.phase == "staging_out" and not record.evicted:
            stop.mode = "kill"  # nobody wants the outputs of a removed job
        if unstarted or stop.mode == "kill":
            self._run.staging.cancel()
            if record.phase != "running":
                record.phase = "exited"
                self.mark_evicted()

    def _apply_suspension(self, why: str) -> None:
        """Suspends or continues the run. One that is being stopped must be awake for its signal."""
        run, record = self._run, self._record
        is_asked = record.suspended_by_schedd or bool(record.suspended_by_policy)
        suspended = is_asked and not record.stop
        if suspended != (record.suspended_at is not None):
            if record.suspended_at is not None:
                record.since += run.ctx.now - record.suspended_at
            record.suspended_at = run.ctx.now if suspended else None
            if record.phase == "running":
                self.send_suspension()
        run.mark_changed()
        run.claim.show_activity(why)
