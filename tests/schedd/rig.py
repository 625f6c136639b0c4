"""The schedd's core on a fake clock, with the real store in memory and scripted peers."""

import msgspec

from minipool.daemons.schedd.core import Schedd
from minipool.daemons.schedd.model.actions import AppendLog, StoreAction
from minipool.daemons.schedd.model.records import JobRecord
from minipool.daemons.schedd.storage.database import open_database
from minipool.daemons.schedd.storage.store import Store
from minipool.errors import MinipoolError
from minipool.languages.config.loading import config_from_text
from minipool.languages.submit.description import from_text
from minipool.protocol import execution, negotiation, requests
from minipool.protocol.claims import Claim
from minipool.protocol.identity import Principal
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.context import Caller, Context

ADMIN = Principal("admin", "root")


def durable_part(record):
    """A copy without what nodes report again to a new schedd."""
    record = msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=JobRecord)
    for run in record.attempt.runs if record.attempt else ():
        run.usage, run.listening, run.stored, run.scratch, run.serial = None, False, None, "", 0
        run.measured = None
    return record


class Rig:
    def __init__(self, machines=("a", "b"), config=""):
        self.connection = open_database(":memory:")
        self.config = config_from_text(config)
        self.now = 0.0
        self.log = ""
        self.serial = 0
        self.restart()
        for machine in machines:
            self.link(machine)

    def restart(self):
        """As after kill -9: only what was committed is left."""
        self.serial += 1
        self.ctx = Context(f"life{self.serial}", self.now, 1e9 + self.now)
        self.store = Store(self.connection)
        self.core = Schedd(self.ctx, self.config, Identity("head", 1), self.store)
        self.sent, self.replies, self.actions = [], {}, []
        self.core.on_connect("negotiator")
        self.turn()

    def turn(self):
        for timer in self.ctx.pop_due():
            if callback := timer.callback:
                timer.cancel()
                callback()
        self.core.settle()
        for action in self.ctx.actions:
            if isinstance(action, AppendLog):
                self.log += action.text
            elif isinstance(action, StoreAction):
                self.store.apply(action)
            else:
                self.actions.append(action)
        self.store.commit()
        self.sent += [(peer, m) for peer, batch in self.ctx.messages.items() for m in batch]
        self.replies |= {caller.id: (error, value) for caller, error, value in self.ctx.replies}
        self.ctx.actions, self.ctx.messages, self.ctx.replies = [], {}, []
        self.core.validate()
        self.check_saved()

    def check_saved(self):
        """Every change to a job must be on disk by the end of its turn."""
        for cluster in self.core.state.queue.clusters.values():
            for proc, job in cluster.jobs.items():
                stored = self.store.job(cluster.id, proc) or JobRecord()
                assert durable_part(stored) == durable_part(job.to_record()), f"{job} is unsaved"

    def advance(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, max(self.now, self.ctx.next_timer()))
            self.ctx.now, self.ctx.wall = self.now, 1e9 + self.now
            self.turn()

    def take(self, kind):
        """The messages of this type sent since the last time."""
        taken = [message for _, message in self.sent if isinstance(message, kind)]
        self.sent = [entry for entry in self.sent if not isinstance(entry[1], kind)]
        return taken

    def hear(self, machine, *messages):
        peer = machine if machine == "negotiator" else f"startd:{machine}"
        self.ctx.heard[peer] = self.now
        for message in messages:
            self.core.on_message(peer, message)
        self.turn()

    def link(self, machine, runs=()):
        self.hear(machine, execution.Hello("127.0.0.1", "localhost", True, list(runs)))

    def unlink(self, machine):
        self.core.on_disconnect(f"startd:{machine}")
        self.turn()

    def ask(self, kind, who=ADMIN, **fields):
        self.serial += 1
        request = msgspec.convert({"type": kind, **fields}, requests.ScheddRequest)
        self.core.on_request(Caller(b"route", self.serial, who), request)
        self.turn()
        while self.serial not in self.replies and self.core.state.tasks:
            self.turn()
        error, value = self.replies[self.serial]
        if error:
            raise MinipoolError(error)
        return value

    def submit(self, text="queue", who=ADMIN, token=None):
        number = self.ask("NewCluster", who)
        description = from_text(f"executable = /bin/true\nlog = /tmp/log\n{text}")
        cluster = description.build(number, cwd="/tmp", environ={}, dry_run=True)
        fields = {"count": cluster.count, "ad": cluster.ad, "columns": cluster.columns}
        return self.ask("Submit", who, cluster=number, token=token or str(number), **fields)[
            "cluster"
        ]

    def act(self, verb, cluster, proc=None, who=ADMIN):
        return self.ask("Act", who, verb=verb, ids=[(cluster, proc)])

    def ads(self, history=False, who=ADMIN, **query):
        page = self.ask("Query", who, history=history, **query)
        return [page["shared"][index] | own for index, own in page["jobs"]]

    def wanted(self):
        """The requests that have jobs waiting."""
        return [
            autocluster.request
            for autocluster in self.core.state.autoclusters.by_id.values()
            if autocluster.wanted
        ]

    def match(self, *machines, request=None):
        claims = [Claim(self.ctx.fresh_id(), m, f"slot1@{m}", "u", {"Cpus": 1}) for m in machines]
        self.hear("negotiator", negotiation.Match((request or self.wanted()[0]).id, claims))
        return claims

    def start(self, *machines, request=None):
        """Matches the first request with these machines, and has them start it."""
        for claim in self.match(*machines, request=request):
            self.hear(claim.machine, execution.ClaimGranted(claim.id, {"Name": claim.slot}))
        activations = sorted(self.take(execution.Activate), key=lambda a: a.run)
        for machine, activation in zip(machines, activations, strict=True):
            self.hear(machine, execution.RunStarted(activation.run, "/scratch"))
        return activations

    def end(self, machine, run, code=0, **fields):
        exit = fields.pop("exit", execution.Exit(code))
        self.hear(machine, execution.RunEnded(run, exit, execution.Usage(), True, **fields))

    def events(self):
        return [int(line[:3]) for line in self.log.splitlines() if line[:3].isdigit()]
