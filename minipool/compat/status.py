"""condor_status."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from minipool.classad import ClassAd, from_old_syntax, parse
from minipool.cli.display import cell, clock
from minipool.cli.status import slot_order
from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.compat import listing
from minipool.compat.flags import Arguments
from minipool.compat.selection import CONSTRAINT_FLAG, all_of, constraints
from minipool.protocol.selection import project, selector

_FLAGS = {
    "st|artd,slot|s": "Slots (the default)",
    "sc|hedd": "The schedd",
    "m|aster": "Masters",
    "neg|otiator": "The negotiator",
    "col|lector": "The collector",
    "any": "Every daemon and slot",
    "av|ailable": "Unclaimed slots with a CPU free",
    "cl|aimed,r|un": "Claimed slots, with their users",
    **CONSTRAINT_FLAG,
    "so|rt EXPR": "Order by EXPR; may be repeated",
    "lim|it N": "At most N ads",
    "t|otals": "Only the totals",
    "w|ide:X": "Cut no line short (none ever is)",
    **listing.FLAGS,
}
_DAEMONS = {
    "schedd": "Scheduler",
    "master": "DaemonMaster",
    "negotiator": "Negotiator",
    "collector": "Collector",
}
_CONDITIONS = {"available": 'State == "Unclaimed" && Cpus > 0', "claimed": 'State == "Claimed"'}
# Each column of the totals: its heading, the state that it counts, and its width.
_STATES = [
    *[(state, state, len(state)) for state in ("Owner", "Claimed", "Unclaimed", "Matched")],
    ("Preempting", "Preempting", 10),
    ("Drain", "Drained", 6),
    ("Backfill", "Backfill", 8),
    ("BkIdle", "BackfillIdle", 6),
]
_JOB_COUNTS = {"TotalRunningJobs": "running", "TotalIdleJobs": "idle", "TotalHeldJobs": "held"}


def status(words: list[str]) -> None:
    arguments = Arguments(words, "condor_status [MACHINE | SLOT]... [flags]", _FLAGS)
    kind = arguments.one_of("startd", "any", *_DAEMONS) or "startd"
    ads = _chosen(_ads(Pool.connect(), kind), arguments)

    def fetch(attributes: Sequence[str] | None) -> Iterable[Ad]:
        names = frozenset(map(str.lower, attributes or ()))
        return [project(ad, names) for ad in ads] if names else ads

    if listing.print_listing(arguments, fetch) or not ads:
        return
    if kind == "startd":
        parts = [_claims(ads) if "claimed" in arguments else _slots(ads), _slot_totals(ads)]
    elif kind == "schedd":
        parts = [_schedds(ads), _schedd_totals(ads)]
    else:
        parts = [_daemons(ads), iter([f"{'Total':>14} {len(ads):5}"])]
    print("\n\n".join("\n".join(part) for part in parts["totals" in arguments :]))


def _ads(pool: Pool, kind: str) -> list[Ad]:
    if kind == "startd":
        return pool.status()
    ads = [ad for ad in pool.daemons() if kind == "any" or ad["MyType"] == _DAEMONS[kind]]
    for ad in ads:
        if ad["MyType"] == "Scheduler":
            rows = pool.totals()
            ad.update({name: sum(row[key] for row in rows) for name, key in _JOB_COUNTS.items()})
    return ads + pool.status() if kind == "any" else ads


def _chosen(ads: list[Ad], arguments: Arguments) -> list[Ad]:
    conditions = [text for flag, text in _CONDITIONS.items() if flag in arguments]
    ads = sorted(filter(selector(all_of(conditions + constraints(arguments))), ads), key=slot_order)
    if names := {name.lower() for name in arguments.positional}:
        ads = [
            ad for ad in ads if names & {cell(ad.get(key)).lower() for key in ("Name", "Machine")}
        ]
    for text in reversed(arguments.all("sort")):
        ads = _sorted_by(ads, text)
    return ads[: arguments.integer("limit", 1)]


def _sorted_by(ads: list[Ad], text: str) -> list[Ad]:
    expr = parse(from_old_syntax(text))

    def key(ad: Ad) -> tuple[int, float, str]:
        value = expr.evaluate(ClassAd(ad))
        return (0, value, "") if isinstance(value, int | float) else (1, 0, str(value))

    return sorted(ads, key=key)


def _name_width(ads: list[Ad], least: int) -> int:
    return max(least, *(len(cell(ad["Name"])) for ad in ads))


def _slots(ads: list[Ad]) -> Iterator[str]:
    width, now = _name_width(ads, 34), time.time()
    yield f"{'Name':{width}} OpSys      Arch     State     Activity LoadAv Mem     ActvtyTime\n"
    for plain in ads:
        ad = ClassAd(plain)
        name, system, arch, state, activity = (
            cell(ad.string(key)) for key in ("Name", "OpSys", "Arch", "State", "Activity")
        )
        lasted = clock(max(0, now - ad.real("EnteredCurrentActivity", now)))
        yield (
            f"{name:{width}} {system:10} {arch:8} {state:9} {activity:8} "
            f"{ad.real('LoadAvg'):6.3f} {ad.integer('Memory'):6} {lasted:>11}"
        )


def _claims(ads: list[Ad]) -> Iterator[str]:
    width = _name_width(ads, 34)
    yield f"{'Name':{width}} OpSys      Arch     LoadAv RemoteUser           JobId\n"
    for ad in map(ClassAd, ads):
        name, system, arch, user, job = (
            cell(ad.string(key)) for key in ("Name", "OpSys", "Arch", "RemoteUser", "JobId")
        )
        yield f"{name:{width}} {system:10} {arch:8} {ad.real('LoadAvg'):6.3f} {user:20} {job}"


def _slot_totals(ads: list[Ad]) -> Iterator[str]:
    def row(label: str, counts: Counter[str]) -> str:
        numbers = " ".join(f"{counts[state]:{width}}" for _, state, width in _STATES)
        return f"{label:>14} {counts.total():5} {numbers}"

    platforms: dict[str, Counter[str]] = {}
    for ad in ads:
        platform = cell(f"{ad.get('Arch')}/{ad.get('OpSys')}")
        platforms.setdefault(platform, Counter())[ad["State"]] += 1
    yield f"{'Total':>20} {' '.join(f'{head:>{width}}' for head, _, width in _STATES)}\n"
    yield from (row(platform, platforms[platform]) for platform in sorted(platforms))
    yield "\n" + row("Total", sum(platforms.values(), Counter()))


def _schedds(ads: list[Ad]) -> Iterator[str]:
    width = _name_width(ads, 15)
    yield f"{'Name':{width}} Machine      RunningJobs   IdleJobs   HeldJobs\n"
    for ad in ads:
        running, idle, held = (ad[name] for name in _JOB_COUNTS)
        yield f"{ad['Name']:{width}} {ad['Machine']:12} {running:11} {idle:10} {held:10}"


def _schedd_totals(ads: list[Ad]) -> Iterator[str]:
    running, idle, held = (sum(ad[name] for ad in ads) for name in _JOB_COUNTS)
    yield f"{'TotalRunningJobs':>32} {'TotalIdleJobs':>18} {'TotalHeldJobs':>18}\n\n{'':14}"
    yield f"{'Total':>14} {running:17} {idle:18} {held:18}"


def _daemons(ads: list[Ad]) -> Iterator[str]:
    width, now = _name_width(ads, 34), time.time()
    yield f"{'Name':{width}} MyType             Uptime\n"
    for ad in ads:
        uptime = clock(now - ad["DaemonStartTime"]) if "DaemonStartTime" in ad else ""
        yield f"{cell(ad['Name']):{width}} {ad['MyType']:12} {uptime:>12}".rstrip()
