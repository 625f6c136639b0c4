"""A real file server and real movers around a queue that the test writes, with no other daemon."""

import itertools
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from minipool.daemons.schedd.model.actions import SaveCluster, SaveJobs
from minipool.daemons.schedd.model.records import (
    AttemptRecord,
    ClusterRecord,
    JobRecord,
    RunRecord,
    Stage,
)
from minipool.daemons.schedd.storage.database import open_database
from minipool.daemons.schedd.storage.store import Store
from minipool.daemons.startd.mover_link import MoverLink
from minipool.languages.config.loading import config_from_text
from minipool.languages.config.snapshot import save_snapshot
from minipool.protocol.claims import Claim
from minipool.protocol.codes import NODE_PLACEHOLDER, Universe
from minipool.protocol.identity import Principal
from minipool.protocol.ids import RunId
from minipool.protocol.transfer import Site, StageIn, StageOut, StoreCheckpoint
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.system.home import Contact, Home, login_name, write_document

MACHINE = "node1"
PATIENCE = 30


def write_tree(top, files):
    """A name that ends in a slash is an empty folder."""
    for name, content in files.items():
        path = Path(top, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def read_tree(top):
    found = {}
    for path in Path(top).rglob("*"):
        name = str(path.relative_to(top))
        if path.is_file():
            found[name] = path.read_text()
        elif path.is_dir() and not any(path.iterdir()):
            found[name + "/"] = ""
    return found


def drafts_in(top):
    return [name for _, dirs, files in os.walk(top) for name in dirs + files if "-draft-" in name]


class Rig:
    def __init__(self, joined):
        self.joined = joined
        self.top = Path(tempfile.mkdtemp(prefix="minipool-transfer-"))
        self.top.chmod(0o755)
        self.home, self.node_home = Home(self.top / "head"), Home(self.top / "node")
        for home in (self.home, self.node_home):
            write_tree(home.root, dict.fromkeys(("keys/", "run/", "log/", "state/", "spool/")))
        self._socket = socket.create_server(("127.0.0.1", 0))
        key = KeyPair.generate()
        key.save(self.home.daemon_key_file)
        self.contact = Contact("127.0.0.1", self._socket.getsockname()[1] - 2, key.public)
        write_document(self.node_home.contact_file, self.contact._asdict())
        self.admit("node", MACHINE).save(self.node_home.daemon_key_file)
        save_snapshot(config_from_text(""), self.home.config_snapshot())
        self.store = Store(open_database(self.home.queue_file))
        self.store.connection.execute("PRAGMA synchronous = OFF")
        self.clusters = itertools.count(1)
        self.server = self.mover = None
        if joined:
            self.start_server()
        self.restart_mover()

    def admit(self, role, name):
        key = KeyPair.generate()
        Keyring(self.home).admit(key.public, Principal(role, name))
        return key

    def start_server(self):
        self.server = subprocess.Popen(
            [sys.executable, "-m", "minipool.daemons.file_server", str(self._socket.fileno())],
            env={**os.environ, "MINIPOOL_HOME": str(self.home.root)},
            pass_fds=[self._socket.fileno()],
        )

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def restart_mover(self):
        if self.mover:
            self.mover.close()
        self.mover = MoverLink(self.node_home if self.joined else self.home, MACHINE, self.joined)
        self._results = []

    def send(self, *orders):
        self.mover.send(orders)
        while self.mover.backlog:
            select.select([], [self.mover], [], PATIENCE)
            self.mover.flush()

    def result(self):
        while not self._results:
            assert select.select([self.mover], [], [], PATIENCE)[0], "the mover gave no result"
            self._results = self.mover.receive()
        return self._results.pop(0)

    def do(self, order):
        self.send(order)
        return self.result()

    def job(self, files=None, **options):
        job = Job(self, **options)
        write_tree(job.iwd, files or {})
        return job

    def close(self):
        self.mover.close()
        if self.server:
            self.kill_server()
        self._socket.close()
        self.store.connection.close()
        shutil.rmtree(self.top)


class Job:
    """A queued job, with its first attempt live."""

    def __init__(self, rig, nodes=1, owner=None, machine=MACHINE, sandbox=True, **ad):
        self.rig, self.cluster = rig, next(rig.clusters)
        self.nodes, self.machine, self.sandbox = nodes, machine, sandbox
        self.owner = owner or login_name()
        self.iwd = self._directory("iwd")
        self.ad = {
            "Iwd": str(self.iwd),
            "Cmd": "/bin/true",
            "TransferExecutable": False,
            "JobUniverse": Universe.PARALLEL if nodes > 1 else Universe.VANILLA,
            **ad,
        }
        rig.store.apply(
            SaveCluster(
                ClusterRecord(self.cluster, self.owner, str(self.cluster), 0, 1, self.ad, {})
            )
        )
        self.attempt = 0
        self.next_attempt()

    def next_attempt(self, checkpoint=None):
        self.attempt += 1
        self.checkpoint = checkpoint
        self.sites = [self._site(node) for node in range(self.nodes)]
        self.site, self.scratch = self.sites[0], Path(self.sites[0].directory)
        self.settle(0)

    def settle(self, sequence):
        claim = Claim("claim", self.machine, "slot1", self.owner, {})
        runs = [RunRecord(claim, "slot1", 0, self.sandbox, site.ad) for site in self.sites]
        attempt = AttemptRecord(self.attempt, runs, 0, 60, self.checkpoint, settled=sequence)
        row = (self.cluster, 0, Stage.RUNNING, False, JobRecord(attempt=attempt))
        self.rig.store.apply(SaveJobs([row]))
        self.rig.store.commit()

    def stage_in(self, node=0, side=None):
        return self.rig.do(StageIn(self.sites[node], self.checkpoint, side))

    def stage_out(self, node=0, files=True):
        return self.rig.do(StageOut(self.sites[node], files))

    def store(self, sequence=1, node=0, files="listed", side=None):
        return self.rig.do(StoreCheckpoint(self.sites[node], sequence, "LINUX", files, side))

    def write(self, files, node=0):
        write_tree(self.sites[node].directory, files)

    def print(self, text, node=0):
        with open(Path(self.sites[node].directory, "_condor_stdout"), "a") as file:
            file.write(text)

    def _site(self, node):
        run = RunId(self.cluster, 0, self.attempt, node)
        ad = {
            name: value.replace(NODE_PLACEHOLDER, str(node)) if isinstance(value, str) else value
            for name, value in self.ad.items()
        }
        directory = self._directory(str(run)) if self.sandbox else self.iwd
        notes = self.rig.top / f"{self.cluster}/notes-{run}"
        return Site(run, ad, self.owner, self.sandbox, str(directory), str(notes))

    def _directory(self, name):
        path = self.rig.top / str(self.cluster) / name
        path.mkdir(parents=True)
        if self.owner != login_name():
            shutil.chown(path, self.owner)
        return path
