"""Replaces whatever talks to a daemon in HTCondor's wheel, `htcondor2` or the older `htcondor`.

The wheel's classes are changed in place, so that its other modules see the change too. Each takes
the methods of its namesake in `current` or `older`.
"""

from __future__ import annotations

from typing import Any

from . import current, older
from .link import Link
from .wheel import SubmitResult, Wheel

_REFUSED_CLASSES = (
    *("Claim", "Credd", "DAGMan", "Negotiator", "Placementd", "RemoteParam", "Startd"),
    "TokenRequest",
)
_REFUSED_FUNCTIONS = ("ping", "poll", "send_alive", "send_command", "set_ready_state")


def adapt(module: Any, server: list[str]) -> None:
    wheel = Wheel(module, Link(server))
    for theirs in (module.Schedd, module.Collector):
        for name in [name for name in vars(theirs) if not name.startswith("_")]:
            setattr(theirs, name, wheel.refusal(f"{theirs.__name__}.{name}"))
    for name in set(_REFUSED_CLASSES) & set(vars(module)):
        getattr(module, name).__init__ = wheel.refusal(name)
    for name in set(_REFUSED_FUNCTIONS) & set(vars(module)):
        setattr(module, name, wheel.refusal(name))
    classes: list[type] = [current.Schedd, current.Collector, current.Submit]
    if wheel.is_old:
        classes += [older.Schedd, older.Collector, older.Submit]
        module.SecMan.ping = wheel.refusal("SecMan.ping")
    for ours in classes:
        theirs = getattr(module, ours.__name__)
        theirs._wheel = wheel
        for name, method in vars(ours).items():
            if name == "__init__" or not name.startswith("_"):
                setattr(theirs, name, method)
    module.SubmitResult = SubmitResult
