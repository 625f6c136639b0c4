"""Clients' requests that only the negotiator or a startd can answer."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from minipool.daemons.schedd.model.actions import Action
from minipool.protocol.message import Answer, Message, Question, Reply, Request
from minipool.runtime.core.context import Caller, Context, Timer

TIMEOUT_SECONDS = 10.0

Value = TypeVar("Value")


class _Open(NamedTuple):
    peer: str
    message: Message
    on_answer: Callable[[Answer], None]
    timer: Timer


class Questions:
    """Passes questions on to peers, and asks again if a peer restarts before it answers."""

    def __init__(self, ctx: Context[Action]) -> None:
        self._ctx = ctx
        self._open: dict[int, _Open] = {}
        self._serial = 0

    def ask(
        self,
        caller: Caller[Request[Reply]],
        peer: str,
        build: Callable[[int], Question[Value]],
        shape: Callable[[Value], Reply],
    ) -> None:
        """`build` makes the question from its number, and `shape` the reply from its answer."""

        def on_answer(answer: Answer) -> None:
            if answer.error is None:
                self._ctx.reply(caller, shape(answer.value))
            else:
                self._ctx.refuse(caller, answer.error)

        self.send(peer, build, on_answer)

    def send(
        self,
        peer: str,
        build: Callable[[int], Question[Value]],
        on_answer: Callable[[Answer], None],
        seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        """Calls back once: with the answer, or after `seconds` with an error."""
        self._serial = number = self._serial + 1
        no_answer = Answer(
            number, error=f"The {peer} does not answer. See: minipool status --daemons"
        )
        timer = self._ctx.after(seconds, lambda: self.on_answer(peer, no_answer))
        self._open[number] = question = _Open(peer, build(number), on_answer, timer)
        self._ctx.send(peer, question.message)

    def forward(
        self, caller: Caller[Request[Reply]], peer: str, build: Callable[[int], Question[Reply]]
    ) -> None:
        """For a question whose answer is the client's reply as it is."""
        self.ask(caller, peer, build, lambda value: value)

    def on_answer(self, peer: str, answer: Answer) -> None:
        question = self._open.get(answer.question)
        if question is not None and question.peer == peer:
            del self._open[answer.question]
            question.timer.cancel()
            question.on_answer(answer)

    def repeat(self, peer: str) -> None:
        for question in self._open.values():
            if question.peer == peer:
                self._ctx.send(peer, question.message)
