"""Who may move which files: keys, attempts, names, and the owner's own rights."""

import asyncio
import errno
import os
import pwd
import stat
import threading

import msgspec
import pytest
from xxhash import xxh3_64_intdigest

from minipool.daemons.schedd.storage.grants import GrantReader
from minipool.protocol.identity import Principal
from minipool.runtime.net.keys import KeyPair
from minipool.system.rights import acting_as
from minipool.transfer import wire
from minipool.transfer.network_link import NetworkLink
from minipool.transfer.service import Service
from tests.harness import needs_root
from tests.transfer.rig import MACHINE, read_tree


def ask(rig, key, *requests):
    async def converse():
        link = NetworkLink(rig.contact, key, patient=False)
        try:
            return [await (await link.send(request)) for request in requests]
        finally:
            link.close()

    return asyncio.run(converse())


def push(subject, name, digest=None):
    digest = digest or xxh3_64_intdigest(b"x")
    piece = wire.Piece(name.encode(), stat.S_IFREG | 0o644, 0, 0, memoryview(b"x"), digest)
    return wire.Push(subject, 1, 0, wire.Batch([piece], last=True))


@pytest.mark.parametrize(
    ("role", "name", "number"),
    [
        ("node", MACHINE, None),
        ("daemon", "head", None),
        ("node", "another", errno.ESTALE),
        ("user", MACHINE, errno.EACCES),
        ("invite", MACHINE, errno.EACCES),
    ],
)
def test_which_keys_may_use_a_grant(joined_rig, role, name, number):
    job = joined_rig.job({"in": "1"}, TransferInput="in", Out="out")
    run = job.site.run
    replies = ask(
        joined_rig,
        joined_rig.admit(role, name),
        wire.Pull(wire.Inputs(run), 1, 0),
        push(wire.Outputs(run), "result"),
        push(wire.NewPart(run, 1, ""), "files/x"),
        wire.Append(run, "_condor_stdout", 0, memoryview(b"o")),
        wire.ReadEarlier(run, "_condor_stdout", 0, 10),
    )
    assert [reply.failure and reply.failure[0] for reply in replies] == [number] * 5
    assert len(read_tree(job.iwd)) == (1 if number else 3)


def test_an_unknown_key_is_told_so(joined_rig):
    [reply] = ask(joined_rig, KeyPair.generate(), wire.Ping())
    assert "refused this key" in reply.failure[1]


@pytest.mark.parametrize("ad", [{}, {"TransferOutput": "d"}, {"TransferOutput": "d/"}])
def test_a_name_cannot_leave_the_jobs_destinations(joined_rig, ad):
    job = joined_rig.job(**ad)
    names = ["../x", f"{job.iwd.parent}/x", "d/../../x", "", ".", "d//x", "x\0"]
    names += {None: ["sub/x"], "d": ["other", "dd/x"], "d/": []}[ad.get("TransferOutput")]
    before = read_tree(job.iwd.parent)
    requests = [push(wire.Outputs(job.site.run), name) for name in names]
    requests += [push(wire.NewPart(job.site.run, 1, ""), n) for n in ("manifest", "files/../../x")]
    requests.append(wire.Append(job.site.run, "../x", 0, memoryview(b"x")))
    replies = ask(joined_rig, joined_rig.admit("node", MACHINE), *requests)
    assert [reply.failure[0] for reply in replies] == [errno.EACCES] * len(requests)
    assert read_tree(job.iwd.parent) == before


def test_bad_requests_are_refused_and_the_server_goes_on(joined_rig):
    job, in_place = joined_rig.job(), joined_rig.job(sandbox=False)
    replies = ask(
        joined_rig,
        joined_rig.admit("node", MACHINE),
        push(wire.Outputs(job.site.run), "x", digest=1),
        push(wire.Outputs(in_place.site.run), "x"),
        wire.Pull(wire.Inputs(job.site.run), 1, 5),
        wire.Locate(wire.Area(1, "../x")),
        wire.Locate(wire.Area(1, "ab")),
        msgspec.Raw(b"\xc0"),
        wire.Ping(),
    )
    numbers = [errno.EBADMSG, errno.EACCES, wire.INTERRUPTED, errno.EPROTO, errno.EACCES]
    assert [r.failure and r.failure[0] for r in replies] == [*numbers, errno.EPROTO, None]
    assert read_tree(job.iwd) == read_tree(in_place.iwd) == {}


@pytest.mark.parametrize("kind", ["outputs", "checkpoint"])
def test_an_attempt_that_ends_during_the_flush_renames_nothing(local_rig, kind):
    job = local_rig.job()
    run = job.site.run
    request = push(wire.Outputs(run), "x")
    if kind == "checkpoint":
        request = push(wire.NewPart(run, 1, ""), "files/x")
    grants = iter([GrantReader(local_rig.home.queue_file).grant(run)])
    service = Service(local_rig.home, lambda run: next(grants, None))
    reply = asyncio.run(service.answer(Principal("node", MACHINE), request))
    assert reply.failure[0] == errno.ESTALE
    assert read_tree(job.iwd) == {}
    assert list(local_rig.home.spool.glob(f"{job.cluster}/0/checkpoints/*")) == []


@needs_root
def test_files_move_with_their_owners_rights(rig):
    job = rig.job({"private": "x"}, owner="daemon", TransferInput="private")
    (job.iwd / "private").chmod(0o600)
    assert job.stage_in().fault.subcode == errno.EACCES

    job = rig.job(
        {"in": "1", "closed/private": "x"}, owner="daemon", TransferInput="in", Out="closed/o"
    )
    (job.iwd / "closed/private").chmod(0o600)
    job.stage_in()
    job.write({"result": "2", "_condor_stdout": ""})
    (job.scratch / "link").symlink_to(job.iwd / "closed/private")
    assert job.stage_out().fault.message.count("Permission denied") == 2
    assert sorted(read_tree(job.iwd)) == ["closed/private", "in", "result"]
    assert (job.scratch / "in").owner() == (job.iwd / "result").owner() == "daemon"
    assert "Permission denied" in job.store().error


@needs_root
def test_acting_as_nests_and_leaves_other_threads_alone():
    before, seen, inside = os.getgroups(), [], threading.Event()
    other = threading.Thread(target=lambda: (inside.wait(), seen.append(os.geteuid())))
    other.start()
    daemon, nobody = pwd.getpwnam("daemon"), pwd.getpwnam("nobody")
    with acting_as("daemon"):
        inside.set()
        other.join()
        with acting_as("nobody"):
            assert (os.geteuid(), os.getgroups()) == (nobody.pw_uid, [nobody.pw_gid])
        assert (os.geteuid(), os.getegid()) == (daemon.pw_uid, daemon.pw_gid)
    assert (os.geteuid(), os.getgroups(), seen) == (0, before, [0])
