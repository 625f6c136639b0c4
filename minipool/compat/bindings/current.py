"""The methods of `htcondor2` that reach the pool. `older` has those that differ in `htcondor`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from .wheel import SubmitResult, Wheel

_VERBS = {"RemoveX": "remove", "VacateFast": "vacate_fast"}
_MY_JOBS_ONLY = 4  # of QueryOpts
_NOT_GIVEN: Any = object()


class Submit:
    _wheel: Wheel

    def issue_credentials(self) -> None:
        """There are none to issue: a submit that asks for any is refused."""

    @classmethod
    def from_dag(cls, filename: object, options: dict[str, object] | None = None) -> Any:
        texts = {name: str(value) for name, value in (options or {}).items()}
        text = cls._wheel.call("from_dag", file=str(filename), options=texts, cwd=os.getcwd())
        return cls._wheel.module.Submit(text)


class Schedd:
    _wheel: Wheel

    def __init__(self, location: Any = None) -> None:
        if location is not None and not hasattr(location, "get"):
            raise TypeError("The location must be a ClassAd, as from Collector.locate.")
        name = None if location is None else str(location.get("Name") or location["MyAddress"])
        self._wheel.call("find_schedd", name=name)

    def submit(
        self,
        description: Any,
        count: int = 0,
        spool: bool = False,
        itemdata: Any = _NOT_GIVEN,
        queue: str | None = None,
    ) -> SubmitResult:
        wheel = self._wheel
        wheel.refuse_given("Schedd.submit", spool=spool)
        if queue is not None:
            if count or itemdata is not _NOT_GIVEN:
                raise ValueError("Give queue, or else count and itemdata.")
            description = wheel.module.Submit(dict(description), queue=queue)
        batch = wheel.batch(description, count, None if itemdata is _NOT_GIVEN else itemdata)
        if itemdata is None:  # which sets the queue statement aside
            batch.update(queue="", count=count or 1, items=None)
        return SubmitResult(wheel, wheel.call("submit", batch=batch))

    def query(
        self,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        callback: Callable[[Any], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
    ) -> list[Any]:
        self._wheel.refuse_given("Schedd.query", opts=int(opts) & ~_MY_JOBS_ONLY)
        ads = self._wheel.ads(
            "query",
            constraint=_constraint(constraint),
            names=_names(projection),
            limit=None if limit < 0 else limit,
            only_mine=bool(opts),
        )
        return ads if callback is None else [ad for ad in map(callback, ads) if ad is not None]

    def history(
        self,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        match: int = -1,
        since: object = None,
    ) -> list[Any]:
        return self._wheel.ads(
            "history",
            constraint=_constraint(constraint),
            names=_names(projection),
            limit=None if match < 0 else match,
            since=_constraint(since),
        )

    def act(self, action: Any, job_spec: object, reason: Any = None) -> Any:
        if not isinstance(action, self._wheel.module.JobAction):
            raise TypeError("The action must be a JobAction.")
        self._wheel.refuse_given("Schedd.act", reason=isinstance(reason, tuple))
        verb = _VERBS.get(action.name, action.name.lower())
        reason = str(reason or "Python-initiated action")
        totals = self._wheel.call("act", verb=verb, jobs=_jobs(job_spec), reason=reason)
        return self._wheel.classad.ClassAd(totals)

    def edit(self, job_spec: object, attr: str, value: object, flags: object = 0) -> int:
        return int(self._wheel.call("edit", jobs=_jobs(job_spec), name=attr, text=str(value)))

    def reschedule(self) -> None:
        """Nothing is left to do: the pool matches jobs as soon as they or its slots change."""


class Collector:
    _wheel: Wheel

    def __init__(self, pool: Any = None, security: object = None) -> None:
        self._wheel.refuse_given("Collector", security=security is not None)
        if hasattr(pool, "get"):
            pool = pool["MyAddress"]
        self._hosts = pool.replace(",", " ").split() if isinstance(pool, str) else list(pool or ())

    def query(
        self,
        ad_type: Any = None,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> list[Any]:
        self._wheel.refuse_given("Collector.query", statistics=statistics)
        return self._wheel.ads(
            "query_ads",
            hosts=self._hosts,
            kind="Any" if ad_type is None else ad_type.name,
            constraint=_constraint(constraint),
            names=_names(projection),
        )

    def locateAll(self, daemon_type: Any) -> list[Any]:
        return self._wheel.ads("locate", hosts=self._hosts, kind=daemon_type.name, name=None)

    def locate(self, daemon_type: Any, name: str | None = None) -> Any:
        ads = self._wheel.ads("locate", hosts=self._hosts, kind=daemon_type.name, name=name)
        return ads[0] if ads else None


def _constraint(value: object) -> str | None:
    return None if value is None or str(value).strip() == "" else str(value)


def _names(projection: Iterable[str] | None) -> list[str] | None:
    if isinstance(projection, str):
        raise TypeError("The projection must be a list of names.")
    return list(projection or ()) or None


def _jobs(job_spec: object) -> str | list[str]:
    """A list of ids, or one id or constraint."""
    if isinstance(job_spec, (list, tuple)):
        return [str(job) for job in job_spec]
    if (text := _constraint(job_spec)) is None:
        raise TypeError("Name the jobs by a list of ids, an id or a constraint.")
    return text
