"""Where each node of an attempt works: in place or in a sandbox, and which nodes share a folder.

A shared folder belongs to the first of its nodes, which moves the files of them all. The others,
its guests, start once the files are there. It takes the files, for a checkpoint or as outputs,
once the guests have stopped writing.
"""

import errno
import itertools
from collections.abc import Hashable, Sequence

from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import RunRecord
from minipool.protocol.codes import Hold, Universe
from minipool.protocol.execution import Fault, Hello
from minipool.protocol.job_ad.plan import ATTRIBUTES, listed
from minipool.protocol.message import Ad
from minipool.transfer import sharing


def sandbox_for_checkpoints(job: Job, runs: list[RunRecord]) -> None:
    """Moves nodes that could run in place to sandboxes, where their checkpoints need that."""
    traits, checkpoints = job.traits, job.record.checkpoints
    if not traits.may_use_sandbox:
        return
    # The pool cannot tell which files of a real folder are a checkpoint that other hosts need.
    is_mixed = any(run.sandbox for run in runs)
    for_all = traits.checkpoints_files and (is_mixed or not job.cluster.record.checkpoints_in_place)
    before = checkpoints[-1].sandboxes if checkpoints else []
    for run, was_in_sandbox in itertools.zip_longest(runs, before):
        run.sandbox = bool(run.sandbox or for_all or was_in_sandbox)


def share(job: Job, runs: list[RunRecord], machines: list[Hello]) -> list[str]:
    """Before a gang's launch, groups its nodes by folder. Returns the names private to nodes."""
    ads = [file_ad(job, run) for run in runs]
    private = sharing.private_names(ads)
    folders: dict[Hashable, list[sharing.SharedFolder]] = {}
    for node, (run, ad) in enumerate(zip(runs, ads, strict=True)):
        near = folders.setdefault(_sharing_key(job, node, run, ad, machines[node]), [])
        if folder := next((folder for folder in near if folder.admit(ad)), None):
            run.guest_of = folder.node
        else:
            near.append(sharing.SharedFolder(node, ad))
    for near in folders.values():
        for folder in near:
            runs[folder.node].overlay.update(folder.attributes())
    return private


def _sharing_key(job: Job, node: int, run: RunRecord, ad: Ad, machine: Hello) -> Hashable:
    """Equal for the nodes that may share a folder."""
    last = job.record.checkpoints[-1] if job.record.checkpoints else None
    # Where folders held different files of one name, each node must find its own again.
    past = None if last is None or last.mergeable else last.folders[node] if last.folders else node
    if not run.sandbox:  # they need to take turns only if the pool moves files
        return past if listed(ad, "TransferCheckpoint") else ("alone", node)
    if job.traits.universe != Universe.MPI:
        return ("alone", node)
    host = (machine.address, machine.network, machine.shared_memory, machine.filesystem_domain)
    return (past, host)


def file_ad(job: Job, run: RunRecord) -> Ad:
    """What a node's ad says about files."""
    ad = job.ad(run.proc, run.overlay)
    return {name: ad[name] for name in ATTRIBUTES if name in ad}


def awaited(attempt: Attempt) -> dict[int, list[RunRecord]]:
    """The nodes that take their files only after others have stopped, and those others.

    A sandbox also waits for the nodes that run in place, which could overwrite its outputs.
    """
    in_place = [run for run in attempt.runs if not run.sandbox]
    others = {
        node: [*in_place] if run.sandbox else []
        for node, run in enumerate(attempt.runs)
        if run.guest_of is None
    }
    for run in attempt.runs:
        if run.guest_of is not None:
            others[run.guest_of].append(run)
    return {node: runs for node, runs in others.items() if runs}


def awaiting_outcome(job: Job, attempt: Attempt) -> set[int]:
    """The nodes of a gang whose outputs come home only if the whole of it succeeds."""
    if not job.cluster.is_gang or str(job.get("WhenToTransferOutput")).upper() != "ON_SUCCESS":
        return set()
    return {n for n, run in enumerate(attempt.runs) if run.sandbox and run.guest_of is None}


def refreshing(attempt: Attempt) -> list[int]:
    """The nodes that need each other's files whenever the gang starts again from a checkpoint."""
    nodes = [n for n, run in enumerate(attempt.runs) if run.sandbox and run.guest_of is None]
    return nodes if len(nodes) > 1 and "" not in attempt.private else []


def missing(
    job: Job, attempt: Attempt, attribute: str, absent: Sequence[list[str] | None]
) -> str | None:
    """Says which entries of a list of files no folder had. `absent` is None where none looked."""
    wanted = dict.fromkeys(entry for entries in absent for entry in entries or ())
    for run, entries in zip(attempt.runs, absent, strict=True):
        if wanted and entries is not None and run.guest_of is None:
            for entry in set(listed(file_ad(job, run), attribute) or ()).difference(entries):
                wanted.pop(entry, None)
    return f"cannot read {', '.join(wanted)}: No such file or directory" if wanted else None


def missing_output(job: Job, attempt: Attempt) -> Fault | None:
    problem = missing(job, attempt, "TransferOutput", [run.absent for run in attempt.runs])
    if problem is None:
        return None
    return Fault(Hold.OUTPUT_TRANSFER, errno.ENOENT, f"Transfer of output files failed: {problem}")
