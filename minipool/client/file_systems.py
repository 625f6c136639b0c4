"""Which of the pool's slots see the same files as the caller."""

from minipool.client.jobs import Ad
from minipool.client.session import Session
from minipool.protocol.ids import COLLECTOR
from minipool.protocol.plain import requests
from minipool.system.layout import PoolLayout

_ATTRIBUTES = "MyType Machine FileSystemDomain DynamicSlot Draining TotalSlotCpus TotalSlotMemory"


def is_one_host(session: Session) -> bool:
    """Whether no other host is in the pool or is expected. It asks no daemon, to be quick."""
    home = session.home
    alone = session.contact.bound == "127.0.0.1" and not home.has_invited()
    return alone and PoolLayout.load(home).nodes != 0


def sharing_slots(session: Session) -> list[Ad]:
    if not session.on_head:
        return []
    ads = session.call(
        requests.QueryAds(my_types=["Scheduler", "Machine"], attributes=_ATTRIBUTES.split()),
        COLLECTOR,
    )
    own = [ad["FileSystemDomain"].lower() for ad in ads if ad["MyType"] == "Scheduler"]
    slots = (ad for ad in ads if ad["MyType"] == "Machine" and not ad.get("DynamicSlot"))
    return [ad for ad in slots if str(ad.get("FileSystemDomain")).lower() in own]


def fits_in_place(session: Session, job: Ad) -> bool:
    """Whether the slots that share the caller's files are large enough for the job."""
    cpus, memory = job["RequestCpus"], job["RequestMemory"]
    slots = (ad for ad in sharing_slots(session) if not ad.get("Draining"))
    room = (min(ad["TotalSlotCpus"] // cpus, ad["TotalSlotMemory"] // memory) for ad in slots)
    return bool(sum(room) >= job["MinHosts"])


def foreign_machines(session: Session, job: Ad) -> list[str]:
    """Those that an ended job ran on which do not share the caller's files."""
    slots = (job.get("AllRemoteHosts") or job.get("LastRemoteHost") or "").split(",")
    machines = {slot.rpartition("@")[2] for slot in slots if slot}
    return sorted(machines - {ad["Machine"] for ad in sharing_slots(session)})
