"""The negotiator's core on a virtual clock, with a stand-in schedd that reuses its claims."""

import heapq
import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from minipool.checkpoint.platform import DEFAULT_PLATFORM_CHECK
from minipool.daemons.negotiator.core import Negotiator
from minipool.languages.classad import ambient, to_plain
from minipool.languages.config.loading import config_from_text
from minipool.protocol import negotiation as wire
from minipool.protocol.ads import Advertise
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.protocol.message import Answer, Synced
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Reconfigured
from minipool.runtime.core.context import Context, Log

EPOCH = 1_800_000_000
SCHEDULER = "DedicatedScheduler@head"
PLATFORM = "LINUX X86_64 6.x normal N/A ssse3"


def expr(text):
    return to_plain(text)


def slot_ad(machine, cpus=1, memory=4096, number=1, static=False, custom=None, **attributes):
    resources = {"Cpus": cpus, "Memory": memory, "Disk": 10**8, **(custom or {})}
    return {
        "MyType": "Machine",
        "Name": f"slot{number}@{machine}",
        "Machine": machine,
        "PartitionableSlot": not static,
        "MachineResources": " ".join(resources),
        **resources,
        **{f"TotalSlot{name}": amount for name, amount in resources.items()},
        "Arch": "X86_64",
        "CheckpointPlatform": PLATFORM,
        "SlotWeight": expr("Cpus"),
        "Start": True,
        "Rank": 0.0,
        "IsValidCheckpointPlatform": expr(DEFAULT_PLATFORM_CHECK),
        "Requirements": expr("Start && IsValidCheckpointPlatform"),
        **attributes,
    }


def job_ad(requirements=None, cpus=1, memory=128, **attributes):
    capacity = "(TARGET.Cpus >= RequestCpus) && (TARGET.Memory >= RequestMemory)"
    return {
        "JobUniverse": 5,
        "RequestCpus": cpus,
        "RequestMemory": memory,
        "Requirements": expr(f"({requirements}) && {capacity}" if requirements else capacity),
        **attributes,
    }


@dataclass(eq=False)
class Queued:
    request: wire.ResourceRequest
    count: int
    seconds: float
    predicted: float | None
    submitted: float
    seen: int = 0
    starts: list = field(default_factory=list)  # (time, claims)
    waiting: wire.IdleReason | None = None

    @property
    def job(self):
        return f"{self.request.id}.0"

    @property
    def machines(self):
        return [claim.machine for _, claims in self.starts for claim in claims]

    @property
    def times(self):
        return [round(time, 3) for time, _ in self.starts]


