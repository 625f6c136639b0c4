"""`status`: slots, daemons and checkpoint platforms."""

import time
from collections import Counter, defaultdict

import click

from minipool.cli.display import json_option, print_json_list, slot_constraint_option, table
from minipool.client.jobs import Ad
from minipool.client.listing import clock, slot_order
from minipool.client.pool import Pool
from minipool.wording import plural

SHOWN = ["Name", "Machine", "State", "Activity", "Cpus", "Memory", "EnteredCurrentActivity"]
SHOWN += ["JobId", "RemoteUser", "TotalCpus", "DynamicSlot"]
SHOWN += ["GPUs", "TotalGPUs", "GPUs_DeviceName", "Probing"]


@click.command()
@click.option("--daemons", is_flag=True, help="Show the daemons instead.")
@click.option("--platforms", is_flag=True, help="Group the slots by checkpoint platform.")
@slot_constraint_option
@json_option
def status(daemons: bool, platforms: bool, constraint: str | None, as_json: bool) -> None:
    """Show the pool's slots.

    A partitionable slot shows what is still free; each job has a slot cut from it.
    """
    if daemons and platforms:
        raise click.UsageError("Give --daemons or --platforms, not both.")
    pool = Pool.connect()
    if daemons:
        ads, show = pool.daemons(constraint), _daemons
    elif platforms:
        ads, show = _by_platform(pool.status(constraint)), _platforms
    else:
        slots = pool.status(constraint, None if as_json else SHOWN)
        ads, show = sorted(slots, key=slot_order), _slots
    if as_json:
        print_json_list(ads)
    else:
        click.echo(show(ads))


def _slots(ads: list[Ad]) -> str:
    now = time.time()
    gpus = ["GPUs"] if any(ad.get("TotalGPUs") for ad in ads) else []
    rows = (
        [
            *map(ad.get, ("Name", "State", "Activity", "Cpus", "Memory")),
            *(_gpus(ad) for _ in gpus),
            clock(max(0, now - ad.get("EnteredCurrentActivity", now))),
            f"{ad['JobId']} ({ad.get('RemoteUser')})" if ad.get("JobId") else ad.get("RemoteUser"),
        ]
        for ad in ads
    )
    machines = plural(len({ad.get("Machine") for ad in ads}), "machine")
    summary = "; ".join([machines, *(_claimed(ads, name) for name in ("Cpus", *gpus))])
    if any("GPUs" in (ad.get("Probing") or ()) for ad in ads):
        summary += "; still looking for GPUs"
    header = ("NAME", "STATE", "ACTIVITY", "CPUS", "MEMORY", *map(str.upper, gpus), "FOR", "JOB")
    return f"{table(header, rows, spare=('FOR', 'MEMORY', 'ACTIVITY', 'CPUS'))}\n\n{summary}"


def _gpus(ad: Ad) -> str:
    count, model = ad.get("GPUs") or 0, ad.get("GPUs_DeviceName")
    return f"{count} ({model.removeprefix('NVIDIA ')})" if count and model else str(count)


def _claimed(ads: list[Ad], name: str) -> str:
    totals = {ad.get("Machine"): ad.get(f"Total{name}") or 0 for ad in ads}
    claimed = sum(ad.get(name) or 0 for ad in ads if ad.get("State") in ("Claimed", "Preempting"))
    return f"{claimed} of {sum(totals.values()):g} {name[:3].upper()}s claimed"


def _daemons(ads: list[Ad]) -> str:
    now = time.time()
    rows = ((ad["MyType"], ad["Name"], ad["Pid"], clock(now - ad["DaemonStartTime"])) for ad in ads)
    return table(("DAEMON", "NAME", "PID", "UP"), sorted(rows))


def _by_platform(ads: list[Ad]) -> list[Ad]:
    slots = [ad for ad in sorted(ads, key=slot_order) if not ad.get("DynamicSlot")]
    counts: dict[object, Counter[str]] = defaultdict(Counter)  # of slots, by machine
    for ad in slots:
        counts[ad.get("CheckpointPlatform")][ad["Machine"]] += 1
    return [
        {"CheckpointPlatform": platform, "Slots": machines.total(), "Machines": list(machines)}
        for platform, machines in counts.items()
    ]


def _platforms(ads: list[Ad]) -> str:
    rows = ((group["Slots"], len(group["Machines"]), group["CheckpointPlatform"]) for group in ads)
    return table(("SLOTS", "MACHINES", "CHECKPOINT PLATFORM"), rows)
