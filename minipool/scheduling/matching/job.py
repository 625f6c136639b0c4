"""A job ad as the matcher uses it: conditions on slots, requests, and ranks."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from minipool.languages.classad import ClassAd, Expr, Plain, Value, is_true, nodes, parse, quote
from minipool.protocol.codes import Universe
from minipool.scheduling.matching import codes, gpu_models
from minipool.scheduling.matching.column import Column, Columns
from minipool.scheduling.matching.dependencies import Clause, Stability, clauses
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import CPUS, DISK, GPUS, MEMORY, Amounts, Slot, covers, less

UNUSABLE = 2**63  # stands for a request that is not a number

# What holds for some jobs without their saying so.
_IMPLIED = {
    codes.MACHINE_START: "TARGET.Requirements",
    codes.SCHEDULER_NAME: (
        "TARGET.DedicatedScheduler =?= undefined || TARGET.DedicatedScheduler == MY.Scheduler"
    ),
    codes.SCHEDULING_GROUP: "TARGET.ParallelSchedulingGroup =!= undefined",
    codes.NO_CRIU: "TARGET.HasCRIU",
    codes.NO_CONTAINERS: "TARGET.HasContainer",
    codes.GPU_PROPERTIES: "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= MY.RequestGPUs",
}
_BUILT_IN = {CPUS: "Cpus", MEMORY: "Memory", DISK: "Disk", GPUS: "GPUs"}


class Condition(NamedTuple):
    code: str
    clause: Clause
    column: Column[bool]


class SiteRanks(NamedTuple):
    """The negotiator's own preferences among slots, ahead of the job's and after it."""

    before: Expr | None = None
    after: Expr | None = None


def as_rank(value: Value) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < math.inf else 0.0


def _as_text(value: Value) -> str:
    return value if isinstance(value, str) else ""


def _as_amount(value: Value) -> float:
    if isinstance(value, int | float) and value < UNUSABLE:
        return math.ceil(max(value, 0))
    return UNUSABLE


class CompiledJob:
    """A job, for one `SlotTable.epoch`. `least` is its request, or a floor if that varies."""

    def __init__(self, ad: ClassAd, gang: bool, columns: Columns, site: SiteRanks) -> None:
        self.ad = ad
        self.gang = gang
        self.site = site
        self.table = columns.table
        self.columns = columns
        self.resources = {**self.table.resources, **_BUILT_IN}  # with their spelling
        self.conditions: list[Condition] = []
        self.least: Amounts = {CPUS: 1}
        self.varying: dict[str, Column[float]] = {}
        self._read_requirements()
        self._read_requests()
        self._add_implied_conditions()
        self._gpus = self._suiting_gpus()
        self.slot_rank = columns.get(parse("TARGET.Rank"), ad, as_rank)
        self._ranks = self._rank_columns(site)
        self.limits: Column[str] | None = None
        if ad.get("ConcurrencyLimits"):
            self.limits = columns.get(parse("MY.ConcurrencyLimits"), ad, _as_text)
        tests = [condition.column for condition in self.conditions]
        self._on_capacity = [column for column in tests if column.reads_capacity]
        self._on_ads = [column for column in tests if not column.reads_capacity]
        self.is_timed = any(test.stability for test in tests) or any(
            request.stability for request in self.varying.values()
        )
        # Whether it is the same whatever is free.
        self.is_plain = not (self._on_capacity or self.varying or self._gpus)
        requests = (*self.least.items(), *self.varying.items())
        self.key: Hashable = (*tests, *requests, *self._ranks, self.limits, self._gpus)
        self._scarce = [item for item in self.least.items() if item[0] not in (CPUS, MEMORY)]
        self._accepted = 0
        self._as_of = (-1, -1)
        self.ranks: list[Column[float]] = []  # those that tell slots apart; see `accepted`

    def with_attribute(self, name: str, value: Plain) -> "CompiledJob":
        return CompiledJob(ClassAd({name: value}, self.ad), self.gang, self.columns, self.site)

    def accepted(self) -> int:
        """The slots that meet every condition that does not depend on what is free."""
        table = self.table
        moment = (table.changes.position, self.columns.ticks if self.is_timed else 0)
        if moment != self._as_of:
            self._as_of = moment
            mask = table.present
            for column in self._on_ads:
                mask = mask and column.where(True, table.whole, mask)
            self._accepted = mask
            self.ranks = [column for column in self._ranks if mask and self._varies(column)]
        return self._accepted

    def candidates(self, free: FreeResources, allowed: int) -> int:
        """The `accepted` slots, less some of those that are too full."""
        mask = allowed & self.accepted()
        for name, amount in self._scarce:
            mask = mask and mask & free.roughly(name, amount)
        return mask

    def accepted_now(self, free: FreeResources, mask: int) -> int:
        """Those of these slots that meet the conditions that do depend on what is free."""
        for column in self._on_capacity:
            mask = mask and column.where(True, free, mask)
        return mask

    def request(self, slot: Slot, amounts: Amounts) -> Amounts:
        if not (self.varying or self._gpus):
            return self.least
        request = self.least.copy()
        for name, column in self.varying.items():
            if amount := int(column.value(slot, amounts)):
                request[name] = amount
        if self._gpus and (wanted := request.get(GPUS)):
            suits = self._gpus.value(slot, amounts)
            request |= gpu_models.model_charges(slot, suits, wanted, amounts)
        return request

    def charges(self, slot: Slot, amounts: Amounts, most: int) -> list[Amounts]:
        """What each of up to `most` such jobs would take, in turn, of an `accepted` slot."""
        if not slot.partitionable:
            most = min(most, 1)
        if self.is_plain:
            for name, wanted in self.least.items():
                most = min(most, amounts.get(name, 0) // wanted)
            return [slot.charge(self.least)] * most
        found: list[Amounts] = []
        while len(found) < most:
            request = self.request(slot, amounts)
            if not covers(amounts, request):
                break
            if not all(column.value(slot, amounts) for column in self._on_capacity):
                break
            found.append(slot.charge(request))
            amounts = less(amounts, request)
        return found

    def _varies(self, rank: Column[float]) -> bool:
        if rank.reads_capacity or rank.stability:
            return True
        return len(rank.by_value(self.table.whole).values) > 1

    def _read_requirements(self) -> None:
        for clause in clauses(self.ad, "Requirements"):
            if resource := _capacity_test(clause.expr.tree, self.ad):
                self.resources.setdefault(resource.lower(), resource)
            else:
                self._require(codes.JOB_REQUIREMENTS, clause)

    def _read_requests(self) -> None:
        for name in self.resources:
            plain = self.ad.get("request" + name)
            if plain is None:
                continue
            if isinstance(plain, dict):
                request = parse("MY." + quote("request" + name, "'"))
                column = self.columns.get(request, self.ad, _as_amount)
                if column.reads_slots or column.stability is not Stability.FIXED:
                    self.varying[name] = column
                    continue
            if amount := int(_as_amount(self.ad.evaluate("request" + name))):
                self.least[name] = amount

    def _add_implied_conditions(self) -> None:
        ad = self.ad
        applies = {
            codes.MACHINE_START: True,
            codes.SCHEDULER_NAME: self.gang,
            codes.SCHEDULING_GROUP: self.gang and ad.boolean("WantParallelSchedulingGroups"),
            codes.NO_CRIU: ad.get("JobUniverse") == Universe.STANDARD,
            codes.NO_CONTAINERS: ad.boolean("WantContainer") or ad.boolean("WantDocker"),
            codes.GPU_PROPERTIES: ad.get("RequireGPUs") is not None
            and (GPUS in self.least or GPUS in self.varying),
        }
        for code, text in _IMPLIED.items():
            if applies[code]:
                self._require(code, Clause(parse(text), text))

    def _suiting_gpus(self) -> Column[str] | None:
        """Which of a slot's GPUs would do, if it asks for some and a slot has several models."""
        if gpu_models.MODELS not in self.table.defined or GPUS not in self.least | self.varying:
            return None
        is_choosy = self.ad.get("RequireGPUs") is not None
        which = gpu_models.WHICH_SUIT if is_choosy else gpu_models.ALL_SUIT
        return self.columns.get(which, self.ad, gpu_models.as_flags)

    def _require(self, code: str, clause: Clause) -> None:
        column = self.columns.get(clause.expr, self.ad, is_true)
        self.conditions.append(Condition(code, clause, column))

    def _rank_columns(self, site: SiteRanks) -> Sequence[Column[float]]:
        get, ad = self.columns.get, self.ad
        ranks = (
            site.before and get(site.before, ad, as_rank, in_slot=True),
            get(parse("MY.Rank"), ad, as_rank) if isinstance(ad.get("Rank"), dict) else None,
            site.after and get(site.after, ad, as_rank, in_slot=True),
            self.slot_rank,
        )
        return [rank for rank in ranks if rank and rank.reads_slots]


def _capacity_test(node: nodes.Node, ad: ClassAd) -> str | None:
    """X, if the clause is `TARGET.X >= RequestX`: the check of capacity covers that."""
    match node:
        case nodes.Binary(">=", nodes.Reference() as offer, nodes.Reference() as request):
            in_slot = offer.scope == "target" or (offer.scope is None and offer.name not in ad)
            is_request = request.scope != "target" and request.key == "request" + offer.key
            if in_slot and is_request and request.name in ad and offer.name.isidentifier():
                return offer.name
    return None
