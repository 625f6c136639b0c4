"""Which stored checkpoints count. One counts once every node's part of it is in the spool."""

import posixpath

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model import dedicated, folders, usage, userlog
from minipool.daemons.schedd.model.actions import PruneCheckpoints, SetAside
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import Checkpoint, folders_of
from minipool.daemons.schedd.model.state import State
from minipool.protocol import execution
from minipool.protocol.codes import NODE_PLACEHOLDER, Hold, Universe
from minipool.protocol.execution import CheckpointStored, Fault
from minipool.protocol.job_ad import plan


def request(state: State, job: Job, attempt: Attempt) -> str | None:
    """Asks every node for a checkpoint now, or says why nobody would answer."""
    if (
        any(run.listening for run in attempt.runs)
        or job.get("JobUniverse") == Universe.STANDARD
        or job.ad().boolean("WantCheckpointSignal")
    ):
        for node in attempt.live_nodes():
            state.ctx.send(attempt.peer(node), execution.RequestCheckpoint(job.run_id(node)))
        return None
    if job.get("SuccessCheckpointExitCode") is not None:
        return "chooses when to checkpoint, and has no +WantCheckpointSignal by which to be asked"
    return (
        "cannot checkpoint now: it is not inside a minipool.checkpoint.Checkpointer, has no "
        "+WantCheckpointSignal, and is not in universe = standard"
    )


def on_stored(state: State, job: Job, attempt: Attempt, stored: CheckpointStored) -> None:
    if stored.sequence <= attempt.settled:
        counts = stored.sequence == attempt.committed
        answer = execution.CheckpointSettled(stored.run, stored.sequence, counts)
        state.ctx.send(attempt.peer(stored.run.node), answer)
    else:
        attempt.note_stored(stored)
        settle_if_ready(state, job, attempt)


def settle_if_ready(state: State, job: Job, attempt: Attempt) -> None:
    runs = attempt.runs
    parts = [run.stored for run in runs if run.stored is not None]
    missing = [node for node, run in enumerate(runs) if run.stored is None]
    waiting = folders.awaiting_outcome(job, attempt)  # these are over only after the others
    ended = [runs[n].over or (n in waiting and runs[n].exit is not None) for n in missing]
    if attempt.stop_mode == "vacate" and any(ended):
        _end_checkpointing(state, job, attempt)
    if not parts or not all(ended):
        return
    sequence = max(part.sequence for part in parts)
    problem = next((part.error for part in parts if part.error), None)
    if missing:
        problem = f"node {missing[0]} ended without storing its part"
        _refuse_partial_restart(state, job, attempt, missing[0])
    elif any(part.sequence != sequence for part in parts):
        problem = "its nodes stored different generations"
    elif problem is None:
        problem = folders.missing(job, attempt, "TransferCheckpoint", [p.absent for p in parts])
    attempt.settle_checkpoint(sequence, problem is None, state.ctx.wall)
    if problem is None:
        _commit(state, job, attempt, parts)
    else:
        text = f"Checkpoint {sequence} of this attempt does not count: {problem}"
        state.journal.record(job, "checkpoint_failed", text)
        state.journal.log(job, userlog.remark, runs[0].slot, text)
        job.set(LastCheckpointTime=job.changes.get("LastCheckpointTime", 0))  # it used the spool
    _prune(state, job)
    for part in parts:
        answer = execution.CheckpointSettled(part.run, part.sequence, problem is None)
        state.ctx.send(attempt.peer(part.run.node), answer)


def _end_checkpointing(state: State, job: Job, attempt: Attempt) -> None:
    """Tells the rest of a vacated gang that no checkpoint can now be complete."""
    # A node that got no signal was waiting for its first start, or for one after a checkpoint.
    idle = [run for run in attempt.runs if run.over and run.interrupted and not run.stopped]
    stuck = any(attempt.settled or not run.started for run in idle)
    kill = stuck and job.traits.universe == Universe.MPI
    for node in attempt.live_nodes():
        state.ctx.send(attempt.peer(node), execution.CheckpointsOver(job.run_id(node), kill))


def fall_back(state: State, job: Job, attempt: Attempt, damage: str) -> Fault | None:
    """Drops the damaged checkpoint for the one before it. With none, the user must decide."""
    checkpoints = job.record.checkpoints
    text = f"Checkpoint {attempt.restored} is corrupt: {damage}."
    if len(checkpoints) < 2:
        fix = f"To start afresh: minipool checkpoint --discard {job}, then minipool release {job}"
        return Fault(Hold.CHECKPOINT_FAILED, 0, f"{text} There is no earlier one. {fix}")
    job.set_checkpoints(checkpoints[:-1])
    _describe_latest(job)
    text += f" Falling back to the previous checkpoint, {checkpoints[-2].name}."
    state.journal.record(job, "requeued", text)
    state.journal.log(job, userlog.remark, attempt.runs[0].slot, text)
    _prune(state, job)
    return None


