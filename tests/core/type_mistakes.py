"""Deliberate mistakes for test_types.py. Each is marked with the error that mypy must give."""

from typing import Never

from minipool.client.pool import Pool
from minipool.daemons.master import core as master
from minipool.daemons.negotiator.core import Negotiator
from minipool.daemons.schedd.core import Schedd
from minipool.daemons.schedd.handlers import commands, dispatch
from minipool.daemons.schedd.model import actions
from minipool.daemons.schedd.model.state import State
from minipool.daemons.startd import host
from minipool.daemons.startd.core import Startd
from minipool.daemons.startd.run import Run
from minipool.protocol import execution, negotiation, replies, starter
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.runtime.core.base import Core, Shutdown
from minipool.runtime.core.context import Caller
from minipool.runtime.core.handlers import Handlers, RequestHandlers
from minipool.runtime.net.shell import Shell


def wrong_actions(state: State, run: Run, negotiator: Negotiator, core: master.Master) -> None:
    state.ctx.act(actions.ClearSpool(1, 0))
    state.ctx.act(starter.Quit())  # error: arg-type
    run.ctx.act(starter.Quit())
    run.ctx.act(actions.ClearSpool(1, 0))  # error: arg-type
    negotiator.ctx.act(master.Start("schedd"))  # error: arg-type
    core.ctx.act(master.Exited("schedd", 0))  # error: arg-type


def wrong_events(shell: Shell[host.Action, host.Event], startd: Startd, schedd: Schedd) -> None:
    shell.attach(startd)
    shell.attach(schedd)  # error: arg-type
    shell.driver.event(Shutdown())
    shell.driver.event(host.ProbePlatform())  # error: arg-type


def perform_only_some(shell: Shell[master.Action, master.Exited], action: master.Action) -> None:
    def perform(starts: list[master.Start]) -> None: ...

    shell.run(perform)  # error: arg-type
    match action:  # error: exhaustive-match
        case master.Start():
            pass


class AcceptsTooMuch(Core[Never, Never, execution.Hello, Never]):
    accepts = {"startd": execution.FromStartd}  # error: dict-item


def wrong_handlers(message: execution.ClaimGranted | execution.ClaimClosed) -> None:
    granted = Handlers[Never, State, str]().on(execution.ClaimGranted, dispatch.on_granted)
    granted.on(execution.ClaimClosed, dispatch.on_closed).of(type(message))
    granted.on(execution.ClaimClosed, dispatch.on_granted)  # error: arg-type
    granted.of(type(message))  # error: arg-type


def mixed_up(state: State, caller: Caller[requests.Why], request: requests.Act) -> None: ...


RequestHandlers[Never, State]().serve(requests.Act, commands.on_act)
RequestHandlers[Never, State]().serve(requests.Edit, commands.on_act)  # error: arg-type
RequestHandlers[Never, State]().serve(requests.Act, mixed_up)  # error: arg-type


def wrong_replies(state: State, caller: Caller[requests.Act], peek: execution.PeekOutput) -> None:
    outcome = replies.Outcome(changed=1, unchanged=0, why_not=None)
    state.ctx.reply(caller, outcome)
    state.ctx.reply(caller, replies.Submitted(cluster=1, count=1))  # error: misc
    replies.Outcome(changed=1, unchanged=0)  # error: typeddict-item
    peek.answer(b"")
    peek.answer("text")  # error: arg-type
    state.questions.forward(caller, "negotiator", negotiation.Priorities)  # error: arg-type


def wrong_requests(pool: Pool) -> None:
    call = pool.session.call
    call(requests.Wait(ids=[JobId(1)]))["done"]
    call(requests.Wiat(ids=[JobId(1)]))  # error: attr-defined
    call(requests.Wait(ids=[JobId(1)], time_out=1))  # error: call-arg
    call(requests.Wait([JobId(1)]))  # error: call-arg
    call(requests.Wait(ids=["1.0"]))  # error: list-item
    call(requests.Wait(ids=[JobId(1)]))["finished"]  # error: typeddict-item
    pool.why(1)["reasons"][0]["mesage"]  # error: typeddict-item
    pool.act("delete", 1)  # error: arg-type
