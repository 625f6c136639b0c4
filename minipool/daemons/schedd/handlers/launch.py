"""Starts an attempt of a job on claims that are in hand."""

import posixpath

from minipool.daemons.schedd.handlers import lifecycle, output
from minipool.daemons.schedd.model import dedicated, folders
from minipool.daemons.schedd.model.actions import EmptyFiles
from minipool.daemons.schedd.model.claims import ScheddClaim
from minipool.daemons.schedd.model.queue import Job
from minipool.daemons.schedd.model.records import Attempt, RunRecord, Stage
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.traits import late_bound
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.languages.macros.matchtime import expand_match_time
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Hold, Status, Universe
from minipool.protocol.execution import Activate, Fault, GangNode
from minipool.protocol.message import Ad


def launch(state: State, job: Job, claims: list[ScheddClaim]) -> bool:
    """False if the job was held instead, which leaves the claims unused."""
    cluster, record = job.cluster, job.record
    procs = dedicated.node_procs(job) if cluster.is_gang else [job.proc]
    try:
        runs = [_new_run(state, job, node, proc, claims[node]) for node, proc in enumerate(procs)]
    except MinipoolError as error:
        lifecycle.hold(state, job, Fault(Hold.CANNOT_START, 0, str(error)))
        return False
    checkpoint = record.checkpoints[-1].name if record.checkpoints else None
    record.attempts += 1
    record.attempt = Attempt(record.attempts, runs, state.ctx.wall, job.traits.lease, checkpoint)
    if checkpoint or job.traits.checkpoints_files:
        folders.sandbox_for_checkpoints(job, runs)
    if cluster.is_gang:
        folders.share(job, record.attempt, [state.claims.machines[s.claim.machine] for s in runs])
    _mark_running(state, job, runs)
    gang = [_gang_node(state, job, run) for run in runs] if cluster.is_gang else None
    if job.get("OutputMode") == "append":
        output.note_start(state, job, _output_paths(job, runs))
    else:
        record.spans = None
    if gang and checkpoint is None and record.spans is None:
        state.ctx.act(EmptyFiles(cluster.record.owner, _output_paths(job, runs)))
    _activate(state, job, record.attempt, claims, gang)
    return True


def _activate(
    state: State, job: Job, attempt: Attempt, claims: list[ScheddClaim], gang: list[GangNode] | None
) -> None:
    cluster, record = job.cluster, job.record
    awaiting = folders.awaited(attempt) if gang else ()
    refreshing = folders.refreshing(attempt) if gang else ()
    for node, (run, claim) in enumerate(zip(attempt.runs, claims, strict=True)):
        run_id = job.run_id(node)
        own = cluster.record.own_ad(run.proc, record.changes)
        own.update(run.overlay)
        shared = None if claim.shared_cluster == cluster.id else cluster.record.ad
        claim.shared_cluster = cluster.id
        state.claims.occupy(claim, run_id)
        state.runs.setdefault(claim.machine, {})[run_id] = job
        order = Activate(
            run_id, claim.id, shared, own, attempt.lease, run.sandbox, gang, attempt.checkpoint
        )
        if gang:
            order.guest = run.guest_of is not None
            order.awaits_quiet, order.refreshes = node in awaiting, node in refreshing
        state.ctx.send(claim.peer, order)


def _new_run(state: State, job: Job, node: int, proc: int, claim: ScheddClaim) -> RunRecord:
    cluster, slot = job.cluster, claim.slot or {}
    own = cluster.record.own_ad(proc, job.record.changes)
    overlay: Ad = {}
    if cluster.is_gang:
        overlay["Node"] = node
        if job.record.checkpoints:
            overlay["LastCheckpointPlatform"] = job.record.checkpoints[-1].platforms[node]
    if names := [*(name for name in cluster.late_bound if name not in own), *late_bound(own)]:
        ad = ClassAd(own, cluster.ad)
        overlay.update(
            {
                name: _bind(name, ad, slot, node)
                for name in names
                if not _is_exempt_from_expansion(name)
            }
        )
    machine = state.claims.machines[claim.machine]
    sandbox = job.traits.needs_sandbox(machine.filesystem_domain)
    return RunRecord(claim.match, str(slot.get("Name", claim.match.slot)), proc, sandbox, overlay)


def _is_exempt_from_expansion(name: str) -> bool:
    """Reasons quote the job's own text, which must stay as it is."""
    return name.endswith(("Reason", "Stderr")) or name.startswith("MATCH_EXP_")


def _bind(name: str, job: ClassAd, slot: Ad, node: int) -> object:
    value = job.get(name)
    text = (value if isinstance(value, str) else value["expr"]).replace(NODE_PLACEHOLDER, str(node))
    if "$$(" in text:
        text = expand_match_time(text, job, ClassAd(slot))
    return text if isinstance(value, str) else {"expr": text}


def _mark_running(state: State, job: Job, runs: list[RunRecord]) -> None:
    changes, second = job.record.changes, int(state.ctx.wall)
    lifecycle.set_status(state, job, Status.RUNNING, Stage.RUNNING)
    changes.setdefault("JobStartDate", second)
    changes["JobCurrentStartDate"] = second
    changes["NumShadowStarts"] = changes["JobRunCount"] = job.record.attempts
    changes["RemoteHost"] = runs[0].slot
    if job.cluster.is_gang:
        changes["AllRemoteHosts"] = changes["RemoteHosts"] = ",".join(s.slot for s in runs)
        changes["CurrentHosts"] = len(runs)
    else:
        changes.update({f"MATCH_EXP_{name}": value for name, value in runs[0].overlay.items()})


def _gang_node(state: State, job: Job, run: RunRecord) -> GangNode:
    ad = job.cluster.job_ad(run.proc, job.record.changes)
    ranks = max(1, ad.integer("MpiRanksPerSlot", 1)) if job.traits.universe == Universe.MPI else 1
    machine, cpus = run.claim.machine, run.claim.resources.get("Cpus", 1)
    hello = state.claims.machines[machine]
    return GangNode(machine, hello.address, ranks, cpus, hello.network, hello.shared_memory)


def _output_paths(job: Job, runs: list[RunRecord]) -> list[str]:
    paths = {}
    for run in runs:
        ad = job.cluster.job_ad(run.proc, job.record.changes | run.overlay)
        for name in ("Out", "Err"):
            if (path := ad.string(name)) not in ("", NULL_FILE):
                paths[posixpath.join(ad.string("Iwd"), path)] = True
    return list(paths)
