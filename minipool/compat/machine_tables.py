"""The tables of condor_status."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from minipool.client.jobs import Ad
from minipool.client.listing import cell, clock
from minipool.languages.classad import ClassAd

# Each column of the totals: its heading, the state that it counts, and its width.
_STATES = [
    *[(state, state, len(state)) for state in ("Owner", "Claimed", "Unclaimed", "Matched")],
    ("Preempting", "Preempting", 10),
    ("Drain", "Drained", 6),
    ("Backfill", "Backfill", 8),
    ("BkIdle", "BackfillIdle", 6),
]
JOB_COUNTS: dict[str, Literal["running", "idle", "held"]] = {
    "RunningJobs": "running",
    "IdleJobs": "idle",
    "HeldJobs": "held",
}


def _name_width(ads: list[Ad], least: int) -> int:
    return max(least, *(len(cell(ad["Name"])) for ad in ads))


def slots(ads: list[Ad]) -> Iterator[str]:
    width, now = _name_width(ads, 34), time.time()
    yield f"{'Name':{width}} OpSys      Arch     State     Activity LoadAv Mem     ActvtyTime\n"
    for ad in map(ClassAd, ads):
        name, system, arch, state, activity = (
            cell(ad.string(key)) for key in ("Name", "OpSys", "Arch", "State", "Activity")
        )
        lasted = clock(max(0, now - ad.real("EnteredCurrentActivity", now)))
        yield (
            f"{name:{width}} {system:10} {arch:8} {state:9} {activity:8} "
            f"{ad.real('LoadAvg'):6.3f} {ad.integer('Memory'):6} {lasted:>11}"
        )


def claims(ads: list[Ad]) -> Iterator[str]:
    width = _name_width(ads, 34)
    yield f"{'Name':{width}} OpSys      Arch     LoadAv RemoteUser           JobId\n"
    for ad in map(ClassAd, ads):
        name, system, arch, user, job = (
            cell(ad.string(key)) for key in ("Name", "OpSys", "Arch", "RemoteUser", "JobId")
        )
        yield f"{name:{width}} {system:10} {arch:8} {ad.real('LoadAvg'):6.3f} {user:20} {job}"


def slot_totals(ads: list[Ad]) -> Iterator[str]:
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


def _job_counts(ad: Ad) -> list[int]:
    prefix = "Total" if ad["MyType"] == "Scheduler" else ""
    return [ad[prefix + name] for name in JOB_COUNTS]


def schedds(ads: list[Ad]) -> Iterator[str]:
    """The table of schedds, or of submitters, which has the same columns."""
    width = _name_width(ads, 15)
    yield f"{'Name':{width}} Machine      RunningJobs   IdleJobs   HeldJobs\n"
    for ad in ads:
        running, idle, held = _job_counts(ad)
        yield f"{ad['Name']:{width}} {ad['Machine']:12} {running:11} {idle:10} {held:10}"


def schedd_totals(ads: list[Ad]) -> Iterator[str]:
    running, idle, held = map(sum, zip(*map(_job_counts, ads), strict=True))
    yield f"{'TotalRunningJobs':>32} {'TotalIdleJobs':>18} {'TotalHeldJobs':>18}\n\n{'':14}"
    yield f"{'Total':>14} {running:17} {idle:18} {held:18}"


def daemons(ads: list[Ad]) -> Iterator[str]:
    width, now = _name_width(ads, 34), time.time()
    yield f"{'Name':{width}} MyType             Uptime\n"
    for ad in ads:
        uptime = clock(now - ad["DaemonStartTime"]) if "DaemonStartTime" in ad else ""
        yield f"{cell(ad['Name']):{width}} {ad['MyType']:12} {uptime:>12}".rstrip()


def states(ads: list[Ad]) -> Iterator[str]:
    width, now = _name_width(ads, 34), time.time()
    yield (
        f"{'Name':{width}} Cpu    Mem LoadAv     KbdIdle State        StateTime "
        "Activity  ActvtyTime\n"
    )
    for ad in map(ClassAd, ads):
        name, state, activity = (cell(ad.string(key)) for key in ("Name", "State", "Activity"))
        in_state, in_activity = (
            clock(max(0, now - ad.real(f"EnteredCurrent{key}", now)))
            for key in ("State", "Activity")
        )
        yield (
            f"{name:{width}} {ad.integer('Cpus'):3} {ad.integer('Memory'):6} "
            f"{ad.real('LoadAvg'):6.3f} {clock(ad.real('KeyboardIdle')):>11} "
            f"{state:10} {in_state:>11} {activity:8} {in_activity:>11}"
        )


def machines(ads: list[Ad], every_slot: list[Ad]) -> Iterator[str]:
    """A line for each machine in `ads`, which sums up all of its slots."""
    slots_of: dict[str, list[ClassAd]] = {ad["Machine"]: [] for ad in ads}
    for ad in every_slot:
        if ad["Machine"] in slots_of:
            slots_of[ad["Machine"]].append(ClassAd(ad))
    width = max(18, *map(len, slots_of))
    yield (
        f"{'Machine':{width}} Platform       Slots Cpus Gpus  TotalGb FreCpu   FreeGb CpuLoad ST\n"
    )
    for machine, own in slots_of.items():
        free = [ad for ad in own if ad.string("State") == "Unclaimed"]
        shown = next((ad for ad in own if ad.string("State") == "Claimed"), own[0])
        platform = cell(f"{shown.string('Arch')}/{shown.string('OpSys')}")
        letters = shown.string("State")[:1] + shown.string("Activity")[:1].lower()
        cpus = shown.integer("TotalCpus")
        yield (
            f"{cell(machine):{width}} {platform:14} "
            f"{sum(not ad.boolean('PartitionableSlot') for ad in own):5} {cpus:4} "
            f"{shown.integer('TotalGpus'):4} {shown.real('TotalMemory') / 1024:8.2f} "
            f"{sum(ad.integer('Cpus') for ad in free):6} "
            f"{sum(ad.real('Memory') for ad in free) / 1024:8.2f} "
            f"{shown.real('TotalLoadAvg') / max(cpus, 1):7.2f} {cell(letters)}"
        )
