"""Well-typed nonsense from peers that hold good keys, played against a simulated pool.

Whatever they say, no handler may raise, every daemon must start again on what was stored, the
queue must empty when told to, and an ordinary job must then run.
"""

import functools
import json
import math
import re
from pathlib import Path
from random import Random
from typing import get_args

import msgspec
from msgspec import inspect

import minipool
from minipool.languages.classad import ambient
from minipool.protocol import execution, requests
from minipool.protocol.identity import Principal
from minipool.protocol.ids import COLLECTOR, MASTER, SCHEDD
from tests.sim.daemon import Daemon
from tests.sim.pool import Pool
from tests.sim.promise import Promise
from tests.sim.users import Client
from tests.sim.work import Work, random_work
from tests.sim.world import World

INTEGERS = [0, 1, 2, 3, 5, 8, 11, -1, 2**24, 2**31, 2**53, 2**63 - 1, -(2**63), 2**64 - 1]
REALS = [0.0, 0.5, 8.0, -1.5, 1e-300, 1e18, 1e308, -1e308, math.inf, -math.inf, math.nan]
STRINGS = ["", " ", "a\0b", "\n...\n", "é" * 300, "/", "..", "a:b,c:nan", "x:1e999", "'\"\\", "@"]
STRINGS += ["$$(Nothing)", "$$([1/", "$$(Name)", "#pArAlLeLnOdE#", "²", "head", "far1", "local"]
EXPRESSIONS = ["error", "undefined", "true", "1/0", "-1", "1e308*10", '"text"', "[a=1]", "{1,{}}"]
EXPRESSIONS += ["random(3)", "time()", "MY", 'eval("1")', 'real("NaN")', "TARGET.Name", "ProcId"]
EXPRESSIONS += ["9223372036854775807", "absTime(1e18)", "RequestCpus", "Requirements"]
PLAIN = [None, True, False, [], [1, "a", None], [[2**64 - 1]], [{"expr": "x"}]]
PLAIN += [*INTEGERS, *REALS, *STRINGS, *({"expr": text} for text in EXPRESSIONS)]
NOT_PLAIN = [b"bytes", {}, {"expr": 1}, {"expr": "(("}, {"a": 1}, [b""], {1: 2}]


@functools.cache
def attribute_names():
    """Every name that the daemons' code spells out, so that a new one is tried too."""
    names = set()
    for package in ("daemons", "scheduling/matching"):
        for path in (Path(minipool.__file__).parent / package).rglob("*.py"):
            names.update(re.findall(r'"([A-Z][a-z]\w+)"', path.read_text()))
    policies = ("PeriodicHold", "PeriodicRemove", "PeriodicRelease", "OnExitHoldReason")
    return [*sorted(names), *policies, "TransferExecutable", "Args", "RequestGPUs", "RequestDisk"]


class Lenient(Promise):
    """A job or a node that lies gets no promise."""

    def on_spawn(self, rank):
        pass

    def on_commit(self, jobs):
        pass

    def check_checkpoints(self, job, record):
        return 0

    def work_of(self, cluster):
        record = self._disk.reader.cluster(cluster)
        return self.works.get(record.token) or Work(record.token, record.owner)


