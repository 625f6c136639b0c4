"""Asks every node of a running job at once how its ranks stand, and where its Python is."""

from collections.abc import Callable
from functools import partial

from minipool.daemons.schedd.handlers.launch import ranks_of
from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.state import State
from minipool.errors import MinipoolError
from minipool.protocol.codes import Universe
from minipool.protocol.execution import STACKS_SECONDS, InspectRun
from minipool.protocol.message import Answer
from minipool.protocol.replies import ProcessState, RankState
from minipool.protocol.requests import Inspect
from minipool.runtime.core.context import Caller
from minipool.wording import exit_phrase

ANSWER_SECONDS = 3.0  # `why` is asked when things hang, so it waits little for a node


def on_inspect(state: State, caller: Caller[Inspect], request: Inspect) -> None:
    job, who = access.find_job(state, caller.principal, request.job), caller.principal.name
    if request.stacks and (owner := job.cluster.record.owner) != who:
        raise MinipoolError(f"Job {job} belongs to {owner}, who alone may see its stacks.")
    if job.attempt is None:
        state.ctx.reply(caller, [])
    else:
        _Inspection(state, job, partial(state.ctx.reply, caller)).begin(request.stacks)


class _Inspection:
    def __init__(self, state: State, job: Job, reply: Callable[[list[ProcessState]], None]) -> None:
        assert job.attempt is not None
        self._state, self._job, self._attempt, self._reply = state, job, job.attempt, reply
        self._found: dict[int, list[ProcessState]] = {}  # by node

    def begin(self, stacks: bool) -> None:
        state, job, first = self._state, self._job, 0
        for node, run in enumerate(self._attempt.runs):
            ranks = range(first, first + ranks_of(job, run))
            first = ranks.stop
            on_answer = partial(self._on_answer, node, ranks)
            if run.over:
                on_answer(Answer(0))
            elif run.claim.machine not in state.claims.machines:
                on_answer(Answer(0, error="Its machine is out of contact."))
            else:
                build = partial(InspectRun, run=job.run_id(node), stacks=stacks)
                seconds = ANSWER_SECONDS + stacks * STACKS_SECONDS
                state.questions.send(self._attempt.peer(node), build, on_answer, seconds)

    def _on_answer(self, node: int, ranks: range, answer: Answer) -> None:
        run, role = self._attempt.runs[node], "node"
        if self._job.traits.universe == Universe.MPI:
            role = "rank"
        found = answer.value
        if not isinstance(found, list):
            alike = ProcessState(role=role, number=0, state="gone" if run.started else "starting")
            if run.started and not (run.over or run.exit):
                alike["state"], alike["detail"] = "unknown", str(answer.error)
            elif run.exit and (len(ranks) == 1 or run.exit.code == 0):
                alike["detail"] = exit_phrase(run.exit.code, run.exit.signal)
            found = [alike | {"number": rank} for rank in ranks]
        self._found[node] = [each | {"machine": run.claim.machine} for each in found]
        if len(self._found) == len(self._attempt.runs):
            found = [each for _, part in sorted(self._found.items()) for each in part]
            for role in {each["role"] for each in found}:
                _tell_init_from_finalize([each for each in found if each["role"] == role])
            self._reply(found)


def _tell_init_from_finalize(ranks: list[ProcessState]) -> None:
    """To its own node, a rank of MPICH that waits in either of them looks the same."""
    states = {rank["state"] for rank in ranks}
    if states.isdisjoint(("finalizing", "initializing")):
        changes: dict[RankState, RankState] = {"before_init": "running"}  # it may use no MPI
    elif not states.isdisjoint(("before_init", "initializing", "finalized")):
        changes = {"finalizing": "initializing"}
    else:
        return
    for rank in ranks:
        rank["state"] = changes.get(rank["state"], rank["state"])
