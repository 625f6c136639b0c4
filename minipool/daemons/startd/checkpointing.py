"""Takes a run's checkpoints, one at a time: asks for one, stores it, and waits until it is settled.

exit: the program exited with its checkpoint code. library: it uses `minipool.checkpoint`.
image: CRIU dumped it. sandbox: it was evicted under ON_EXIT_OR_EVICT.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from minipool.checkpoint import notes
from minipool.daemons.startd import job
from minipool.daemons.startd.launch import image_directory, state_directory
from minipool.daemons.startd.record import PendingCheckpoint
from minipool.protocol import starter, transfer
from minipool.protocol.execution import CheckpointSettled, CheckpointStored, RunListening
from minipool.protocol.job_ad import plan

if TYPE_CHECKING:
    from minipool.daemons.startd.run import Run


class RunCheckpointer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._record = run.record
        self._state = run.record.checkpoints
        self._saved_at = run.ctx.now

    @property
    def is_possible(self) -> bool:
        """Whether the job has any way to keep its work through an eviction."""
        ad = self._run.job
        return (
            self._state.library
            or job.is_standard(ad)
            or job.checkpoint_exit_code(ad) is not None
            or job.checkpoint_signal(ad) is not None
            or self._saves_sandbox()
        )

    @property
    def holds_up_exit(self) -> bool:
        return self._state.current is not None and self._is_wanted()

    def on_spawn(self) -> None:
        self._set_listening(False)
        self._state.generation = 0
        self._saved_at = self._run.ctx.now

    def resume(self) -> None:
        if self._state.current and not self._state.current.stored:
            self._store(self._state.current)

    def on_quiet(self) -> None:
        if self._is_wanted() and not self._run.staging.busy:
            self.resume()

    def tick(self) -> None:
        """Asks for the periodic checkpoint when it is due."""
        run, interval = self._run, self._state.interval
        if interval is None:
            interval = run.node.settings.checkpoint_interval
        interval = run.job.real("CheckpointInterval", interval)
        if 0 < interval <= run.ctx.now - self._saved_at and self._record.suspended_at is None:
            self.ask()

    def ask(self) -> None:
        """Asks for a checkpoint after which the program goes on. One under way serves as well."""
        run, state = self._run, self._state
        if self._record.phase != "running" or self._record.stop or state.current or state.dumping:
            return
        self._saved_at = run.ctx.now
        if job.is_standard(run.job):
            self._dump(final=False)
        elif number := job.checkpoint_signal(run.job):
            run.ctx.act(starter.Signal(run.id, number))
        else:
            self._tell(notes.WANTED, notes.Wanted(state.generation + 1, final=False))

    def ask_final(self) -> bool:
        """Asks for a checkpoint before a vacate's soft signal. False if there is nobody to ask."""
        state = self._state
        if job.is_standard(self._run.job):
            if not state.current and not state.dumping:
                self._dump(final=True)
            return True
        if state.library:
            self._tell(notes.WANTED, notes.Wanted(state.generation + 1, final=True))
        return state.library

    def release(self) -> None:
        """Lets a program that is waiting for its part to be stored go on."""
        if self._record.phase != "running":
            return
        if self._state.frozen:
            self._state.frozen = False
            self._run.stopper.send_suspension()
        elif self._state.generation:
            self._tell(notes.RELEASE, self._state.generation)

    def on_note(self, note: starter.FromJob) -> None:
        if self._record.phase != "running" or job.is_standard(self._run.job):
            return
        try:
            if note.topic == notes.LISTENING:
                self._on_listening(msgspec.msgpack.decode(note.payload, type=notes.Listening))
            elif note.topic == notes.SAVED:
                self._on_saved(msgspec.msgpack.decode(note.payload, type=notes.Saved))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._run.ctx.log(f"Ignored a malformed note from job {self._run.id}: {error}")

    def on_dumped(self, dumped: starter.Dumped) -> None:
        state = self._state
        awaited = image_directory(self._run.paths, state.sequence + 1)
        if state.dumping and dumped.directory == awaited and self._record.phase == "running":
            taken, state.dumping = state.dumping, None
            taken.error = dumped.error
            self._begin(taken)

    def on_exit(self, ended: starter.Ended, was_stopped: bool) -> None:
        """Tells a checkpoint from an eviction, and both from the job's own end."""
        run, record, exit = self._run, self._record, ended.exit
        asked = bool(ended.signals) and job.checkpoint_signal(run.job) in ended.signals
        if exit and ended.stopped is None and job.is_checkpoint_exit(run.job, exit, asked):
            record.restart = True
            self._begin(PendingCheckpoint("exit"))
            if not record.stop:
                run.claim.evict_if_retiring()
        elif was_stopped:
            run.stopper.mark_evicted()
            if exit and ended.stopped is None and self._saves_sandbox():
                self._begin(PendingCheckpoint("sandbox"))
        elif exit and asked:
            record.fault = job.missed_checkpoint(exit)

    def on_stored(self, part: transfer.PartStored) -> None:
        if self._run.staging.completes(transfer.StoreCheckpoint):
            self._record.bytes_sent += part.size
            self._report(part)
            self._run.proceed()

    def on_settled(self, settled: CheckpointSettled) -> None:
        run, state, taken = self._run, self._state, self._state.current
        if taken is None or taken.stored is None or settled.sequence != state.sequence:
            return
        state.current, self._saved_at = None, run.ctx.now
        if settled.committed and taken.kind == "exit" and self._record.order.refreshes:
            self._record.refresh = settled.sequence
        run.mark_changed()
        if taken.final and self._record.stop and not self._record.stop.signal:
            run.stopper.signal()
        elif taken.final or self._record.order.guest:
            self.release()
        if waiting := state.waiting:
            state.waiting = None
            self._begin(waiting)
        elif taken.kind == "image" and not taken.final and self._is_vacating():
            self.ask_final()
        run.proceed()

    def _on_listening(self, note: notes.Listening) -> None:
        self._set_listening(note.active)
        self._state.interval, self._state.has_own = note.interval, True
        self._run.mark_changed()
        if not note.active:
            self._run.stopper.signal()

    def _set_listening(self, active: bool) -> None:
        if active != self._state.library:
            self._state.library = active
            self._run.node.tell_schedd(RunListening(self._run.id, active))

    def _on_saved(self, note: notes.Saved) -> None:
        if note.generation > self._state.generation:
            self._state.generation = note.generation
            self._begin(PendingCheckpoint("library", note.final, note.error))

    def _dump(self, final: bool) -> None:
        run, state = self._run, self._state
        state.dumping = PendingCheckpoint("image", final)
        if not final:  # what it printed before the image was stored would be printed again
            state.frozen = True
            run.stopper.send_suspension()
        run.mark_changed()
        run.ctx.act(starter.Dump(run.id, image_directory(run.paths, state.sequence + 1), final))

    def _begin(self, taken: PendingCheckpoint) -> None:
        state = self._state
        self._run.mark_changed()
        if not self._is_wanted():
            self.release()
        elif state.current:
            state.waiting = taken
        else:
            state.current, taken.platform = taken, self._run.node.platform
            state.sequence += 1
            if taken.error:
                self._report(transfer.PartStored(self._run.id, state.sequence, error=taken.error))
            else:
                self._store(taken)

    def _store(self, taken: PendingCheckpoint) -> None:
        run, sequence = self._run, self._state.sequence
        if not run.is_quiet_for(sequence):
            return
        order = transfer.StoreCheckpoint(run.site, sequence, taken.platform, "listed")
        if self._record.order.guest:
            order.files = "none"
        if taken.kind == "image":
            order.files, order.side = "none", image_directory(run.paths, sequence)
        elif self._state.has_own:
            order.side = state_directory(run.paths)
        run.staging.order(order)

    def _report(self, part: transfer.PartStored) -> None:
        run, taken = self._run, self._state.current
        assert taken is not None
        taken.stored = CheckpointStored(
            run.id,
            self._state.sequence,
            taken.platform,
            part.size,
            part.error,
            part.absent,
            part.conflicts,
        )
        run.mark_changed()
        run.node.tell_schedd(taken.stored)
        if not (taken.final or self._record.order.guest):  # a guest's files are yet to be taken
            self.release()

    def _saves_sandbox(self) -> bool:
        """Whether an eviction saves the sandbox: never over a checkpoint of the program's own."""
        ad = self._run.job
        makes_own = self._state.has_own or job.checkpoint_exit_code(ad) is not None
        if makes_own or job.is_standard(ad) or job.checkpoint_signal(ad):
            return False
        return plan.saves_on_eviction(ad)

    def _is_wanted(self) -> bool:
        return self._record.stop is None or self._record.stop.mode == "vacate"

    def _is_vacating(self) -> bool:
        stop = self._record.stop
        return bool(stop and stop.mode == "vacate") and self._record.phase == "running"

    def _tell(self, topic: str, note: object) -> None:
        self._run.ctx.act(starter.ToJob(self._run.id, topic, msgspec.msgpack.encode(note)))
