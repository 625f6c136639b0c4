"""Finds a job's output for `logs`: in its file, or while it runs in a sandbox, on its node."""

import posixpath

from minipool.core.context import Caller
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Status
from minipool.protocol.execution import PeekOutput
from minipool.protocol.requests import ReadOutput
from minipool.schedd import access, dedicated, lifecycle
from minipool.schedd.actions import ReadFile
from minipool.schedd.queue import Job
from minipool.schedd.records import Seat
from minipool.schedd.state import State

_ATTRIBUTES = {"stdout": "Out", "stderr": "Err", "log": "UserLog"}


def on_read(state: State, caller: Caller, request: ReadOutput) -> None:
    job = access.find_job(state, caller.principal, request.job)
    name, attempt = _ATTRIBUTES[request.stream], job.record.attempt
    by_node = _paths_by_node(job, name)
    files = list(dict.fromkeys(filter(None, by_node)))
    path = files[request.node] if request.node < len(files) else None
    live = attempt is not None or job.status == Status.IDLE
    answer = {"data": b"", "path": path, "nodes": len(files), "live": live}
    if path is None or (request.stream != "log" and not job.get("NumJobStarts")):
        state.ctx.reply(caller, answer)  # any file of that name is some earlier job's
        return
    node = by_node.index(path)
    if (
        attempt
        and request.stream != "log"
        and by_node.count(path) == 1
        and _is_only_on_node(job, name, attempt.seats[node])
    ):
        run, stream = job.run_id(node), request.stream
        state.questions.ask(
            caller,
            lifecycle.peer_of(attempt, node),
            lambda number: PeekOutput(number, run, stream, request.offset, request.limit),
            lambda data: answer | {"data": data or b""},
        )
    else:
        owner = job.cluster.record.owner
        state.ctx.act(ReadFile(caller, owner, path, request.offset, request.limit, answer))


def _paths_by_node(job: Job, name: str) -> list[str | None]:
    paths: list[str | None] = []
    for node, proc in enumerate(dedicated.node_procs(job) if job.cluster.is_gang else [job.proc]):
        ad = job.cluster.job_ad(proc, job.record.changes)
        path = ad.string(f"MATCH_EXP_{name}") or ad.string(name)
        whole = posixpath.join(ad.string("Iwd"), path).replace(NODE_PLACEHOLDER, str(node))
        paths.append(None if path in ("", NULL_FILE) else whole)
    return paths


def _is_only_on_node(job: Job, name: str, seat: Seat) -> bool:
    in_sandbox = seat.sandbox and seat.started and not seat.over
    return in_sandbox and not job.ad().boolean(f"Stream{name}")
