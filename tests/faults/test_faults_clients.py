"""Clients that die, stop reading, or send what is no message at all."""

import os
import signal
import subprocess

import msgpack
import pytest
import zmq

from minipool.errors import MinipoolError
from minipool.protocol.plain import requests
from minipool.protocol.wire import PROTOCOL_VERSION
from minipool.runtime.net.dealer import Dealer
from tests.harness import MINIPOOL, until

RUNAWAY = 'regexp("(a|aa)+$", strcat("' + "a" * 60 + '", "b", ProcId))'
# Just within the language's limits, so that nothing in it cuts this short.
SLOW = "size(split(strcat(ProcId, Words))) < 0"
WORDS = '"' + "a " * 30_000 + '"'


@pytest.fixture
def dial(pool):
    dealers = []

    def connect(service):
        session = pool.client.session
        dealers.append(Dealer(session.contact, service, session.key))
        return dealers[-1].socket

    yield connect
    for dealer in dealers:
        dealer.close()


def call(kind, version=PROTOCOL_VERSION, **fields):
    return msgpack.packb(["Call", version, 1, {"type": kind, **fields}])


def answer(socket):
    assert socket.poll(30_000)
    return msgpack.unpackb(socket.recv())


def runs_a_job(pool):
    return pool.client.wait(pool.shell("true"), timeout=60).succeeded == 1


def test_a_client_killed_in_mid_submit_queues_all_of_its_jobs_or_none(pool):
    pool.write(
        "big.sub", "executable = /bin/true\narguments = $(Process)\nhold = true\nqueue 50000"
    )
    first = pool.client.session.call(requests.NewCluster())
    for _ in range(2):
        before = pool.client.session.call(requests.NewCluster())
        client = subprocess.Popen([MINIPOOL, "submit", "big.sub"], cwd=pool.folder, env=pool.env)

        def has_its_number():
            nonlocal before
            before, previous = pool.client.session.call(requests.NewCluster()), before
            return before > previous + 1

        until(has_its_number)
        client.kill()
        client.wait()
    assert {row["total"] for row in pool.client.totals() if row["cluster"] > first} <= {50_000}
    assert runs_a_job(pool)


def test_a_submit_whose_answer_is_never_read_can_be_repeated(pool, dial):
    number = pool.client.session.call(requests.NewCluster())
    ad = {"Cmd": "/bin/true", "Iwd": "/", "JobStatus": 5}
    fields = {"cluster": number, "token": f"unread{number}", "count": 3, "ad": ad}
    dial("schedd").send(call("Submit", **fields))
    assert pool.client.session.call(requests.Submit(**fields)) == {"cluster": number, "count": 3}
    assert [row["total"] for row in pool.client.totals()] == [3]


def test_a_client_that_stops_reading_holds_up_nobody(pool, dial):
    pool.shell("true", hold=True, **{"+Padding": '"' + "x" * 100_000 + '"'})
    socket = dial("schedd")
    socket.set(zmq.RCVHWM, 1)
    for _ in range(900):
        socket.send(call("Query"))
    assert runs_a_job(pool)


def test_a_stopped_startd_holds_up_nobody(start_pool):
    site = start_pool("--nodes", 2, "--cpus", 1)
    here = {"requirements": 'Machine == "node1"'}
    os.kill(stopped := site.pid("startd-node2"), signal.SIGSTOP)
    try:
        waiting = site.shell("true", requirements='Machine == "node2"')
        assert site.client.wait(site.shell("true", count=50, **here), timeout=60).succeeded == 50
    finally:
        os.kill(stopped, signal.SIGCONT)
    assert site.client.wait(waiting, timeout=60).succeeded == 1


@pytest.mark.parametrize("service", ["schedd", "collector"])
def test_garbage_is_ignored_and_a_newer_protocol_is_named(pool, dial, service):
    pid, socket = pool.pid(service), dial(service)
    for garbage in (b"", b"\xc1", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", call("Ping")[:-3]):
        socket.send(garbage)
    socket.send_multipart([b"two", b"frames"])
    socket.send(call("Ping", PROTOCOL_VERSION + 1))
    assert "Version mismatch" in answer(socket)[2]
    socket.send(call("NoSuchRequest"))
    assert "cannot take this request" in answer(socket)[2]
    assert pool.pid(service) == pid


@pytest.mark.parametrize("expression", [RUNAWAY, SLOW], ids=["regexp", "slow"])
def test_a_runaway_expression_stalls_neither_matching_nor_other_jobs_policies(site, expression):
    site.cli("up", "--config", site.write("pool.conf", "PERIODIC_EXPR_INTERVAL = 0.1"))
    words = {"+Words": WORDS} if expression is SLOW else {}
    site.shell("true", count=1000, requirements=expression, **words)
    site.shell("true", count=20_000, requirements="false", periodic_hold=expression, **words)
    assert runs_a_job(site)
    site.until_status(site.shell("sleep 60", periodic_hold="NumJobStarts > 0"), 5)
    page = site.client.session.call(requests.Query(constraint=expression))
    assert page["next"] is not None
    with pytest.raises(MinipoolError, match="RequestCpus takes too long"):
        site.shell("true", request_cpus=SLOW, **{"+Words": WORDS})


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_absurd_paths_and_arguments_reach_no_further_than_their_job(pool, transfer):
    """The starter and the file server, which the simulator does not have, get these too."""
    sound = {"Cmd": "/bin/true", "Iwd": str(pool.folder), "ShouldTransferFiles": transfer}
    paths = ["Cmd", "Iwd", "In", "Out", "UserLog", "TransferInput", "TransferOutput"]
    others = ["Arguments", "Environment", "TransferOutputRemaps"]
    odd = [(name, text) for name in paths + others for text in ("a=a\nb", "x" * 200_000, "")]
    odd += [(name, value) for name in paths[2:] + others for value in (1.5, [1], {"expr": "error"})]
    clusters = []
    for name, value in odd:
        clusters.append(number := pool.client.session.call(requests.NewCluster()))
        ad = sound | {name: value}
        pool.client.session.call(
            requests.Submit(cluster=number, token=f"odd{number}", count=1, ad=ad)
        )
    with pytest.raises(MinipoolError, match="Out has a NUL"):
        ad = sound | {"Out": "a\0b"}
        pool.client.session.call(requests.Submit(cluster=number + 1, token="nul", count=1, ad=ad))
    pool.client.wait(clusters, timeout=60)
    for number in clusters:
        assert pool.client.why(number)["status"] in ("held", "completed")
    assert runs_a_job(pool)
