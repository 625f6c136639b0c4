"""Which limits the kernel enforces on each node's jobs, and how to get the rest."""

from collections.abc import Iterable, Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.protocol.message import Ad

LIMITS = "limits"
_WITHOUT = {
    "memory": "memory is only measured once a second",
    "processes": "a job may start any number of processes",
    "cpu": "a job may take more CPU than it asked for",
}
_FIX = (
    "Run the pool as root or from the shipped systemd unit. Or, under cgroup v2, start it with "
    "`systemd-run --user --scope -p Delegate=yes minipool up`."
)


def unenforced_limits(facts: PoolFacts) -> Iterator[Finding]:
    for slot in facts.table.by_index.values():
        if problem := slot.ad.string("LimitsProblem"):
            enforced = slot.ad.string("EnforcedLimits").split(",")
            lacks = "; ".join(text for name, text in _WITHOUT.items() if name not in enforced)
            message = f"Limits that cgroups enforce: {', '.join(enforced) or 'none'}. So {lacks}."
            fix = "Set ENFORCE_CGROUPS = true." if "ENFORCE_CGROUPS" in problem else _FIX
            yield Finding(LIMITS, "note", f"{message} The cause: {problem}.", [slot.machine], fix)


def enforces_all(slots: Iterable[Ad]) -> bool:
    return {slot.get("EnforcedLimits") for slot in slots} == {",".join(_WITHOUT)}
