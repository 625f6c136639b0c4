"""A startd core on a fake clock, between a scripted schedd and a starter that only keeps books."""

from random import Random

import msgspec

from minipool.daemons.startd import host
from minipool.daemons.startd.core import Startd
from minipool.daemons.startd.gpus.devices import NO_DRIVER
from minipool.languages.classad import ambient
from minipool.languages.config.loading import config_from_text
from minipool.protocol import ads, execution, starter
from minipool.protocol.claims import Cause, Claim
from minipool.protocol.execution import Exit, GangNode, Usage
from minipool.protocol.ids import COLLECTOR, SCHEDD, RunId
from minipool.protocol.message import Synced
from minipool.protocol.transfer import StagedIn, StageIn
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Reconfigured
from minipool.runtime.core.context import Context, Log

EPOCH = 1_800_000_000
PLATFORM = "LINUX X86_64 6.x normal N/A ssse3 sse4_1"
VACATED = Cause("vacated", "Vacated by ann.")
GANG = [GangNode("node", "10.0.0.1", 2, 4), GangNode("far", "10.0.0.2", 2, 4)]
JOB = {
    "Owner": "ann",
    "User": "ann@lab",
    "JobUniverse": 5,
    "Cmd": "/home/ann/work",
    "Iwd": "/home/ann",
    "In": "/dev/null",
    "Out": "out",
    "Err": "/dev/null",
    "RequestCpus": 1,
    "RequestMemory": 128,
}


def copied(message):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=type(message))


