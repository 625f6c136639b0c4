"""Policy that reads an attribute which no slot and no job defines: nearly always a misspelling."""

from collections.abc import Collection, Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.languages.classad import ClassAd, Expr, nodes
from minipool.protocol.attributes import ATTRIBUTES
from minipool.scheduling.matching.explain.values import misspelling
from minipool.wording import with_origin

# What the pool adds to a slot while it is claimed, and during a preemption.
_SOMETIMES_DEFINED = """
    ClaimName CpusUsage CurrentRank DrainReason JobId JobStart RemoteOwner RemoteUser
    RemoteGroup RemoteUserPrio RemoteUserResourcesInUse SubmitterGroup SubmitterUserPrio
    SubmitterUserResourcesInUse SubmittorPrio TotalJobRunTime CurrentTime Probing
"""
_NEGOTIATOR_POLICY = (
    *("NEGOTIATOR_PRE_JOB_RANK", "NEGOTIATOR_POST_JOB_RANK"),
    *("PREEMPTION_REQUIREMENTS", "PREEMPTION_RANK"),
)
_SETTING_OF = {"IsOwner": "IS_OWNER", "IsValidCheckpointPlatform": "IS_VALID_CHECKPOINT_PLATFORM"}
_IN_CAPITALS = frozenset({"Start", "Rank", "Suspend", "Continue", "Preempt", "Kill"})


def undefined_attributes(facts: PoolFacts) -> Iterator[Finding]:
    table, config = facts.table, facts.config
    spelt = {*_SOMETIMES_DEFINED.split(), *(row.name for row in ATTRIBUTES.values())}
    spelt.update(f"Request{name}" for name in table.resources.values())
    spelt.update(name for slot in table.by_index.values() for name in slot.ad)
    if config:
        spelt.update(name.removeprefix("+") for name in config.names("SUBMIT_ATTRS"))
    known = {name.lower() for name in spelt} | facts.job_attributes | nodes.SCOPE_NAMES
    hints = sorted(spelt)
    checked: dict[tuple[str, str, Expr], list[Finding]] = {}
    for slot in table.by_index.values():
        for rule in _configured(slot.ad):
            if rule not in checked:
                checked[rule] = list(_check(*rule, known, hints))
            yield from (finding._replace(machines=[slot.machine]) for finding in checked[rule])
    for setting in _NEGOTIATOR_POLICY:
        if config and (where := config.origin(setting)) and (expr := config.expr(setting)):
            yield from _check(setting, str(where), expr, known, hints)


def _configured(ad: ClassAd) -> Iterator[tuple[str, str, Expr]]:
    """Each setting that the user gave a slot, with its line."""
    for item in ad.get("ConfigOrigins") or ():
        name, _, where = str(item).partition("=")
        if expr := ad.expr(name):
            yield name.upper() if name in _IN_CAPITALS else _SETTING_OF.get(name, name), where, expr


def _check(
    setting: str, where: str, expr: Expr, known: Collection[str], hints: list[str]
) -> Iterator[Finding]:
    references = (node for node in nodes.walk(expr.tree) if isinstance(node, nodes.Reference))
    for name in {node.key: node.name for node in references if node.key not in known}.values():
        yield Finding(
            "undefined_attribute",
            "warning",
            f"{with_origin(setting, where)} reads {name}{misspelling(name, hints)}, which no slot "
            "and no job in the queue defines.",
            fix=f"Correct the name, list {name} in STARTD_ATTRS, or have jobs set +{name}.",
            setting=setting,
            origin=where,
        )
