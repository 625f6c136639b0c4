"""Lets a job's owner, and nobody else, open a session in it."""

from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.state import State
from minipool.errors import MinipoolError
from minipool.protocol.codes import Status
from minipool.protocol.execution import OpenSession
from minipool.protocol.requests import Exec
from minipool.runtime.core.context import Caller


def on_exec(state: State, caller: Caller[Exec], request: Exec) -> None:
    record, who, node = access.known_record(state, request.job), caller.principal, request.node
    if record.owner != who.name:
        raise MinipoolError(
            f"Job {request.job} belongs to {record.owner}, not to {who.name}. "
            f"Only its owner may enter it{', not even an administrator' * who.is_admin}."
        )
    if request.job.proc is None and record.count > 1 and not record.is_gang:
        raise MinipoolError(
            f"Cluster {record.id} has {record.count} jobs. Name one, such as {record.id}.0."
        )
    job = access.find_job(state, who, request.job)
    if (attempt := job.attempt) is None or request.attempt not in (0, attempt.number):
        raise MinipoolError(f"Job {request.job} is not running. See: minipool why {request.job}")
    if node >= len(attempt.runs):
        last = len(attempt.runs) - 1
        has = f"Its nodes are 0 to {last}." if last else "It has only node 0."
        raise MinipoolError(f"Job {request.job} has no node {node}. {has}")
    if job.status == Status.SUSPENDED and not request.attempt:
        raise MinipoolError(f"Job {request.job} is suspended. See: minipool why {request.job}")
    if attempt.runs[node].over:
        raise MinipoolError(f"Node {node} of job {request.job} has ended.")
    if not attempt.runs[node].started:
        state.ctx.reply(caller, 0)
        return
    run, client = job.run_id(node), (request.token, request.socket, request.streams)
    state.questions.ask(
        caller,
        attempt.peer(node),
        lambda number: OpenSession(number, run, *client, request.command, request.variables),
        lambda _: run.attempt,
    )