def discard(state: State, job: Job, who: str) -> None:
    text = f"Its checkpoint was discarded by {who}, so it starts from the beginning."
    if paths := _listed_in_place(job):
        state.ctx.act(SetAside(job.cluster.record.owner, paths))
        text += " Its transfer_checkpoint_files now have names that end in .discarded."
    elif job.get("CheckpointInPlace") and job.traits.universe != Universe.STANDARD:
        text = (
            f"Its checkpoint was discarded by {who}. The files that it wrote in {job.get('Iwd')} "
            "are still there: remove them, or it may resume from them."
        )
    job.set_checkpoints([])
    job.set(NumCkpts=0)
    job.unset("LastCheckpointPlatform", "CheckpointInPlace")
    state.journal.record(job, "requeued", text)
    state.journal.log(job, userlog.remark, state.settings.name, text)
    _prune(state, job)


def _listed_in_place(job: Job) -> list[str]:
    """The TransferCheckpoint files in real folders, from which the program would resume."""
    paths = {}
    procs = dedicated.node_procs(job)
    for node, sandbox in enumerate(job.record.checkpoints[-1].sandboxes):
        ad = job.ad(procs[node]).to_plain()
        for entry in () if sandbox else plan.listed(ad, "TransferCheckpoint") or ():
            path = posixpath.normpath(plan.in_iwd(ad, entry))
            if path != posixpath.normpath(ad["Iwd"]):
                paths[path.replace(NODE_PLACEHOLDER, str(node))] = True
    return list(paths)


def _describe_latest(job: Job) -> None:
    """Sets the attributes that decide where the job may restart."""
    latest = job.record.checkpoints[-1]
    job.set(LastCheckpointPlatform=latest.platforms[0])
    # With no list, the spool has none of the files in a real folder. An image has their paths.
    portable = job.get("TransferCheckpoint") and job.traits.universe != Universe.STANDARD
    if all(latest.sandboxes) or portable or not job.traits.checkpoints_files:
        job.unset("CheckpointInPlace")
    else:
        job.set(CheckpointInPlace=True)


def _note_conflicts(state: State, job: Job, attempt: Attempt, names: str) -> None:
    text = f"Its nodes checkpointed different files as {names}. Each gets its own back"
    if "nodes checkpointed" not in (told := job.ad().string("TransferNote")):
        job.set(TransferNote=f"{told}; {text}" if told else text)
        state.journal.log(job, userlog.remark, attempt.runs[0].slot, text)


def _commit(state: State, job: Job, attempt: Attempt, parts: list[CheckpointStored]) -> None:
    name = execution.checkpoint_name(attempt.number, attempt.settled)
    platforms, sandboxes = [p.platform for p in parts], [run.sandbox for run in attempt.runs]
    if conflicts := max(part.conflicts for part in parts):
        _note_conflicts(state, job, attempt, conflicts)
    latest = Checkpoint(name, platforms, sandboxes, folders_of(attempt.runs), not conflicts)
    job.set_checkpoints([*job.record.checkpoints[-1:], latest])
    job.add("NumCkpts", 1)
    job.set(LastCheckpointTime=int(state.ctx.wall))
    _describe_latest(job)
    state.journal.record(job, "checkpointed")
    size = sum(part.size for part in parts)
    state.journal.log(job, userlog.checkpointed, usage.of_attempt(attempt), size)


def _refuse_partial_restart(state: State, job: Job, attempt: Attempt, node: int) -> None:
    """Fails a gang whose ranks would restart and then wait for ever for one that has finished."""
    exit = attempt.runs[node].exit
    restarts = job.get("SuccessCheckpointExitCode") is not None
    if exit is not None and restarts and attempt.stop_mode is None and dedicated.is_mpi(job, exit):
        text = f"Node {node} finished while the others exited with checkpoint_exit_code. "
        text += "Every rank must exit with that code together."
        attempt.fail(Fault(Hold.CHECKPOINT_FAILED, 0, text))
        lifecycle.stop(state, job, "kill", None)


def _prune(state: State, job: Job) -> None:
    keep = [checkpoint.name for checkpoint in job.record.checkpoints]
    state.ctx.act(PruneCheckpoints(job.cluster.id, job.proc, keep))
