"""Turns the objects of HTCondor's wheel into the server's plain values, and back."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from .link import Link

# The older module's exception for each kind of failure. `htcondor2` has one for them all.
_OLD_ERRORS = {
    "locate": "HTCondorLocateError",
    "io": "HTCondorIOError",
    "refused": "HTCondorValueError",
}
# A queue statement's count, and the rest.
_QUEUE = re.compile(r"\s*((?:\$\w*\([^()]*\)|[-+*/()\d\s])*)(.*)", re.DOTALL)


class Wheel:
    """One of the two modules: its types, and its link to the pool."""

    def __init__(self, module: Any, link: Link) -> None:
        self.module, self._link = module, link
        self.is_old = module.__name__ == "htcondor"
        self.classad = import_module("classad" if self.is_old else "classad2")
        bases = (module.HTCondorException, NotImplementedError)
        self._unsupported: type[Exception] = type("NotSupportedError", bases, {})

    def call(self, call: str, **arguments: Any) -> Any:
        try:
            answer = self._link.call(call, arguments)
        except OSError as error:
            fix = "If minipool has moved, run `minipool condor-shims` again."
            raise self.error("locate", f"minipool's Python failed: {error}. {fix}") from None
        if "error" in answer:
            raise self.error(*answer["error"])
        for warning in answer["warnings"]:
            warnings.warn(warning, stacklevel=_depth_of_program())
        return answer["value"]

    def ads(self, call: str, **arguments: Any) -> list[Any]:
        return [self.classad.ClassAd(text) for text in self.call(call, **arguments)]

    def error(self, kind: str, message: str) -> Exception:
        name = _OLD_ERRORS[kind] if self.is_old else "HTCondorException"
        error: Exception = getattr(self.module, name)(message)
        return error

    def unsupported(self, what: str) -> Exception:
        return self._unsupported(f"{self.module.__name__}.{what} is not supported by minipool.")

    def refusal(self, what: str) -> Callable[..., None]:
        def refuse(*_: object, **__: object) -> None:
            raise self.unsupported(what)

        return refuse

    def refuse_given(self, method: str, **is_given: object) -> None:
        for name in filter(is_given.get, is_given):
            raise self.unsupported(f"{method}({name}=...)")

    def batch(self, submit: Any, count: int, itemdata: Any) -> dict[str, Any]:
        """The jobs of a `Submit`, as the server's `Batch`."""
        if not isinstance(submit, self.module.Submit):
            raise TypeError(f"The description must be a {self.module.__name__}.Submit.")
        if isinstance(itemdata, (str, Mapping)):
            raise TypeError("The itemdata must be a sequence of items, not one item.")
        steps, rest = _QUEUE.findall(submit.getQArgs())[0]
        if itemdata is None and rest.count("(") > rest.count(")"):
            # Only the wheel has the lines that follow.
            if "[" in rest.partition("(")[0]:
                raise self.unsupported("Submit with a slice of items on several lines")
            itemdata = submit.itemdata() or []
            count = count or int(self.module.Submit(dict(submit), _n=steps or "1").expand("_n"))
        items = None if itemdata is None else [_item(item) for item in itemdata]
        return {
            "commands": dict(submit),
            "queue": f"{count or steps} {rest}".strip() if items is None else "",
            "count": count or 1,
            "items": items,
            "cwd": os.getcwd(),
            "environ": dict(os.environ),
        }


class SubmitResult:
    def __init__(self, wheel: Wheel, answer: dict[str, Any], first_proc: int = 0) -> None:
        self._cluster, self._count, self._first = answer["cluster"], answer["count"], first_proc
        self._ad = wheel.classad.ClassAd(answer["ad"])

    def cluster(self) -> int:
        return int(self._cluster)

    def clusterad(self) -> Any:
        return self._ad

    def first_proc(self) -> int:
        return self._first

    def num_procs(self) -> int:
        return int(self._count)

    __int__ = cluster

    def __repr__(self) -> str:
        return f"Submitted {self._count} jobs into cluster {self._cluster},{self._first}"


def _item(item: object) -> str | dict[str, str]:
    if isinstance(item, str):
        return item.strip()
    if not isinstance(item, Mapping):
        raise TypeError(f"An item must be a string or a dictionary, not {item!r}.")
    return {name: str(value).strip() for name, value in item.items()}


def _depth_of_program() -> int:
    """The `stacklevel` at which a warning of our caller names the program's line, not ours."""
    depth = 1
    while sys._getframe(depth).f_globals.get("__package__") == __package__:
        depth += 1
    return depth
