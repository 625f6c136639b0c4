"""The PMI engine and the layout of ranks."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.mpi import pmi
from minipool.mpi.layout import RankLayout, spread
from minipool.protocol.execution import GangNode


class Node:
    def __init__(self):
        self.replies, self.events = [], []
        self.server = pmi.PmiServer(self, range(2), [0, 0, 1], 5)

    def ask(self, line, rank=0):
        self.replies.clear()
        self.server.feed(rank, line)
        return b"".join(reply for _, reply in self.replies)

    def reply(self, rank, line):
        self.replies.append((rank, line))

    def __getattr__(self, name):
        return lambda *arguments: self.events.append((name, *arguments))


@pytest.fixture
def node():
    return Node()


def test_requests_may_arrive_in_pieces(node):
    assert node.ask(b"cmd=init pmi_vers") == b""
    answers = node.ask(b"ion=1 pmi_subversion=1\ncmd=get_universe_size\n").splitlines()
    assert answers[0].endswith(b"rc=0") and answers[1] == b"cmd=universe_size rc=0 size=5"
    assert (node.server.stage(0), node.server.stage(1)) == ("initialised", "new")


def test_a_rank_waits_for_the_worlds_name_which_is_new_for_each_program(node):
    start = b"cmd=init pmi_version=1\ncmd=get_my_kvsname\n"
    assert b"kvsname" not in node.ask(start)
    node.server.name("w")
    assert node.replies[-1] == (0, b"cmd=my_kvsname rc=0 kvsname=w_1\n")
    assert node.ask(b"cmd=finalize\n" + start).endswith(b"kvsname=w_2\n")


def test_keys_cross_a_barrier(node):
    node.ask(b"cmd=put kvsname=w key=a value=x y=z\ncmd=barrier_in\n")
    assert node.events == []
    assert node.ask(b"cmd=barrier_in\n", rank=1) == b""
    assert node.events == [("on_barrier", {b"a": b"x y=z"})]
    node.server.release({b"far": b"away"})
    assert [rank for rank, _ in node.replies] == [0, 1]
    assert node.ask(b"cmd=get kvsname=w key=far\n") == b"cmd=get_result rc=0 value=away\n"
    assert b"rc=-1" in node.ask(b"cmd=get kvsname=w key=missing\n")


def test_a_spawn_of_several_programs_is_one_request(node):
    part = b"mcmd=spawn\nnprocs=1\nexecname=a\ntotspawns=2\nspawnssofar=%d\nendcmd\n"
    assert node.ask(part % 1 + part % 2) == b""
    ((event, _, request),) = node.events
    assert event == "on_spawn" and len(request.programs) == 2


def test_a_value_that_is_too_long_gets_an_error(node):
    assert b"rc=-1" in node.ask(b"cmd=put key=k value=%s\n" % (b"v" * 1025))


@pytest.mark.parametrize(
    "data",
    [
        b"hello\n",
        b"x" * (pmi.MAX_LINE_BYTES + 1),
        b"cmd=barrier_in\n" * 2,
        b"".join(b"cmd=put key=%d value=v\n" % n for n in range(pmi.MAX_KEYS_PER_RANK + 1)),
    ],
    ids=["garbage", "long line", "two barriers", "many keys"],
)
def test_a_rank_that_breaks_the_protocol_is_an_error(node, data):
    with pytest.raises(pmi.PmiError):
        node.ask(data)


WORDS = b"cmd= mcmd= init put get abort exitcode= - 9 key= value= endcmd get_my_kvsname".split()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*WORDS, b" ", b"\n"]) | st.binary(max_size=3), max_size=30))
def test_any_input_gets_whole_lines_or_a_clean_error(pieces):
    node = Node()
    with contextlib.suppress(pmi.PmiError):
        node.ask(b"".join(pieces))
    assert all(line.count(b"\n") == 1 and line.startswith(b"cmd=") for _, line in node.replies)


@pytest.mark.parametrize(
    ("addresses", "ranks", "mapping"),
    [
        ("aaaa", [1, 1, 1, 1], b"(vector,(0,1,4))"),
        ("abc", [2, 2, 2], b"(vector,(0,3,2))"),
        ("aba", [1, 2, 1], b"(vector,(0,1,1),(1,1,2),(0,1,1))"),
        ("abc", [1, 0, 1], b"(vector,(0,2,1))"),
        ("ab" * 200, [1] * 400, None),
    ],
)
def test_the_process_mapping_follows_addresses(addresses, ranks, mapping):
    layout = RankLayout([GangNode("", address, 1, 1) for address in addresses], ranks)
    assert pmi.process_mapping(layout.hosts()) == mapping


@pytest.mark.parametrize(("count", "ranks"), [(1, [1, 0]), (2, [1, 1]), (4, [3, 1]), (6, [4, 2])])
def test_ranks_are_dealt_out_by_cpus(count, ranks):
    assert spread(count, [3, 1]) == ranks