class Bench:
    def __init__(self, config="", gpus=NO_DRIVER):
        self.gpus = gpus
        self.now = 0.0
        self.platform = PLATFORM
        self.location = host.Location("10.0.0.1")
        self.load, self.typed_at = 0.0, EPOCH - 10_000
        self.reachable = True
        self.sent, self.actions, self.lines = [], [], []
        self.slots, self.updates = {}, 0
        self.memos, self.reports, self.signals, self.serials = {}, {}, {}, {}
        self._drain = None
        self._clusters = 0
        self._config = self._read(config)
        self.restart()

    def restart(self):
        """A new startd, which finds whatever the starter has kept."""
        self.ctx = Context("test", self.now, EPOCH + self.now)
        login = host.Login("ann", "/home/ann", None)
        facts = host.Host(
            lambda: self.location, True, "/pool", "/pool/n", "/py/bin:/bin",
            self.platform, self._activity(), lambda owner: login, self._drain, gpus=self.gpus,
        )  # fmt: skip
        self.slots.clear()
        self.core = Startd(self.ctx, Identity("node", 1), self._config, facts)
        self.core.on_connect(COLLECTOR)
        self.core.on_connect(SCHEDD)
        replay = [report for kinds in self.reports.values() for report in kinds.values()]
        self.event(starter.Attached(2, list(self.memos.items())), *replay, Synced())

    def reconfigure(self, config):
        self._config = self._read(config)
        self.event(Reconfigured(self._config))

    def tell(self, *messages):
        self._turn(lambda: [self.core.on_message(SCHEDD, copied(each)) for each in messages])

    def event(self, *events):
        self._turn(lambda: [self.core.on_event(each) for each in events])

    def link(self, up):
        self.reachable = up
        self._turn(lambda: (self.core.on_connect if up else self.core.on_disconnect)(SCHEDD))

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = max(self.now, min(end, self.ctx.next_timer()))
            self._turn(lambda: None)

    def claim(self, name="c", slot="slot1@node", job=(), **resources):
        resources = {"Cpus": 1, "Memory": 128} | resources
        claim = Claim(name, "node", slot, "ann@lab", resources)
        self.tell(execution.RequestClaim(claim, JOB | dict(job)))
        return self.take(execution.ClaimGranted | execution.ClaimClosed)[-1]

    def activate(self, claim="c", *, sandbox=False, gang=None, checkpoint=None, **job):
        self._clusters += 1
        run = RunId(self._clusters, 0, 1, 0)
        shared = JOB | {"ClusterId": run.cluster} | job
        self.tell(
            execution.Activate(run, claim, shared, {"ProcId": 0}, 60, sandbox, gang, checkpoint)
        )
        return run

    def start(self, claim="c", **job):
        """Claims, activates and, unless there is staging to do first, spawns."""
        assert isinstance(self.claim(claim, job=job | {"gang": 0}), execution.ClaimGranted)
        run = self.activate(claim, **job)
        if run in self.serials:
            self.spawned(run)
        return run

    def report(self, message, *, heard=True):
        """From the starter, which keeps it for a replay."""
        kinds, kind = self.reports[message.run], (type(message), getattr(message, "topic", ""))
        kinds.pop(kind, None)
        kinds[kind] = message
        if heard:
            self.event(message)

    def spawned(self, run):
        self.report(starter.Spawned(run, self.serials[run], 1000))

    def end(self, run, code=0, signal=None, *, heard=True, **fields):
        exit = Exit(None if signal else code, signal)
        fields.setdefault("signals", tuple(self.signals[run]))
        self.report(starter.Ended(run, self.serials[run], exit, Usage(), **fields), heard=heard)

    def take(self, kind):
        """Removes and returns the messages to the schedd, and the actions, of this kind."""
        found = [each for each in self.sent + self.actions if isinstance(each, kind)]
        self.sent = [each for each in self.sent if not isinstance(each, kind)]
        self.actions = [each for each in self.actions if not isinstance(each, kind)]
        return found

    def one(self, kind):
        [found] = self.take(kind)
        return found

    def state(self, name="slot1_1@node"):
        self.wait(0.06)
        return f"{self.slots[name]['State']}/{self.slots[name]['Activity']}"

    def _read(self, text):
        return config_from_text(text, name="pool.conf")

    def _activity(self):
        return host.HostActivity(self.load, self.typed_at, self.typed_at)

    def _turn(self, begin):
        ctx = self.ctx
        ctx.now, ctx.wall = self.now, EPOCH + self.now
        if self.reachable:
            ctx.confirmed[SCHEDD] = self.now
        with ambient.replaced(lambda: ctx.wall, Random(0)):
            begin()
            for _ in range(10):
                for timer in ctx.pop_due():
                    if callback := timer.callback:
                        timer.cancel()
                        callback()
                self.core.settle()
                self.core.validate()
                if not ctx.actions and not ctx.messages:
                    return
                self._deliver()
        raise AssertionError("the core never settles")

    def _deliver(self):
        ctx = self.ctx
        actions, messages, ctx.actions, ctx.messages = ctx.actions, ctx.messages, [], {}
        self.sent += map(copied, messages.get(SCHEDD, ()))
        for change in map(copied, messages.get(COLLECTOR, ())):
            self.updates += 1
            if isinstance(change, ads.Invalidate):
                del self.slots[change.name]
            elif change.ad["MyType"] == "Machine":
                self.slots[change.ad["Name"]] = change.ad
        for action in actions:
            self._perform(action)

    def _perform(self, action):
        match action:
            case Log(text):
                self.lines.append(text)
            case host.MeasureActivity():
                self.core.on_event(self._activity())
            case host.ProbePlatform():
                self.core.on_event(host.PlatformProbed(self.platform))
            case host.ProbeApptainer():
                self.core.on_event(host.NO_APPTAINER)
            case host.SaveDrain(cause):
                self._drain = cause
            case starter.Prepare(run, setup) | starter.Spawn(run, _, starter.Setup() as setup):
                self.memos[run], self.reports[run] = setup.memo, {}
            case starter.SetMemo(run, memo) if run in self.memos:
                self.memos[run] = memo
            case starter.Signal(run, number):
                self.signals[run].append(number)
            case starter.Forget(run):
                self.memos.pop(run, None), self.reports.pop(run, None)
        if isinstance(action, starter.Spawn):
            self.serials[action.run], self.signals[action.run] = action.serial, []
        self.actions.append(action)


def in_sandbox(node, **job):
    run = node.start(sandbox=True, **job)
    node.report(starter.Prepared(run))
    node.one(StageIn)
    node.event(StagedIn(run, 100))
    node.spawned(run)
    return run
