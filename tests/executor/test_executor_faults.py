"""Calls survive evictions and kills, each with one result, and workers give way to others."""

import contextlib
import os
import shutil
import signal
import sys
import time

import cloudpickle
import pytest

from minipool.daemons.schedd.handlers.workers import SILENT_CLIENT_SECONDS, SWEEP_SECONDS
from minipool.errors import MinipoolError
from minipool.executor.outcome import JobFailedError
from minipool.protocol import negotiation
from minipool.protocol.codes import CLIENT_GONE_REASON
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.system.home import login_name
from tests.executor.test_like_a_process_pool import wait_for
from tests.harness import Site, until
from tests.schedd.rig import Rig

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def step(folder, number):
    """Notes its processes, and waits for a gate if it is one of every hundredth."""
    if number % 100 == 50:
        (folder / "pids.new").write_text(f"{os.getpid()} {os.getppid()}")
        (folder / "pids.new").rename(folder / f"{number}.pids")
        wait_for(folder / f"{number}.gate")
    return number


def survive(site, faults):
    """Each fault strikes while a call is running, and others are queued behind it."""
    results = []
    with site.client.executor(max_workers=1) as executor:
        for number in range(100 * len(faults)):
            future = executor.submit(step, site.folder, number)
            future.add_done_callback(lambda done: results.append(done.result()))
        for place, fault in enumerate(faults):
            number = 100 * place + 50
            fault(*map(int, until(lambda: site.read(f"{number}.pids"), 60).split()))  # noqa: B023
            (site.folder / f"{number}.gate").touch()
    assert sorted(results) == list(range(100 * len(faults)))


def test_calls_survive_kills_of_workers_and_daemons_and_a_restart_of_the_head(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1)

    def killing(daemon):
        return lambda *_: os.kill(site.pid(daemon), signal.SIGKILL)

    def restart(*_):
        site.cli("down")
        site.cli("up")

    faults = [
        lambda runner, _: os.kill(runner, signal.SIGKILL),
        lambda _, supervisor: os.kill(supervisor, signal.SIGKILL),
        lambda *_: site.client.act("vacate", None, "true"),
        *map(killing, ("schedd", "negotiator", "startd-node1", "starter-node1")),
        restart,
    ]
    survive(site, faults)


@pytest.mark.parametrize("is_remote", [False, True])
def test_calls_survive_a_restore_that_is_behind_on_their_workers(start_pool, tmp_path, is_remote):
    site = client = start_pool("--nodes", 1, "--cpus", 1)
    if is_remote:
        client = Site(tmp_path / "laptop", site.folder)
        client.cli("login", site.cli("user", "add", login_name(), "--token").stdout.strip())
    site.cli("backup", "before.tgz")

    def back_up_and_evict(*_):
        site.cli("backup", "during.tgz")
        site.client.act("vacate", None, "true")
        until(lambda: site.client.query(constraint="NumJobStarts == 2"))

    def restoring(file):
        def restore(*_):
            site.cli("down")
            shutil.rmtree(site.home)
            site.cli("up", "--restore", file)

        return restore

    faults = [back_up_and_evict, restoring("during.tgz"), restoring("before.tgz")]
    survive(client, faults[-1:] if is_remote else faults)


def test_an_executor_leaves_alone_a_new_pool_in_its_home(start_pool):
    site = start_pool("--nodes", 0)
    with pytest.warns(RuntimeWarning, match="no machine"):
        future = site.client.executor(cpus=1).submit(abs, -1)
    site.cli("down")
    shutil.rmtree(site.home)
    site.cli("up", "--nodes", 0)
    site.cli("run", "--detach", "--", "true")  # with the id of the executor's worker
    assert isinstance(future.exception(60), JobFailedError)
    assert "1 job" in site.cli("q").stdout


def test_calls_survive_the_loss_of_a_joined_node_and_of_its_relays(start_pool, tmp_path):
    head = start_pool("--nodes", 0)
    nodes = [Site(tmp_path / name, head.folder) for name in ("first", "second")]

    def join(node):
        token = head.cli("invite").stdout.strip()
        node.cli("join", token, "--name", node.home.name, "--cpus", 1)

    def lose_first(*_):
        for pid in [nodes[0].pid("master"), *(process.pid for process in nodes[0].processes())]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        join(nodes[1])
        until(lambda: head.cli("node", "lost", "first", check=False).returncode == 0)

    faults = [
        lambda *_: os.kill(head.pid("files"), signal.SIGKILL),
        lambda *_: os.kill(nodes[0].pid("mover-first"), signal.SIGKILL),
        lose_first,
    ]
    try:
        join(nodes[0])
        survive(head, faults)
    finally:
        for node in nodes:
            node.cli("down", check=False)


def test_a_removed_worker_fails_its_running_call_and_no_other(pool, executor):
    first = executor.submit(wait_for, pool.folder / "gate")
    second = executor.submit(abs, -2)
    until((pool.folder / "gate.begun").exists)
    pool.client.remove(first.job_id, "by hand")
    with pytest.raises(JobFailedError, match="by hand"):
        first.result()
    assert second.result() == 2
    pool.client.remove(second.job_id)
    pool.finish(second.job_id)
    assert executor.submit(abs, -3).result() == 3


def test_a_recalled_worker_finishes_its_call_and_gives_way(start_pool):
    site = start_pool("--nodes", 1, "--cpus", 1)
    gate = site.folder / "gate"
    with site.client.executor(max_workers=1) as executor:
        long = executor.submit(wait_for, gate, "whole")
        flood = [executor.submit(time.sleep, 0.1) for _ in range(1000)]
        until(gate.with_suffix(".begun").exists)
        urgent = site.shell("true", priority=10)
        asking = requests.Workers(ids=[JobId.parse(long.job_id)])
        until(lambda: site.client.session.call(asking)["jobs"][0]["recalled"])
        gate.touch()
        assert site.finish(urgent)["ExitCode"] == 0 and long.result() == "whole"
        assert site.ad(long.job_id)["NumJobStarts"] == 1 and not flood[-1].done()
        executor.shutdown(cancel_futures=True)


def test_the_schedd_tells_of_a_recall_and_removes_waiting_workers_of_a_silent_client():
    rig = Rig()
    cluster = rig.submit("queue 2")
    ids = [(cluster, 0), (cluster, 1)]
    [activation] = rig.start("a")
    rig.hear("negotiator", negotiation.StopReuse([activation.claim]))
    for _ in range(3):
        rows = rig.ask("Workers", ids=[*ids, (99, 0)])["jobs"]
        rig.advance(SILENT_CLIENT_SECONDS - 1)
    assert [row and (row["live"], row["recalled"]) for row in rows] == [
        (True, True),
        (False, False),
        None,
    ]
    with pytest.raises(MinipoolError, match="belongs to"):
        rig.ask("Workers", Principal("user", "other"), ids=ids)
    rig.advance(SWEEP_SECONDS + 2)
    assert [ad["RemoveReason"] for ad in rig.ads(history=True)] == [CLIENT_GONE_REASON]
