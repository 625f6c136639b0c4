"""Input past each of the "Other bounds" of docs/limits.md, for `tests.fuzz.limit_cases`.

Each case asserts what the page says happens then.
"""

import asyncio
import os
import socket
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import zmq

import minipool
from minipool.client import portable
from minipool.daemons.collector.core import Collector
from minipool.daemons.schedd.model.records import JobEvent
from minipool.errors import MinipoolError
from minipool.languages.submit.description import from_text
from minipool.membership.invitations import Invitations
from minipool.mpi.messages import NameRequest
from minipool.mpi.names import NameService
from minipool.protocol import execution, requests
from minipool.protocol.ads import Advertise
from minipool.protocol.identity import Principal
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.context import Caller, Context
from minipool.runtime.net.dealer import Dealer
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.runtime.net.listener import Listener
from minipool.transfer import wire
from minipool.transfer.service import Service
from minipool.transfer.unpacker import Target, Unpacker
from tests.harness import MINIPOOL, REPOSITORY
from tests.negotiator import rig as negotiator
from tests.schedd.rig import ADMIN, Rig

CUT_STACKS = "pool/test_usage_and_stacks.py::test_too_many_frames_threads_and_processes_are_cut"
SLOW_PATTERN = f'regexp("^(a|aa)+$", "{"a" * 60}!")'


def passes(test):
    """For a bound that a test of the suite already goes past, at its real value."""
    options = ["-q", "--basetemp", "tmp", "--rootdir", str(REPOSITORY)]
    assert pytest.main([*options, f"{REPOSITORY}/tests/{test}"]) == 0


def costly_clause(clause, **attributes):
    rig = negotiator.Rig([negotiator.slot_ad(f"m{n}", N=n) for n in range(1000)])
    job = rig.submit(negotiator.job_ad(clause, **attributes))
    assert "too much work" in rig.why(job)[0]["message"]
    assert rig.core.state.requests[1].spec.first.conditions[0].column.tally.count == 3


def many_steps():
    lists = {f"L{n}": negotiator.expr(f"{{ L{n + 1}, L{n + 1} }}") for n in range(40)}
    costly_clause("size(string(L0)) > N", L40=1, **lists)


def longest_turn(rig, seconds):
    """The most processor time that one of the schedd's turns takes, over some of them."""
    rig.check_saved = rig.core.validate = lambda: None
    longest, began = 0.0, time.process_time()
    while time.process_time() < began + seconds:
        rig.ctx.now = rig.now = max(rig.now, rig.ctx.next_timer())
        start = time.process_time()
        rig.ctx.elapsed = lambda start=start: time.process_time() - start
        rig.turn()
        longest = max(longest, time.process_time() - start)
    return longest


def slow_policy():
    rig = Rig()
    rig.submit(f"log =\nperiodic_remove = ProcId < 0 || {SLOW_PATTERN}\nqueue 10000")
    assert 0.005 < longest_turn(rig, 1) < 1


def slow_request():
    rig = Rig()
    rig.submit("log =\nqueue 10000")
    rig.core.on_request(Caller(b"", 0, ADMIN), requests.Act("remove", constraint=SLOW_PATTERN))
    assert 0.005 < longest_turn(rig, 1) < 1


def many_requests(text, shown):
    rig = Rig()
    rig.check_saved = rig.core.validate = lambda: None
    for each in text:
        rig.submit(f"log =\n{each}")
    rig.advance(1)
    autoclusters = rig.core.state.autoclusters.by_id.values()
    assert shown <= sum(each.reported is not None for each in autoclusters) <= 2 * shown


def full_collector():
    collector = Collector(Context("test"), Identity("head", 1), "")
    collector.on_connect("startd:m")
    for n in range(100_000):
        ad = {"MyType": "Machine", "Name": f"slot{n}@m", "Machine": "m"}
        collector.on_message("startd:m", Advertise(ad))
    return collector


def many_ads():
    collector = full_collector()
    collector.on_request(Caller(b"", 1, ADMIN), requests.QueryAds(["Machine"]))
    assert len(collector.ctx.replies[0][2]) == 20_000


def slow_status():
    collector, began = full_collector(), time.process_time()
    collector.ctx.elapsed = lambda: time.process_time() - began
    with pytest.raises(MinipoolError, match="takes too long"):
        collector.on_request(Caller(b"", 1, ADMIN), requests.QueryAds(["Machine"], SLOW_PATTERN))