class Hostility:
    def __init__(self, seed, trace=None):
        self.world = world = World(seed, trace)
        self.random = Random(seed)
        self.pool = pool = Pool(world, joined=1)
        pool.promise = Lenient(world, pool.disk, {})
        self.admin = Client(pool, Principal("admin", "root"))
        self.user = Client(pool, Principal("user", "ann"))

    def play(self, act):
        world, pool = self.world, self.pool
        with ambient.replaced(lambda: world.wall, Random(0)):
            for host in pool.hosts:
                pool.up(host)
            world.run(1)
            for _ in range(8):
                act(self)
                world.run(0.5)
                self._look()
            world.run(2.5)
            self._restart_everything()
            self._look()
            self.admin.call("Act", verb="remove")
            self.admin.undo_commands()
            self._await_empty_queue()
            self.user.submit(sound := Work("sound", "ann"))
            world.run(1)
            self._await_empty_queue()
            assert sound in pool.promise.acknowledged.values()

    def odd_job(self):
        for _ in range(2):
            work = self._work()
            odd = self._attributes()
            columns = {}
            if self.random.random() < 0.3:
                columns = {name: [self._plain() for _ in range(work.jobs)] for name in odd}
            self._submit(work, odd, columns)

    def odd_edit(self):
        self._submit(self._work(), {}, {})
        for cluster in self.pool.queued():
            self.user.call("Edit", ids=[(cluster, None)], attributes=self._attributes())
        self.admin.command(self.random.choice(("vacate", "hold", "release", "suspend")))

    def odd_request(self):
        self._submit(self._work(), {}, {})
        for kind in self.random.choices(get_args(requests.ScheddRequest), k=12):
            fields = inspect.type_info(kind).fields
            chosen = [field for field in fields if field.required or self.random.random() < 0.5]
            values = {field.name: self._value(field.type) for field in chosen}
            if kind is requests.Submit:
                values.update(count=min(values["count"], 3), ad=self._attributes())
            self.random.choice((self.admin, self.user)).call(kind.__name__, **values)

    def odd_slot(self):
        self._submit(self._work(), {}, {})
        startd = self._liar()
        for ad in startd.core.slots.ads():
            odd = self._attributes(NOT_PLAIN) | {self.random.choice(list(ad)): self._plain()}
            startd.post(functools.partial(startd.ctx.send, COLLECTOR, ["Advertise", ad | odd]))

    def odd_report(self):
        self._submit(self._work(), {}, {})
        startd = self._liar()
        for kind in self.random.choices(get_args(execution.FromStartd), k=4):
            message = [kind.__name__, *self._value(inspect.type_info(kind))]
            if kind is execution.Hello:
                at = 1 + kind.__struct_fields__.index("runs")
                message[at] += [[run, None] for run in startd.core.runs.all]
            startd.post(functools.partial(startd.ctx.send, SCHEDD, message))

    def _liar(self):
        return self.pool.hosts[1].processes["startd-far1"]

    def _work(self):
        work = random_work(self.random, f"work{self.world.serial()}", 6)
        return work._replace(owner="ann", step_seconds=min(work.step_seconds, 0.3))

    def _submit(self, work, odd, columns):
        self.pool.promise.works[work.name] = work
        self.world.note("SUBMIT", (odd, columns))
        fields = {"token": work.name, "count": work.jobs, "ad": work.ad() | odd, "columns": columns}
        self.user.call("NewCluster", lambda n: self.user.call("Submit", cluster=n.value, **fields))

    def _plain(self):
        return self.random.choice(PLAIN)

    def _attributes(self, others=()):
        names = self.random.choices(attribute_names(), k=self.random.choice((1, 3, 10)))
        names = [name.upper() if self.random.random() < 0.1 else name for name in names]
        return {name: self.random.choice([*PLAIN, *others]) for name in names}

    def _value(self, kind):
        random, value = self.random, self._value
        match kind:
            case inspect.NamedTupleType() if (live := self._live(kind)) and random.random() < 0.8:
                return random.choice(live)
            case inspect.StructType() | inspect.NamedTupleType():
                return [value(field.type) for field in kind.fields]
            case inspect.TupleType():
                return [value(each) for each in kind.item_types]
            case inspect.UnionType():
                return value(random.choice(kind.types))
            case inspect.LiteralType():
                return random.choice(kind.values)
            case inspect.ListType():
                return [value(kind.item_type) for _ in range(random.randrange(3))]
            case inspect.DictType():
                names = random.choices(["Cpus", "Memory", *attribute_names()[:2]], k=2)
                return {name: value(kind.value_type) for name in names}
            case inspect.IntType():
                return random.choice(_within(kind, INTEGERS))
            case inspect.FloatType():
                return random.choice(_within(kind, REALS))
            case inspect.StrType():
                return random.choice([*STRINGS, *EXPRESSIONS[:5], *self._liar().core.slots.claims])
            case inspect.BoolType():
                return random.random() < 0.5
            case inspect.BytesType():
                return b"\xff"
            case inspect.NoneType():
                return None
        return random.choice(PLAIN + NOT_PLAIN)

    def _live(self, kind):
        if kind.cls.__name__ == "RunId":
            return list(self._liar().core.runs.all)
        return [(cluster, proc) for cluster in self.pool.queued() for proc in (None, 0)]

    def _look(self):
        for cluster in self.pool.queued()[-3:]:
            self.user.call("Why", job=(cluster, None))
            self.user.call("ReadOutput", job=(cluster, 0), stream="stdout")
        self.user.call("Query", story=True)
        self.user.call("Query", history=True)
        self.user.call("Totals")
        self.user.call("WhyMachine", machine="far1")
        self.admin.call("UserPrio")
        self.world.run(0.05)

    def _restart_everything(self):
        for host in self.pool.hosts:
            for process in list(host.processes.values()):
                if isinstance(process, Daemon) and process.name != MASTER:
                    process.end()
        json.dumps(msgspec.to_builtins(self.pool.accounts), allow_nan=False)
        self.world.run(1.5)

    def _await_empty_queue(self):
        for _ in range(30):
            self.world.run(0.5)
            if not self.pool.queued():
                return
        raise AssertionError(f"clusters {self.pool.queued()} are stuck in the queue")


def _within(kind, numbers):
    """The numbers that the decoder would let through."""
    bounds = {"ge": float.__ge__, "gt": float.__gt__, "le": float.__le__, "lt": float.__lt__}
    for name, holds in bounds.items():
        if (bound := getattr(kind, name)) is not None:
            numbers = [number for number in numbers if holds(float(number), bound)]
    return numbers


ACTS = [
    Hostility.odd_job,
    Hostility.odd_edit,
    Hostility.odd_request,
    Hostility.odd_slot,
    Hostility.odd_report,
]
