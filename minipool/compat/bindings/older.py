"""What `htcondor`, the module of releases before 25, has beside or in place of `current`.

Its methods are moved to the wheel's classes, so they name those of `current` and use no `super`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import current
from .wheel import SubmitResult, Wheel


class Transaction:
    """Jobs that have their numbers at once, and are queued when the `with` ends without error."""

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel
        self._clusters: dict[int, list[Any]] | None = None  # the batches of each
        self._last: tuple[Any, SubmitResult] | None = None

    def __enter__(self) -> Transaction:
        self._clusters, self._last = {}, None
        return self

    def __exit__(self, error: object, *_: object) -> None:
        clusters, self._clusters = self._clusters, None
        if clusters and error is None:
            self._wheel.call("commit", clusters=list(clusters.items()))

    def add(self, submit: Any, count: int, itemdata: Any) -> SubmitResult:
        if self._clusters is None:
            raise self._wheel.error("refused", "Queue jobs inside `with schedd.transaction()`.")
        batch, number, first = self._wheel.batch(submit, count, itemdata), None, 0
        if self._last and self._last[0] is submit and self._follows(self._last[1], batch):
            last = self._last[1]
            number, first = last.cluster(), last.first_proc() + last.num_procs()
        answer = self._wheel.call("prepare", batch=batch, number=number)
        result = SubmitResult(self._wheel, answer, first)
        self._clusters.setdefault(result.cluster(), []).append(batch)
        self._last = (submit, result)
        return result

    def _follows(self, last: SubmitResult, batch: dict[str, Any]) -> bool:
        """Whether a batch could be one more queue statement of the file that made `last`."""
        before = (self._clusters or {})[last.cluster()][-1]
        same_place = (before["cwd"], before["environ"]) == (batch["cwd"], batch["environ"])
        return same_place and set(before["commands"]) <= set(batch["commands"])


class Submit:
    _wheel: Wheel

    def queue(self, txn: Transaction, count: int = 0, ad_results: object = None) -> int:
        self._wheel.refuse_given("Submit.queue", ad_results=ad_results is not None)
        return txn.add(self, count, None).cluster()

    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: Any = None, spool: bool = False
    ) -> SubmitResult:
        self._wheel.refuse_given("Submit.queue_with_itemdata", spool=spool)
        return txn.add(self, count, itemdata)


class Schedd:
    def __init__(self: Any, location_ad: Any = None) -> None:
        current.Schedd.__init__(self, location_ad)

    def submit(
        self: Any,
        description: Any,
        count: int = 0,
        spool: bool = False,
        ad_results: object = None,
        itemdata: Any = None,
    ) -> SubmitResult:
        self._wheel.refuse_given("Schedd.submit", ad_results=ad_results is not None)
        given = () if itemdata is None else (itemdata,)
        return current.Schedd.submit(self, description, count, spool, *given)

    def transaction(self: Any, flags: object = 0, continue_txn: bool = False) -> Transaction:
        self._wheel.refuse_given("Schedd.transaction", continue_txn=continue_txn)
        return Transaction(self._wheel)

    def query(
        self: Any,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        callback: Callable[[Any], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
        *,
        attr_list: Iterable[str] | None = None,
    ) -> list[Any]:
        names = projection or attr_list
        return current.Schedd.query(self, constraint, names, callback, limit, opts)

    def xquery(
        self: Any,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        limit: int = -1,
        opts: int = 0,
        *,
        requirements: object = None,
    ) -> Iterator[Any]:
        chosen = constraint if requirements is None else requirements
        return iter(current.Schedd.query(self, chosen, projection, None, limit, opts))

    def history(
        self: Any,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        match: int = -1,
        since: object = None,
        *,
        requirements: object = None,
    ) -> Iterator[Any]:
        chosen = constraint if requirements is None else requirements
        return iter(current.Schedd.history(self, chosen, projection, match, since))

    def edit(self: Any, job_spec: object, attr: str, value: object, flags: object = 0) -> int:
        if not (matched := current.Schedd.edit(self, job_spec, attr, value)):
            raise self._wheel.error("io", f"Unable to edit jobs: none matches {job_spec}.")
        return matched


class Collector:
    def locate(self: Any, daemon_type: Any, name: str | None = None) -> Any:
        if (ad := current.Collector.locate(self, daemon_type, name)) is None:
            raise self._wheel.error("locate", f"Unable to find {daemon_type.name} {name}.")
        return ad