def peer_that_does_not_read():
    server, key = socket.create_server(("127.0.0.1", 0)), KeyPair.generate()
    endpoint = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    listener = Listener(server.detach(), key, Mock(lookup=lambda _: ADMIN))
    dealer = Dealer(Mock(endpoint=lambda _: endpoint, server_key=key.public), "schedd", key)
    dealer.socket.set(zmq.RCVHWM, 1)
    dealer.post(b"hello")
    listener.authenticate()
    listener.socket.poll()
    [(route, _, _)] = listener.receive()
    frame = bytes(2**18)
    assert all(listener.send(route, frame) for _ in range(40_000))  # 10 GB, if it were all kept


def many_local_jobs():
    rig = Rig()
    rig.submit("log =\nuniverse = local\nqueue 100000")
    assert 100 < len(rig.take(execution.RequestClaim)) <= 200


def long_story():
    rig = Rig()
    job = rig.core.state.queue.clusters[rig.submit()].view(0)
    for n in range(100_000):
        job.add_event(JobEvent(n, "checkpointed" if n % 1000 else "evicted", 1, []))
    kinds = [event.kind for event in job.record.story]
    assert (len(kinds), kinds.count("evicted")) == (1000, 100)


def unread_events():
    rig = Rig()
    cursor = rig.ask("Watch")["cursor"]
    rig.check_saved = rig.core.validate = lambda: None
    rig.act("remove", rig.submit("log =\nqueue 60000"))
    assert rig.ask("Watch", cursor=cursor)["lost"]


def long_log_line():
    rig = Rig()
    rig.ask("Act", verb="hold", ids=[(rig.submit(), None)], reason="x" * 4096)
    assert max(len(line.strip()) for line in rig.log.splitlines()) == 4000


def many_files():
    """Each is the one folder that exists already, so that the disk is left alone."""
    unpacker = Unpacker(lambda _: Target(".", False), nullcontext, str, durable=False)
    with pytest.raises(wire.TransferError, match="over 1,000,000 files"):
        for first in range(0, 2_000_000, 1000):
            names = (b"%d" % n for n in range(first, first + 1000))
            unpacker.add(wire.Batch([wire.Piece(name, 0o40755, 0) for name in names], False))


def links(folder, count, size=1):
    """Many names of one file, which take little room."""
    os.mkdir(folder)
    for n in range(count):
        if n % 50_000:
            os.link(f"{folder}/{n - n % 50_000}", f"{folder}/{n}")
        else:
            Path(f"{folder}/{n}").write_bytes(os.urandom(size))


def large_folder(count, size, words):
    links("data", count, size)
    copy = portable.FolderCopy(os.getcwd(), "/bin/true", ["true"])
    with pytest.raises(MinipoolError, match=words):
        copy.check(portable.MAX_COPIED_ENTRIES, portable.MAX_COPIED_BYTES)


def crowded_output_folder():
    links("out", 60_000)
    Path("in").touch()
    text = "executable = /bin/true\ninput = in\noutput = out/new$(Process)\nqueue 100000"
    assert from_text(text).build(1, cwd=os.getcwd(), environ={}).count == 100_000


def many_transfers():
    async def open_all(service):
        who, batch = Principal("user", "nobody"), wire.Batch([], False)
        pushes = (wire.Push(wire.Area(1, f"{n:x}"), n, 0, batch) for n in range(5000))
        return [(await service.answer(who, push)).failure for push in pushes]

    with minipool.Pool.start(home="home") as pool:
        failures = asyncio.run(open_all(Service(pool.home, lambda _: None)))
    assert failures.count(None) == 256 and failures[-1][0] == wire.INTERRUPTED


def many_ranks():
    with minipool.Pool.start() as pool:
        words = ["mpiexec", "-n", "1000000000", "/bin/true"]
        jobs = pool.submit({"executable": MINIPOOL, "arguments": words, "error": "err"})
        assert pool.wait(jobs).failed
    assert "at most 1024 ranks" in Path("err").read_text()


def many_names():
    service = NameService()
    answers = [service.serve(NameRequest(0, 0, b"publish", b"%d" % n, b"p")) for n in range(10**5)]
    assert answers.count(b"publish_result rc=0") == 1024


