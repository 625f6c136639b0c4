"""condor_status."""

from typing import TYPE_CHECKING

from minipool.client.jobs import Ad
from minipool.client.listing import cell, slot_order
from minipool.client.pool import Pool
from minipool.compat import listing
from minipool.compat import machine_tables as tables
from minipool.compat.flags import Arguments
from minipool.compat.selection import CONSTRAINT_FLAG, all_of, constraints
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd, from_old_syntax, parse
from minipool.languages.classad.selection import selector

if TYPE_CHECKING:
    from minipool.protocol.replies import ClusterRow

_FLAGS = {
    "st|artd,slot|s": "Slots (the default)",
    "sc|hedd": "The schedd",
    "subm|itters": "Each user with jobs in the queue",
    "m|aster": "Masters",
    "neg|otiator": "The negotiator",
    "col|lector": "The collector",
    "any": "Every daemon and slot",
    "av|ailable": "Unclaimed slots with a CPU free",
    "cl|aimed,r|un": "Claimed slots, with their users",
    "com|pact": "A line for each machine",
    "stat|e": "Slots, with the time in their states",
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


def status(words: list[str]) -> None:
    arguments = Arguments(words, "condor_status [MACHINE | SLOT]... [flags]", _FLAGS)
    kind = arguments.one_of("startd", "any", "submitters", *_DAEMONS) or "startd"
    view = arguments.one_of("compact", "state")
    if view and kind != "startd":
        raise MinipoolError(f"-{view} shows slots, so it cannot go with -{kind}.")
    arguments.one_of("compact", "claimed")  # claims are on the slots that -compact leaves out
    found = ads_of_kind(Pool.connect(), kind)
    ads = _chosen([ad for ad in found if view != "compact" or not ad.get("DynamicSlot")], arguments)
    if listing.print_listing(arguments, listing.among(ads)) or not ads:
        return
    if view == "compact":
        machines = {ad["Machine"] for ad in ads}
        slots = [ad for ad in found if ad["Machine"] in machines]
        parts = [tables.machines(ads, slots), tables.slot_totals(slots)]
    elif view == "state":
        parts = [tables.states(ads), tables.slot_totals(ads)]
    elif kind == "startd":
        table = tables.claims if "claimed" in arguments else tables.slots
        parts = [table(ads), tables.slot_totals(ads)]
    elif kind in ("schedd", "submitters"):
        parts = [tables.schedds(ads), tables.schedd_totals(ads)]
    else:
        parts = [tables.daemons(ads), iter([f"{'Total':>14} {len(ads):5}"])]
    print("\n\n".join("\n".join(part) for part in parts["totals" in arguments :]))


def ads_of_kind(pool: Pool, kind: str) -> list[Ad]:
    if kind == "startd":
        return pool.status()
    if kind == "submitters":
        return _submitters(pool)
    ads = [ad for ad in pool.daemons() if kind == "any" or ad["MyType"] == _DAEMONS[kind]]
    for ad in ads:
        if ad["MyType"] == "Scheduler":
            ad.update(_job_counts(pool.totals(), "Total"))
    return ads + pool.status() if kind == "any" else ads


def _submitters(pool: Pool) -> list[Ad]:
    clusters_of: dict[str, list[ClusterRow]] = {}
    for row in pool.totals():
        clusters_of.setdefault(row["owner"], []).append(row)
    return [
        {"MyType": "Submitter", "Name": owner, "Machine": schedd["Machine"], **_job_counts(rows)}
        for schedd in pool.daemons()
        if schedd["MyType"] == "Scheduler"
        for owner, rows in clusters_of.items()
    ]


def _job_counts(clusters: "list[ClusterRow]", prefix: str = "") -> Ad:
    return {
        prefix + name: sum(row[key] for row in clusters) for name, key in tables.JOB_COUNTS.items()
    }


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
