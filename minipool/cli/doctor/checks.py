"""Gathers what the pool shows of itself, and runs every check."""

from collections.abc import Iterator

from minipool.cli.doctor.attributes import undefined_attributes
from minipool.cli.doctor.evictions import evicting_settings
from minipool.cli.doctor.finding import Finding, PoolFacts, merged
from minipool.cli.doctor.gpus import missing_gpus
from minipool.cli.doctor.limits import unenforced_limits
from minipool.cli.doctor.mpi import try_mpi
from minipool.cli.doctor.nodes import troubled_nodes
from minipool.cli.doctor.settings import unused_settings
from minipool.cli.doctor.slots import closed_slots, scheduler_names
from minipool.client.pool import Pool
from minipool.languages.config import Config
from minipool.languages.config.snapshot import config_in_force
from minipool.membership.provision import too_many_to_bind
from minipool.scheduling.matching.slots import is_matchable
from minipool.scheduling.matching.table import SlotTable
from minipool.system.home import Home, NoPoolError
from minipool.system.layout import PoolLayout

MAX_JOBS_READ = 2000
_ESSENTIAL = {"Negotiator": "negotiator", "Scheduler": "schedd"}


def examine(pool: Pool) -> list[Finding]:
    facts = _gather(pool)
    checks = (
        _reachable,
        scheduler_names,
        closed_slots,
        missing_gpus,
        unenforced_limits,
        undefined_attributes,
        evicting_settings,
        unused_settings,
        _too_few_cores,
    )
    findings = [finding for check in checks for finding in check(facts)]
    return merged([*findings, *troubled_nodes(pool, facts), *filter(None, [try_mpi()])])


def _too_few_cores(facts: PoolFacts) -> Iterator[Finding]:
    for note in too_many_to_bind(facts.node_configs.values(), "cpubind" in facts.job_attributes):
        fix = "Lower --nodes, --cpus or NUM_CPUS."
        yield Finding("too_few_cores", "warning", note, list(facts.node_configs), fix)


def _gather(pool: Pool) -> PoolFacts:
    table, daemons = SlotTable(), pool.daemons()
    for ad in sorted(filter(is_matchable, pool.status()), key=lambda ad: ad["Name"]):
        table.put(ad)
    has_schedd = any(ad["MyType"] == "Scheduler" for ad in daemons)
    layout = PoolLayout.load(pool.home)
    may_read_jobs = layout.joined_as is None  # a node's key may not
    jobs = pool.iterate(limit=MAX_JOBS_READ) if has_schedd and may_read_jobs else ()
    nodes = {machine: _config(pool.home, machine) for machine in table.machine_masks}
    config = _config(pool.home, None) if pool.session.on_head else None
    return PoolFacts(
        table,
        daemons,
        layout.machines() if config else [],
        config,
        {machine: config for machine, config in nodes.items() if config},
        {name.lower() for ad in jobs for name in ad},
    )


def _config(home: Home, machine: str | None) -> Config | None:
    """A machine's settings. None for another host's, or another user's."""
    try:
        return config_in_force(home, machine, "STARTD" if machine else "")
    except (NoPoolError, PermissionError):
        return None


def _reachable(facts: PoolFacts) -> Iterator[Finding]:
    running = {ad["MyType"] for ad in facts.daemons}
    for my_type, name in _ESSENTIAL.items():
        if my_type not in running:
            fix = f"Read log/{name}.log in the pool's home."
            yield Finding("daemon_down", "error", f"The {name} is not running.", fix=fix)
    startds = {ad["Name"] for ad in facts.daemons if ad["MyType"] == "StartD"}
    for machine in facts.own_machines:
        if machine not in startds:
            message = f"The startd of {machine} has stopped, or does not answer."
            fix = f"Read log/startd-{machine}.log in the pool's home."
            yield Finding("daemon_down", "warning", message, [machine], fix)
    if facts.config is None:
        message = "The head's own settings cannot be read from here, so only slots were checked."
        fix = "Run `minipool doctor` on the head, as the user who started the pool."
        yield Finding("not_checked", "note", message, fix=fix)
