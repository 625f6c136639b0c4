"""Finds a job's output for `logs`: in its file, or while it runs in a sandbox, on its node.

Other jobs may write the same file later. One that is emptied at each start is the job's own if it
was last written while the job ran. Of one that is appended to, the job has a `Span`.
"""

import posixpath

from minipool.daemons.schedd.model import access, dedicated
from minipool.daemons.schedd.model.actions import ReadFile
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import RunRecord, Span
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE, Status
from minipool.protocol.execution import PeekOutput
from minipool.protocol.replies import Output
from minipool.protocol.requests import ReadOutput
from minipool.runtime.core.context import Caller

_ATTRIBUTES = {"stdout": "Out", "stderr": "Err", "log": "UserLog"}


def note_start(state: State, job: Job, paths: list[str]) -> None:
    """Records where the files end that a new attempt will append to."""
    record, spans = job.record, {}
    for path in paths:
        span = spans[path] = state.measure(job.cluster.record.owner, path)
        if record.spans is None and job.get("NumJobStarts"):
            continue  # an earlier attempt emptied it
        earlier = (record.spans or {}).get(path)
        span.start = earlier.start if earlier and earlier.end <= span.end else span.end
    job.set_spans(spans)


def note_end(state: State, job: Job, spans: dict[str, Span]) -> None:
    """Records where the files end that an attempt has appended to."""
    now = {path: state.measure(job.cluster.record.owner, path) for path in spans}
    job.set_spans({path: Span(spans[path].start, s.end, s.digest) for path, s in now.items()})


def on_read(state: State, caller: Caller[ReadOutput], request: ReadOutput) -> None:
    job = access.find_job(state, caller.principal, request.job)
    name, attempt = _ATTRIBUTES[request.stream], job.attempt
    by_node = _paths_by_node(job, name)
    files = list(dict.fromkeys(filter(None, by_node)))
    path = files[request.node] if request.node < len(files) else None
    live = attempt is not None or job.status == Status.IDLE
    answer: Output = {"data": b"", "path": path, "nodes": len(files), "live": live}
    if path is None:
        answer["paths"] = by_node
    if path is None or (request.stream != "log" and not job.get("NumJobStarts")):
        state.ctx.reply(caller, answer)  # any file of that name is some earlier job's
        return
    read = ReadFile(caller, job.cluster.record.owner, path, request.offset, request.limit, answer)
    if request.stream == "log":
        state.ctx.act(read)
        return
    span, node = (job.record.spans or {}).get(path), by_node.index(path)
    shared = span is not None and _is_shared(job, name)
    if span and not shared:
        read = read._replace(offset=span.start + read.offset)
    if attempt and by_node.count(path) == 1 and _is_only_on_node(job, name, attempt.runs[node]):
        _read_on_node(state, job, attempt, node, request, read, span.end if span else 0)
    elif attempt or shared:
        state.ctx.act(read)
    elif span:
        limit = max(0, min(read.limit, span.end - read.offset))
        state.ctx.act(read._replace(limit=limit, span=span))
    else:
        ended = job.record.last_ended or job.record.story[-1].time
        state.ctx.act(read._replace(written=(job.get("JobStartDate", 0), ended)))


def _read_on_node(
    state: State,
    job: Job,
    attempt: Attempt,
    node: int,
    request: ReadOutput,
    read: ReadFile,
    in_iwd: int,
) -> None:
    """Reads a running job's output: the first `in_iwd` bytes here, and the rest on its node."""
    if read.offset < in_iwd:
        limit = min(read.limit, in_iwd - read.offset)
        state.ctx.act(read._replace(limit=limit, answer=read.answer | {"more": True}))
        return
    run_id, stream = job.run_id(node), request.stream
    assert stream != "log"
    state.questions.ask(
        read.caller,
        attempt.peer(node),
        lambda number: PeekOutput(number, run_id, stream, read.offset - in_iwd, read.limit),
        lambda data: read.answer | {"data": data or b""},
    )


def _is_shared(job: Job, name: str) -> bool:
    """Whether other jobs of its cluster append to the file too, perhaps at the same time."""
    record = job.cluster.record
    if record.is_gang or "Iwd" in record.columns or name in job.changes:
        return False
    column = record.columns.get(name)
    return (record.count if column is None else column.count(column[job.proc])) > 1


def _paths_by_node(job: Job, name: str) -> list[str | None]:
    paths: list[str | None] = []
    for node, proc in enumerate(dedicated.node_procs(job)):
        ad = job.ad(proc)
        path = ad.string(f"MATCH_EXP_{name}") or ad.string(name)
        whole = posixpath.join(ad.string("Iwd"), path).replace(NODE_PLACEHOLDER, str(node))
        paths.append(None if path in ("", NULL_FILE) else whole)
    return paths


def _is_only_on_node(job: Job, name: str, run: RunRecord) -> bool:
    in_sandbox = run.sandbox and run.started and not run.over
    return in_sandbox and not job.ad().boolean(f"Stream{name}")
