"""condor_userprio."""

import time
from collections.abc import Iterator

from minipool.client.jobs import Ad
from minipool.client.listing import cell
from minipool.client.pool import Pool
from minipool.compat import listing
from minipool.compat.flags import Arguments
from minipool.compat.job_tables import short_date
from minipool.errors import MinipoolError

_FLAGS = {
    "setf|actor USER FACTOR": "Set a priority factor; twice the factor is half the share",
    "setc|eiling USER N": "Set the most slot weight that a user may hold; -1 removes the ceiling",
    "resetu|sage USER": "Forget what a user has used",
    "allu|sers": "Every user (always so)",
    "all": "Every column (always so)",
    **listing.FLAGS,
}
# Each column's two headings, and its width. The pool has no floors or start times.
_COLUMNS = [
    ("Effective  ", "Priority  ", 12),
    ("Real  ", "Priority", 8),
    ("Priority ", "Factor  ", 9),
    ("Wghted", "In Use", 6),
    ("Total Usage ", "(wghted-hrs)", 12),
    ("Usage      ", "Start Time   ", 16),
    ("Last      ", "Usage Time   ", 16),
    ("Time Since", "Last Usage", 10),
    ("Submitter", "Floor  ", 9),
    ("Submitter", "Ceiling ", 9),
]


def userprio(words: list[str]) -> None:
    arguments = Arguments(words, "condor_userprio [flags]", _FLAGS)
    if arguments.positional:
        raise MinipoolError(f"{arguments.positional[0]} is not expected; -help lists the flags.")
    pool = Pool.connect()
    changes = [use for use in arguments.uses if use.name.startswith(("set", "reset"))]
    for change in changes:
        print(_change(pool, change.name, *change.values))
    if changes:
        return
    ads = sorted(pool.priorities(), key=lambda ad: ad["Priority"])
    if not listing.print_listing(arguments, listing.among(ads)):
        print("\n".join(_table(ads, time.time())))


def _change(pool: Pool, flag: str, user: str, value: str = "") -> str:
    if flag == "resetusage":
        pool.priorities(user, reset_usage=True)
        return f"The accumulated usage of {user} was reset"
    if flag == "setceiling":
        if not (value.isdecimal() or value == "-1"):
            raise MinipoolError(f"-setceiling needs a whole number, or -1, not {value!r}.")
        pool.priorities(user, ceiling=int(value))
        return f"The ceiling of {user} was set to {int(value)}"
    try:
        number = float(value)
    except ValueError:
        raise MinipoolError(f"-setfactor needs a number, not {value!r}.") from None
    pool.priorities(user, number)
    return f"The priority factor of {user} was set to {number:f}"


def _table(ads: list[Ad], now: float) -> Iterator[str]:
    width = max([28, *(len(cell(ad["Name"])) for ad in ads)])

    def row(name: str, *texts: str) -> str:
        cells = zip([*texts, *[""] * len(_COLUMNS)], _COLUMNS, strict=False)
        return " ".join([name.ljust(width), *(text.rjust(size) for text, (*_, size) in cells)])

    def usage(accounts: list[Ad]) -> tuple[str, str]:
        hours = sum(ad["WeightedAccumulatedUsage"] for ad in accounts) / 3600
        return f"{sum(ad['WeightedResourcesUsed'] for ad in accounts):g}", f"{hours:.2f}"

    rule = row("-" * width, *("-" * size for *_, size in _COLUMNS))
    yield f"Last Priority Update: {short_date(int(now))}"
    yield row("", *(column[0] for column in _COLUMNS))
    yield row("User Name", *(column[1] for column in _COLUMNS))
    yield rule
    for ad in ads:
        priorities = (f"{ad[name]:.2f}" for name in ("Priority", "RealPriority", "PriorityFactor"))
        ceiling = f"{ad['Ceiling']:g}" if ad.get("Ceiling", -1) >= 0 else ""
        yield row(cell(ad["Name"]), *priorities, *usage([ad]), "", *_last_use(ad, now), "", ceiling)
    yield rule
    yield row(f"Number of users: {len(ads)}", "", "", "", *usage(ads))


def _last_use(ad: Ad, now: float) -> tuple[str, str]:
    if not (last := ad["LastUsageTime"]):
        return "", ""
    hours, minute = divmod(max(0, int(now - last)) // 60, 60)
    since = f"{hours // 24}+{hours % 24:02}:{minute:02}" if hours or minute else "<now>"
    return time.strftime("%m/%d/%Y %H:%M", time.localtime(last)).lstrip("0"), since