def many_keys():
    with minipool.Pool.start(home="home") as pool:
        invitations = Invitations(pool.home)
        invitations.issue(600, (["127.0.0.1"], 1))
        keyring = Keyring(pool.home)
        [name] = (who.name for who in keyring.entries().values() if who.role == "invite")
        model = next(keyring.directory.iterdir()).read_bytes()
        for n in range(10_000):
            (keyring.directory / f"{(b'%040d' % n).hex()}.json").write_bytes(model)
        with pytest.raises(MinipoolError, match="10,000 keys"):
            invitations.enrol(name, requests.Enrol(KeyPair.generate().public, "node"))


BOUNDS = {
    "scheduling.matching.column.MAX_MATCH_STEPS": many_steps,
    "scheduling.matching.column.MAX_MATCH_REGEX_SECONDS": partial(
        costly_clause, f"N < 0 || {SLOW_PATTERN}"
    ),
    "scheduling.matching.column.MAX_RUNAWAYS": many_steps,
    "daemons.schedd.handlers.periodic.SLICE_SECONDS": slow_policy,
    "daemons.schedd.model.tasks.SLICE_SECONDS": slow_request,
    "daemons.schedd.model.request_lists.MAX_SHOWN_REQUESTS": partial(
        many_requests, ["request_disk = 1$(Process)\nqueue 1000000"], 32
    ),
    "daemons.schedd.model.request_lists.MAX_SHOWN_GANGS": partial(
        many_requests, ["universe = parallel\nmachine_count = 2\nqueue"] * 3000, 1000
    ),
    "daemons.collector.core.MAX_QUERY_SECONDS": slow_status,
    "daemons.collector.core.MAX_ADS_PER_DAEMON": many_ads,
    "runtime.net.listener.OUTBOX_FRAMES": peer_that_does_not_read,
    "daemons.schedd.handlers.dispatch.MAX_SUBMIT_SIDE_JOBS": many_local_jobs,
    "daemons.schedd.model.job.MAX_STORY_LENGTH": long_story,
    "daemons.schedd.model.journal.MAX_WATCHED_EVENTS": unread_events,
    "daemons.schedd.model.userlog.MAX_LINE_CHARACTERS": long_log_line,
    "transfer.unpacker.MAX_FILES": many_files,
    "transfer.folder.MAX_FOLDER_DEPTH": partial(
        passes,
        "transfer/test_staging.py"
        "::test_what_cannot_be_sent_is_a_plain_fault_and_other_outputs_still_arrive",
    ),
    "client.portable.MAX_COPIED_ENTRIES": partial(large_folder, 60_000, 1, "over 50,000 files"),
    "client.portable.MAX_COPIED_BYTES": partial(large_folder, 5000, 2**20, "over 1,024 MB"),
    "languages.submit.rules.collisions.MAX_LISTED_FILES": crowded_output_folder,
    "transfer.service.MAX_OPEN_TRANSFERS": many_transfers,
    "daemons.starter.sessions.MAX_SESSIONS": partial(
        passes, "streams/test_exec.py::test_a_job_has_only_so_many_sessions"
    ),
    "client.streams.input.MAX_REPLAY_BYTES": partial(
        passes,
        "streams/test_run_streams.py::test_piped_input_that_cannot_be_repeated_fails_a_second_attempt",
    ),
    "client.streams.output.MAX_UNFINISHED_BYTES": partial(
        passes, "streams/test_stream_channel.py::test_unfinished_lines_wait_up_to_a_limit"
    ),
    "transfer.streams.channel.WINDOW": partial(
        passes, "streams/test_stream_channel.py::test_a_stream_that_nobody_reads_holds_up_no_other"
    ),
    "daemons.starter.client_link.MAX_ABSENT_TICKS": partial(
        passes, "streams/test_client_link.py::test_only_a_lasting_absence_ends_the_run"
    ),
    "daemons.starter.stacks.inspection.MAX_PROCESSES": partial(passes, CUT_STACKS),
    "daemons.starter.stacks.py_spy.MAX_THREADS": partial(passes, CUT_STACKS),
    "daemons.starter.stacks.py_spy.MAX_FRAMES": partial(passes, CUT_STACKS),
    "mpi.layout.MAX_RANKS_PER_NODE": many_ranks,
    "mpi.names.MAX_NAMES": many_names,
    "protocol.starter.MAX_JOB_MESSAGE_BYTES": partial(
        passes,
        "starter/test_job_channel.py::test_only_the_runs_key_is_admitted_and_garbage_does_no_harm",
    ),
    "membership.invitations.MAX_KEYS": many_keys,
}