class Rig:
    def __init__(self, slots=(), config="", saved=None, synced=True):
        self.ctx = Context("test", 0.0, EPOCH)
        self.core = Negotiator(self.ctx, Identity("head", 1), _config(config), saved or {})
        self.queued = {}
        self.running = {}  # claim id -> (claim, queued)
        self.no_reuse = set()
        self.sent = []
        self.saved = None
        self.turns = 0
        self.used = Counter()  # CPU seconds by submitter
        self.refuses = lambda claim: None
        self.vacate_seconds = 1.0
        self._ends = []
        self._serial = itertools.count(1)
        self._inbox = []
        self._slots = {}
        for peer in (COLLECTOR, SCHEDD):
            self.core.on_connect(peer)
        for ad in slots:
            self.advertise(ad, settle=False)
        if synced:
            self.tell(Synced(), COLLECTOR)
            self.tell(Synced())
        self.settle()

    def tell(self, message, peer=SCHEDD):
        self._inbox.append((peer, message))

    def advertise(self, ad, settle=True):
        self._slots[ad["Name"]] = ad
        self.tell(Advertise(ad), COLLECTOR)
        self.tell(wire.NodeUp(ad["Machine"]))
        if settle:
            self.settle()

    def reconfigure(self, config):
        self.core.on_event(Reconfigured(_config(config)))
        self.settle()

    def submit(
        self, ad=None, count=1, *, parts=None, user="ann", priority=0, seconds=1e9, known=True
    ):
        """`parts` of (ad, nodes) make a gang. `known` tells the negotiator the run time."""
        request = self.request(len(self.queued) + 1, ad, parts, user, priority)
        predicted = seconds if known else None
        queued = self.queued[request.id] = Queued(request, count, seconds, predicted, self.ctx.wall)
        self.tell(request)
        self._report(queued)
        self.settle()
        return queued

    def gang(self, nodes, ad=None, **options):
        return self.submit(parts=[(ad or job_ad(), nodes)], **options)

    @staticmethod
    def request(number, ad=None, parts=None, user="ann", priority=0):
        gang = [wire.Part({"Scheduler": SCHEDULER, **ad}, n) for ad, n in parts or ()]
        serial = [wire.Part(ad or job_ad())]
        return wire.ResourceRequest(
            number, f"{user}@localhost", priority, bool(gang), gang or serial
        )

    def remove(self, queued):
        queued.count = 0
        self.tell(wire.Withdraw(queued.request.id))
        self.settle()

    def ask(self, question):
        self.tell(question)
        self.settle()
        return self.of_type(Answer)[-1]

    def why(self, queued, only_permanent=False):
        question = wire.Explain(1, queued.request, queued.job, only_permanent)
        return self.ask(question).value["reasons"]

    def why_machine(self, machine):
        return self.ask(wire.ExplainMachine(1, machine)).value["reasons"]

    def accounts(self, **change):
        ads = self.ask(wire.Priorities(1, **change)).value
        return {ad["Name"].partition("@")[0]: ad for ad in ads}

    def of_type(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]

    def usage(self, queued):
        return sum(owner is queued for _, owner in self.running.values())

    def run(self, seconds):
        ctx, end = self.ctx, self.ctx.now + seconds
        while ctx.now < end:
            moment = max(ctx.now, min(end, ctx.next_timer(), *[at for at, *_ in self._ends[:1]]))
            for claim, _ in self.running.values():
                self.used[claim.submitter] += claim.resources["Cpus"] * (moment - ctx.now)
            ctx.now, ctx.wall = moment, EPOCH + moment
            while self._ends and self._ends[0][0] <= moment:
                self._finish(*heapq.heappop(self._ends)[2:])
            if self._inbox or ctx.next_timer() <= moment:
                self.settle()

    def settle(self):
        with ambient.replaced(lambda: self.ctx.wall, random.Random(self.turns)):
            for _ in range(100):
                self._turn()
                if not self._inbox:
                    return
        raise AssertionError("the negotiator and the schedd never fall silent")

    def _turn(self):
        self.turns += 1
        ctx, core = self.ctx, self.core
        inbox, self._inbox = self._inbox, []
        for peer, message in inbox:
            core.on_message(peer, _through_codec(message, core.accepts[peer]))
        for timer in ctx.pop_due():
            if callback := timer.callback:
                timer.cancel()
                callback()
        core.settle()
        core.validate()
        for action in ctx.actions:
            self.saved = self.saved if isinstance(action, Log) else action.accounts
        ctx.actions.clear()
        for message in ctx.messages.pop(SCHEDD, []):
            self._hear(_through_codec(message, wire.FromNegotiator))

    def _hear(self, message):
        self.sent.append(message)
        match message:
            case wire.Match(request_id, claims):
                self._claim(self.queued[request_id], claims)
            case wire.StopReuse(claims):
                self.no_reuse.update(claims)
            case wire.Preempt(name, _) if name in self.running:
                self.no_reuse.add(name)
                claim, queued = self.running[name]
                self._end_in(self.vacate_seconds, queued, [claim], evicted=True)
            case wire.IdleReason():
                self.queued[message.request_id].waiting = message

    def _claim(self, queued, claims):
        queued.seen += 1
        if not queued.count or any(map(self.refuses, claims)):
            for claim in claims:
                self.tell(wire.ClaimEnded(claim.id, self.refuses(claim)))
            self._report(queued)
            return
        self.running.update({claim.id: (claim, queued) for claim in claims})
        for claim in claims:
            sharing = [other for other, _ in self.running.values() if other.slot == claim.slot]
            for name in claim.resources:
                taken = sum(other.resources.get(name, 0) for other in sharing)
                assert taken <= self._slots[claim.slot][f"TotalSlot{name}"], "overcommitted"
        self._start(queued, claims)
        for claim in claims:
            about = (queued.job, queued.request.gang, self.ctx.wall, queued.predicted, None)
            self.tell(wire.ClaimBusy(claim.id, *about))

    def _start(self, queued, claims):
        queued.count -= 1
        queued.starts.append((self.ctx.now, claims))
        self._end_in(queued.seconds, queued, claims)
        if not queued.count:
            self._report(queued)

    def _end_in(self, seconds, queued, claims, evicted=False):
        moment = self.ctx.now + seconds
        heapq.heappush(self._ends, (moment, next(self._serial), queued, claims, evicted))

    def _finish(self, queued, claims, evicted):
        if claims[0].id not in self.running:
            return
        if evicted:
            queued.count = 1 if queued.request.gang else queued.count + 1
            self._report(queued)
        if queued.count and claims[0].id not in self.no_reuse:
            self._start(queued, claims)
            return
        for claim in claims:
            del self.running[claim.id]
            self.tell(wire.ClaimEnded(claim.id))

    def _report(self, queued):
        about = (queued.job, queued.submitted, queued.predicted, None)
        self.tell(wire.RequestCount(queued.request.id, queued.count, queued.seen, *about))


def _config(text):
    return config_from_text(text, name="pool.conf", subsystem="NEGOTIATOR")


def _through_codec(message, union):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=union)
