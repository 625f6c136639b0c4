"""Times the negotiator's core on a large pool, in CPU seconds.

Messages are decoded from bytes and its own are encoded, as in the daemon; there are no sockets.
Each figure is the median of several runs, each on a new negotiator with nothing parsed or cached.
"""

import functools
import gc
import random
import statistics
import time

import msgspec

from benchmarks.measure import Row, milliseconds
from minipool.checkpoint.platform import DEFAULT_PLATFORM_CHECK
from minipool.daemons.negotiator.core import Negotiator
from minipool.languages.config.loading import config_from_text
from minipool.protocol import negotiation as wire
from minipool.protocol.ads import Advertise
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.protocol.message import Synced
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.context import Context

DECODERS = {peer: msgspec.msgpack.Decoder(union) for peer, union in Negotiator.accepts.items()}
USUAL_CLAUSES = (
    '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Cpus >= RequestCpus) && '
    "(TARGET.Memory >= RequestMemory) && (TARGET.Disk >= RequestDisk)"
)
DESKTOP = "KeyboardIdle > 15 * 60 && LoadAvg - CondorLoadAvg <= 0.3"


def slot_ad(number, rng, desktop):
    sizes = {"Cpus": 4, "Memory": 4096 << rng.randrange(5), "Disk": rng.randrange(10**7, 10**8)}
    return {
        "MyType": "Machine",
        "Name": f"slot1@node{number}",
        "Machine": f"node{number}",
        "PartitionableSlot": True,
        "MachineResources": "Cpus Memory Disk",
        **sizes,
        **{f"TotalSlot{name}": amount for name, amount in sizes.items()},
        "Arch": "X86_64",
        "OpSys": "LINUX",
        "Rack": rng.randrange(50),
        "Mips": rng.randrange(20) * 1000,
        "KeyboardIdle": rng.randrange(10**4),
        "LoadAvg": rng.random() / 3,
        "CondorLoadAvg": 0.0,
        "CheckpointPlatform": "LINUX X86_64 6.x normal N/A ssse3",
        "SlotWeight": {"expr": "Cpus"},
        "Start": {"expr": DESKTOP} if desktop else True,
        "Rank": 0.0,
        "IsValidCheckpointPlatform": {"expr": DEFAULT_PLATFORM_CHECK},
        "Requirements": {"expr": "Start && IsValidCheckpointPlatform"},
        **{f"Unread{each}": each for each in range(25)},
    }


def request(number, requirements, nodes=0, **attributes):
    ad = {
        "JobUniverse": 5,
        "RequestCpus": 1,
        "RequestMemory": 128,
        "RequestDisk": 1024,
        "Requirements": {"expr": f"({requirements}) && {USUAL_CLAUSES}"},
        **attributes,
    }
    return wire.ResourceRequest(
        number, f"user{number % 10}@pool", 0, nodes > 0, [wire.Part(ad, nodes or 1)]
    )


def queued(work, count):
    return [work, wire.RequestCount(work.id, count, 0, f"{work.id}.0", 0.0, None, None)]


class Pool:
    def __init__(self):
        self.ctx = Context("bench", 0.0, time.time())
        self.core = Negotiator(self.ctx, Identity("head", 1), config_from_text(""), {})
        self.core.on_connect(COLLECTOR)
        self.core.on_connect(SCHEDD)

    def turn(self, from_schedd, from_collector=()):
        """The CPU time of one turn, and what it sent to the schedd."""
        batches = {COLLECTOR: from_collector, SCHEDD: from_schedd}
        frames = [(peer, msgspec.msgpack.encode(m)) for peer in batches for m in batches[peer]]
        started = time.process_time()
        for peer, frame in frames:
            self.core.on_message(peer, DECODERS[peer].decode(frame))
        self.core.settle()
        sent = self.ctx.messages.pop(SCHEDD, [])
        msgspec.msgpack.encode(sent)
        return time.process_time() - started, sent

    def load(self, slots, desktop=False):
        rng = random.Random(1)
        ads = [slot_ad(number, rng, desktop) for number in range(slots)]
        links = [wire.NodeUp(ad["Machine"]) for ad in ads]
        return self.turn([*links, Synced()], [*map(Advertise, ads), Synced()])[0]


def forget_parsed():
    for thing in gc.get_objects():
        if isinstance(thing, functools._lru_cache_wrapper):
            thing.cache_clear()


def matches(sent):
    return [message for message in sent if isinstance(message, wire.Match)]


def cold(slots, kinds, jobs_each, desktop=False):
    forget_parsed()
    pool, work = Pool(), []
    for number in range(1, kinds + 1):
        requirements = f"Rack != {number % 50} && Memory >= {2000 + number}"
        rank = {"expr": ("Mips", "Memory", "0")[number % 3]}
        work += queued(
            request(number, requirements, RequestMemory=100 + number, Rank=rank), jobs_each
        )
    loading = pool.load(slots, desktop)
    matching, sent = pool.turn(work)
    assert len(matches(sent)) == kinds * jobs_each
    return loading + matching


def lone(slots, nodes=0):
    pool, times = Pool(), []
    pool.load(slots)
    for number in range(1, 50):
        seconds, sent = pool.turn(queued(request(number, "true", nodes), 1))
        (match,) = matches(sent)
        pool.turn([*(wire.ClaimEnded(claim.id) for claim in match.claims), wire.Withdraw(number)])
        times.append(seconds)
    return statistics.median(times)


def why(slots, nodes=0):
    """Every slot differs in what START reads, and the job fails in several ways."""
    forget_parsed()
    pool = Pool()
    pool.load(slots, desktop=True)
    work = request(1, 'Rack < 5 && Mips > 30000 && Machine != "node7"', nodes, RequestMemory=20000)
    seconds, sent = pool.turn([wire.Explain(1, work, "1.0")])
    assert len(sent[-1].value["reasons"]) >= 5
    return seconds


def freed(slots, kinds, memory):
    """One claim ends in a full pool, for which many kinds of job wait."""
    pool, times = Pool(), []
    pool.load(slots)
    work = [request(number, "true", RequestMemory=memory + number % 800) for number in range(kinds)]
    _, sent = pool.turn([message for each in work for message in queued(each, 4 * slots)])
    for match in matches(sent)[:20]:
        seconds, sent = pool.turn([wire.ClaimEnded(match.claims[0].id)])
        assert matches(sent)
        times.append(seconds)
    return statistics.median(times)


def rows(repeats):
    slots, stated = 5000, ("HTCondor, stated", [9700], "500 ms")
    cases = [
        ("match 300 kinds of job with 5,000 slots, cold", lambda: cold(slots, 300, 1), stated),
        ("the same, 16 jobs of each kind", lambda: cold(slots, 300, 16), ()),
        ("one of each, START differing on every slot", lambda: cold(slots, 300, 1, True), ()),
        ("match a lone job, 5,000 slots", lambda: lone(slots), ()),
        ("match a gang of 16, 5,000 slots", lambda: lone(slots, 16), ()),
        ("a claim ends while 3,000 kinds wait for CPUs", lambda: freed(500, 3000, 100), ()),
        ("the same, for memory", lambda: freed(500, 3000, 3000), ()),
        ("`why`, 5,000 slots", lambda: why(slots), ("", (), "500 ms")),
        ("`why` for a gang of 64, 5,000 slots", lambda: why(slots, 64), ("", (), "500 ms")),
    ]
    for work, case, beside in cases:
        yield Row(work, "ms", milliseconds([case() for _ in range(repeats)]), *beside)
