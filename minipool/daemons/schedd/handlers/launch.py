"""Starts an attempt of a job on claims that are in hand."""

import posixpath
from itertools import filterfalse

from minipool.daemons.schedd.handlers import lifecycle, output
from minipool.daemons.schedd.model import dedicated, folders
from minipool.daemons.schedd.model.actions import EmptyFiles
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.claims import ScheddClaim
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import RunRecord, Stage
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.traits import late_bound
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd, value_to_plain
from minipool.languages.macros.matchtime import expand_match_time
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Hold, Status, Universe
from minipool.protocol.execution import Activate, Fault, GangNode
from minipool.protocol.message import Ad

MAX_MACHINE_HISTORY = 100


def launch(state: State, job: Job, claims: list[ScheddClaim]) -> bool:
    """Starts a job on these claims. False if it was held instead, which leaves them unused."""
    cluster, procs = job.cluster, dedicated.node_procs(job)
    try:
        runs = [_new_run(state, job, node, proc, claims[node]) for node, proc in enumerate(procs)]
    except MinipoolError as error:
        lifecycle.hold(state, job, Fault(Hold.CANNOT_START, 0, str(error)))
        return False
    if job.record.checkpoints or job.traits.checkpoints_files:
        folders.sandbox_for_checkpoints(job, runs)
    gang, private = None, []
    if cluster.is_gang:
        private = folders.share(job, runs, [state.claims.machines[c.machine] for c in claims])
        gang = [_gang_node(state, job, run, claims[n].port) for n, run in enumerate(runs)]
    attempt = job.begin_attempt(runs, private, state.ctx.wall)
    _mark_running(job, attempt)
    if "GPUs" in claims[0].match.resources:
        job.set(AssignedGPUs=(claims[0].slot or {}).get("AssignedGPUs", ""))
    if job.get("OutputMode") == "append":
        output.note_start(state, job, _output_paths(job, runs))
    elif job.record.spans is not None:
        job.set_spans(None)
    if gang and not job.record.checkpoints and job.record.spans is None:
        state.ctx.act(EmptyFiles(cluster.record.owner, _output_paths(job, runs)))
    _activate(state, job, attempt, claims, gang)
    # Only now: its node checks the match again, and must see the job as it was matched.
    if state.settings.machine_attributes or job.get("JobMachineAttrs"):
        _note_machine(state.settings, job, claims[0].slot or {})
    return True


def _note_machine(settings: Settings, job: Job, slot: Ad) -> None:
    """Keeps a slot's attributes as MachineAttr<Name>0, and moves earlier attempts' along."""
    ad, machine = job.ad(), ClassAd(slot)
    listed = f"{settings.machine_attributes} {ad.string('JobMachineAttrs')}".replace(",", " ")
    length = max(settings.machine_history, ad.integer("JobMachineAttrsHistoryLength"))
    length = min(length, MAX_MACHINE_HISTORY, job.record.attempts)
    for name in {name.lower(): name for name in listed.split()}.values():
        if name not in machine and f"MachineAttr{name}0" not in job.changes:
            continue
        keys = [f"MachineAttr{name}{age}" for age in range(length)]
        values = [value_to_plain(machine.evaluate(name, ad)), *map(job.changes.get, keys)]
        job.set(dict(zip(keys, values, strict=False)))


def _activate(
    state: State, job: Job, attempt: Attempt, claims: list[ScheddClaim], gang: list[GangNode] | None
) -> None:
    cluster, restored = job.cluster, attempt.restored
    awaiting = folders.awaited(attempt) if gang else ()
    refreshing = folders.refreshing(attempt) if gang else ()
    undecided = folders.awaiting_outcome(job, attempt) if gang else ()
    for node, run in enumerate(attempt.runs):
        run_id, claim = job.run_id(node), claims[node]
        own = cluster.record.own_ad(run.proc, job.changes)
        own |= run.overlay
        shared = None if claim.shared_cluster == cluster.id else cluster.record.ad
        claim.shared_cluster = cluster.id
        state.claims.occupy(claim, run_id)
        state.runs.setdefault(claim.machine, {})[run_id] = job
        order = Activate(run_id, claim.id, shared, own, attempt.lease, run.sandbox, gang, restored)
        if gang:
            order.guest = run.guest_of is not None
            order.awaits_quiet, order.refreshes = node in awaiting, node in refreshing
            order.awaits_outcome = node in undecided
        state.ctx.send(claim.peer, order)


