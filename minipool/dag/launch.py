"""Checks a DAG and queues the job that runs it."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing

import msgspec

from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.dag import rescue
from minipool.dag.checks import check_dag
from minipool.dag.descriptions import literal
from minipool.dag.events import Closed, Removed
from minipool.dag.journal import DagJournal
from minipool.dag.limits import MAX_ENGINE_KILLS, MAX_NESTING
from minipool.dag.model import Dag, DagError, Options
from minipool.dag.reader import read_dag
from minipool.dag.syntax import shown_path
from minipool.dag.tracking import NodeTracker
from minipool.languages.classad import quote
from minipool.languages.config import Config
from minipool.languages.config.snapshot import config_in_force
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.description import from_text
from minipool.protocol.codes import Status
from minipool.protocol.job_ad.arguments import join_arguments
from minipool.protocol.job_ad.environment import is_sendable
from minipool.protocol.wire import MAX_POLL_SECONDS


class CheckedDag:
    """A DAG that has been read and found sound. With no `pool` it can be shown but not queued."""

    def __init__(self, pool: Pool | None, file: str, cwd: str, options: Options) -> None:
        self.path = os.path.join(cwd, file.removeprefix("./"))
        self._cwd, self._options = cwd, options
        if not is_sendable(self.path) or "\n" in self.path:
            raise DagError(f"the name {self.path!r} is not one line of UTF-8; rename it")
        if options.depth > MAX_NESTING:
            raise DagError(f"sub-DAGs nest more than {MAX_NESTING} deep")
        self.dag = read_dag(file, cwd, options)
        if pool is not None:
            if not pool.session.on_head:
                raise DagError(
                    "A DAG runs on the pool's head and reads its files there: log in to it."
                )
            refuse_second_run(pool, self.path)
            if os.path.exists(f"{self.path}.journal"):
                _rescue_abandoned_run(pool, self.path)
        self.resumed_from = rescue.resume(self.dag, self.path, options)
        config = submit_config(pool) if pool else None
        self.warnings = check_dag(self.dag, self.path, options, config)

    def submit_text(self) -> str:
        return engine_text(self.dag, self.path, self._cwd, self._options)

    def cluster(
        self, number: int, environ: Mapping[str, str], append: Sequence[str] = ()
    ) -> Cluster:
        description = from_text(self.submit_text(), append=append, name=f"{self.path}.condor.sub")
        return description.build(number, cwd=self._cwd, environ={**environ, **self.dag.environment})

    def submit(self, pool: Pool, append: Sequence[str] = ()) -> int:
        return pool.submit_cluster(lambda number: self.cluster(number, os.environ, append)).cluster

    def resumption(self) -> str:
        done = sum(node.done for node in self.dag.nodes)
        return f"Resuming from {self.resumed_from}: {done} of {len(self.dag.nodes)} nodes are done."


def submit_config(pool: Pool) -> Config:
    return config_in_force(pool.home, subsystem="SUBMIT")


def run_name(pool: Pool, ad: Ad) -> str:
    return f"{ad['ClusterId']}#{ad['QDate']}#{pool.home.contact().server_key}"


def refuse_second_run(pool: Pool, path: str, before: int = 2**31) -> None:
    constraint = f"DAGFile =?= {quote(os.path.realpath(path))} && ClusterId < {before}"
    if leaving := pool.query(None, f"{constraint} && JobStatus == {Status.REMOVED}", ["ClusterId"]):
        pool.progress([ad["ClusterId"] for ad in leaving], MAX_POLL_SECONDS)
    for ad in pool.query(None, f"{constraint} && JobStatus != {Status.COMPLETED}", ["ClusterId"]):
        job = ad["ClusterId"]
        fix = f"wait for it with `minipool wait {job}`, or stop it with `minipool rm {job}`"
        raise DagError(f"{shown_path(path)} is already running as job {job}; {fix}")


def engine_text(dag: Dag, path: str, cwd: str, options: Options, run: str = "") -> str:
    """The submit description of a DAG's job. With `run`, the job carries on with that run."""
    words = ["-P", "-m", "minipool.dag", path, msgspec.json.encode(options).decode()]
    arguments = join_arguments([*words, run] if run else words).replace('"', '""')
    batch = literal(options.batch_name or "") or f"{literal(os.path.basename(path))}+$(Cluster)"
    real = os.path.realpath(path).replace('"', '\\"')
    commands = {
        "universe": "scheduler",
        "executable": literal(sys.executable),
        "transfer_executable": "false",
        "arguments": f'"{literal(arguments)}"',
        "initialdir": literal(cwd),
        "getenv": "true",
        "log": f"{literal(path)}.dagman.log",
        "error": f"{literal(path)}.lib.err",
        "batch_name": " ".join(batch.splitlines()),
        "batch_id": "$(Cluster).0",
        "description": f"DAG {literal(os.path.basename(path))}",
        "remove_kill_sig": "SIGUSR1",
        "on_exit_remove": "ExitBySignal =!= true",
        "on_exit_hold": f"ExitBySignal =?= true && NumJobCompletions >= {MAX_ENGINE_KILLS}",
        "+DAGFile": f'"{literal(real)}"',
        "+DAG_NodesTotal": len(dag.nodes),
        **{f"+{name}": value for name, value in dag.attributes.items()},
    }
    return "".join(f"{name} = {value}\n" for name, value in commands.items()) + "queue\n"


def _rescue_abandoned_run(pool: Pool, path: str) -> None:
    """Writes the rescue file of a run that could not: removed while held, or its pool deleted."""
    with closing(DagJournal(path)) as journal:
        if journal.is_empty or (core := journal.replay()).closed:
            return
        plan = journal.plan
        core.apply(Removed())
        past = pool.history(plan.run.partition("#")[0], attributes=["ClusterId", "QDate"])
        if past and run_name(pool, past[0]) == plan.run:
            for ending in NodeTracker(pool, core).endings():
                core.apply(ending)
        rescue.write_rescue(path, plan.rescue_number, core)
        journal.append(Closed(), sync=True)
