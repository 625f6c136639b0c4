"""Starts an attempt of a job on claims that are in hand."""

import posixpath

from minipool.daemons.schedd.handlers import lifecycle, output
from minipool.daemons.schedd.model import dedicated, folders
from minipool.daemons.schedd.model.actions import EmptyFiles
from minipool.daemons.schedd.model.claims import Held
from minipool.daemons.schedd.model.queue import Job
from minipool.daemons.schedd.model.records import Attempt, Seat, Stage
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.traits import late_bound
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.macros.matchtime import expand_match_time
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Hold, Status, Universe
from minipool.protocol.execution import Activate, Fault, GangNode
from minipool.protocol.message import Ad


def launch(state: State, job: Job, claims: list[Held]) -> bool:
    """False if the job was held instead, which leaves the claims unused."""
    cluster, record = job.cluster, job.record
    procs = dedicated.node_procs(job) if cluster.is_gang else [job.proc]
    try:
        seats = [_seat(state, job, node, proc, claims[node]) for node, proc in enumerate(procs)]
    except MinipoolError as error:
        lifecycle.hold(state, job, Fault(Hold.CANNOT_START, 0, str(error)))
        return False
    checkpoint = record.checkpoints[-1].name if record.checkpoints else None
    record.attempts += 1
    record.attempt = Attempt(record.attempts, seats, state.ctx.wall, job.traits.lease, checkpoint)
    if checkpoint or job.traits.checkpoints_files:
        folders.suit_checkpoints(job, seats)
    if cluster.is_gang:
        folders.share(job, record.attempt, [state.claims.machines[s.claim.machine] for s in seats])
    _mark_running(state, job, seats)
    gang = [_gang_node(state, job, seat) for seat in seats] if cluster.is_gang else None
    if job.get("OutputMode") == "append":
        output.note_start(state, job, _output_paths(job, seats))
    else:
        record.spans = None
    if gang and checkpoint is None and record.spans is None:
        state.ctx.act(EmptyFiles(cluster.record.owner, _output_paths(job, seats)))
    _activate(state, job, record.attempt, claims, gang)
    return True


def _activate(
    state: State, job: Job, attempt: Attempt, claims: list[Held], gang: list[GangNode] | None
) -> None:
    cluster, record = job.cluster, job.record
    awaiting = folders.awaited(attempt) if gang else ()
    refreshing = folders.refreshing(attempt) if gang else ()
    for node, (seat, held) in enumerate(zip(attempt.seats, claims, strict=True)):
        run = job.run_id(node)
        own = cluster.record.own_ad(seat.proc, record.changes)
        own.update(seat.overlay)
        shared = None if held.shared_cluster == cluster.id else cluster.record.ad
        held.shared_cluster = cluster.id
        state.claims.occupy(held, run)
        state.runs.setdefault(held.claim.machine, {})[run] = job
        order = Activate(
            run, held.claim.id, shared, own, attempt.lease, seat.sandbox, gang, attempt.checkpoint
        )
        if gang:
            order.guest = seat.guest_of is not None
            order.awaits_quiet, order.refreshes = node in awaiting, node in refreshing
        state.ctx.send(held.peer, order)


def _seat(state: State, job: Job, node: int, proc: int, held: Held) -> Seat:
    cluster, slot = job.cluster, held.slot or {}
    own = cluster.record.own_ad(proc, job.record.changes)
    overlay: Ad = {}
    if cluster.is_gang:
        overlay["Node"] = node
        if job.record.checkpoints:
            overlay["LastCheckpointPlatform"] = job.record.checkpoints[-1].platforms[node]
    if names := [*(name for name in cluster.late_bound if name not in own), *late_bound(own)]:
        ad = ClassAd(own, cluster.ad)
        overlay.update({name: _bind(name, ad, slot, node) for name in names if not _is_told(name)})
    machine = state.claims.machines[held.claim.machine]
    sandbox = job.traits.needs_sandbox(machine.filesystem_domain)
    return Seat(held.claim, str(slot.get("Name", held.claim.slot)), proc, sandbox, overlay)


def _is_told(name: str) -> bool:
    """Reasons quote the job's own text, which must stay as it is."""
    return name.endswith(("Reason", "Stderr")) or name.startswith("MATCH_EXP_")


def _bind(name: str, job: ClassAd, slot: Ad, node: int) -> object:
    value = job.get(name)
    text = (value if isinstance(value, str) else value["expr"]).replace(NODE_PLACEHOLDER, str(node))
    if "$$(" in text:
        text = expand_match_time(text, job, ClassAd(slot))
    return text if isinstance(value, str) else {"expr": text}


def _mark_running(state: State, job: Job, seats: list[Seat]) -> None:
    changes, second = job.record.changes, int(state.ctx.wall)
    lifecycle.set_status(state, job, Status.RUNNING, Stage.RUNNING)
    changes.setdefault("JobStartDate", second)
    changes["JobCurrentStartDate"] = second
    changes["NumShadowStarts"] = changes["JobRunCount"] = job.record.attempts
    changes["RemoteHost"] = seats[0].slot
    if job.cluster.is_gang:
        changes["AllRemoteHosts"] = changes["RemoteHosts"] = ",".join(s.slot for s in seats)
        changes["CurrentHosts"] = len(seats)
    else:
        changes.update({f"MATCH_EXP_{name}": value for name, value in seats[0].overlay.items()})


def _gang_node(state: State, job: Job, seat: Seat) -> GangNode:
    ad = job.cluster.job_ad(seat.proc, job.record.changes)
    ranks = max(1, ad.integer("MpiRanksPerSlot", 1)) if job.traits.universe == Universe.MPI else 1
    machine, cpus = seat.claim.machine, seat.claim.resources.get("Cpus", 1)
    hello = state.claims.machines[machine]
    return GangNode(machine, hello.address, ranks, cpus, hello.network, hello.shared_memory)


def _output_paths(job: Job, seats: list[Seat]) -> list[str]:
    paths = {}
    for seat in seats:
        ad = job.cluster.job_ad(seat.proc, job.record.changes | seat.overlay)
        for name in ("Out", "Err"):
            if (path := ad.string(name)) not in ("", NULL_FILE):
                paths[posixpath.join(ad.string("Iwd"), path)] = True
    return list(paths)