def _new_run(state: State, job: Job, node: int, proc: int, claim: ScheddClaim) -> RunRecord:
    cluster, slot = job.cluster, claim.slot or {}
    overlay: Ad = {}
    if cluster.is_gang:
        overlay["Node"] = node
        if job.record.checkpoints:
            overlay["LastCheckpointPlatform"] = job.record.checkpoints[-1].platforms[node]
    may_bind = cluster.late_bound or cluster.record.columns or job.changes
    own = cluster.record.own_ad(proc, job.changes) if may_bind else {}
    if may_bind and (names := late_bound(cluster.late_bound | own)):
        ad = ClassAd(own, cluster.ad)
        for name in filterfalse(_is_exempt_from_expansion, names):
            overlay[name] = _bind(name, ad, slot, node)
    machine = state.claims.machines[claim.machine]
    sandbox = job.traits.needs_sandbox(machine.filesystem_domain)
    return RunRecord(claim.match, str(slot.get("Name", claim.match.slot)), proc, sandbox, overlay)


def _is_exempt_from_expansion(name: str) -> bool:
    """Whether an attribute quotes the job's own text, which must stay as it is."""
    return name.endswith(("Reason", "Stderr")) or name.startswith("MATCH_EXP_")


def _bind(name: str, job: ClassAd, slot: Ad, node: int) -> object:
    value = job.get(name)
    text = (value if isinstance(value, str) else value["expr"]).replace(NODE_PLACEHOLDER, str(node))
    if "$$(" in text:
        text = expand_match_time(text, job, ClassAd(slot))
    return text if isinstance(value, str) else {"expr": text}


def _mark_running(job: Job, attempt: Attempt) -> None:
    runs, second, number = attempt.runs, int(attempt.began), attempt.number
    job.set_status(Status.RUNNING, Stage.RUNNING, attempt.began)
    job.set(
        JobStartDate=job.changes.get("JobStartDate", second),
        JobCurrentStartDate=second,
        NumShadowStarts=number,
        JobRunCount=number,
        RemoteHost=runs[0].slot,
    )
    if job.cluster.is_gang:
        slots = ",".join(run.slot for run in runs)
        job.set(AllRemoteHosts=slots, RemoteHosts=slots, CurrentHosts=len(runs))
    elif runs[0].overlay:
        job.set({f"MATCH_EXP_{name}": value for name, value in runs[0].overlay.items()})


def ranks_of(job: Job, run: RunRecord) -> int:
    is_mpi = job.traits.universe == Universe.MPI
    return max(1, job.ad(run.proc).integer("MpiRanksPerSlot", 1)) if is_mpi else 1


def _gang_node(state: State, job: Job, run: RunRecord, port: int) -> GangNode:
    ranks = ranks_of(job, run)
    machine, cpus = run.claim.machine, run.claim.resources.get("Cpus", 1)
    hello = state.claims.machines[machine]
    return GangNode(machine, hello.address, ranks, cpus, hello.network, hello.shared_memory, port)


def _output_paths(job: Job, runs: list[RunRecord]) -> list[str]:
    paths = {}
    for run in runs:
        ad = job.ad(run.proc, run.overlay)
        for name in ("Out", "Err"):
            if (path := ad.string(name)) not in ("", NULL_FILE):
                paths[posixpath.join(ad.string("Iwd"), path)] = True
    return list(paths)
