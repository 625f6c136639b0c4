"""Every setting that can interrupt a running job. The default configuration has none."""

from collections.abc import Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.languages.classad import ClassAd, unparse_plain
from minipool.languages.config import Config
from minipool.scheduling.matching.dependencies import clauses, is_never, read
from minipool.scheduling.matching.explain.reason import clipped
from minipool.scheduling.matching.origins import origin
from minipool.wording import with_origin

_SYSTEM_ACTIONS = {"VACATE": "evicts", "HOLD": "evicts and holds", "REMOVE": "removes"}


def evicting_settings(facts: PoolFacts) -> Iterator[Finding]:
    config = facts.config and facts.config.narrowed(subsystem="NEGOTIATOR")
    preempts = config is None or config.boolean("NEGOTIATOR_CONSIDER_PREEMPTION")
    for slot in facts.table.by_index.values():
        for name, effect, remedy in _slot_rules(slot.ad, preempts):
            text, where = unparse_plain(slot.ad.get(name)), origin(slot.ad, name)
            yield _finding(name, text, where, effect, remedy)._replace(machines=[slot.machine])
    if config:
        for name, effect in _pool_rules(config, preempts):
            text, where = config.text(name) or "", str(config.origin(name) or "")
            yield _finding(name, text, where, effect, "False")


def _finding(setting: str, text: str, where: str, effect: str, remedy: str) -> Finding:
    message = f"{with_origin(setting, where)} {effect}: {clipped(text.strip())}"
    fix = f"If jobs should run undisturbed, set {setting} = {remedy} and run `minipool reconfig`."
    return Finding("can_evict", "warning", message, (), fix, setting, where)


def _can_hold(ad: ClassAd, attribute: str) -> bool:
    return attribute in ad and not any(is_never(clause.expr) for clause in clauses(ad, attribute))


def _slot_rules(ad: ClassAd, preempts: bool) -> Iterator[tuple[str, str, str]]:
    def forms(setting: str) -> list[str]:
        return [name for name in (setting, f"{setting}_VANILLA") if _can_hold(ad, name)]

    for name in forms("PREEMPT"):
        yield name, "evicts a job when this is true", "False"
    for name in forms("WANT_HOLD"):
        yield name, "evicts a job and holds it when this is true", "False"
    if forms("WANT_SUSPEND") and forms("SUSPEND"):
        for name in forms("SUSPEND"):
            yield name, "stops a job's processes when this is true", "False"
        for name in forms("WANT_SUSPEND"):
            yield name, "lets SUSPEND stop a job when this is true", "False"
    for name in forms("KILL"):
        yield name, "kills a vacating job before it can checkpoint when this is true", "False"
    if forms("PREEMPT") and ad.get("WANT_VACATE", True) is not True:
        yield "WANT_VACATE", "makes PREEMPT kill without warning unless this is true", "True"
    if preempts and read(ad, ["rank"]).other:
        yield "RANK", "evicts a job for any other to which this gives a higher value", "0"


def _pool_rules(config: Config, preempts: bool) -> Iterator[tuple[str, str]]:
    if preempts and not is_never(config.expr("PREEMPTION_REQUIREMENTS")):
        yield (
            "PREEMPTION_REQUIREMENTS",
            "evicts a job for a user of better priority when this is true",
        )
    for action, verb in _SYSTEM_ACTIONS.items():
        base = f"SYSTEM_PERIODIC_{action}"
        for name in (base, *(f"{base}_{tag}" for tag in config.names(f"{base}_NAMES"))):
            if not is_never(config.expr(name)):
                yield name, f"{verb} a job when this is true"
