"""The reading of spawn requests, and the account of a job's CPUs."""

import pytest

from minipool.mpi.layout import RankLayout
from minipool.mpi.messages import NameRequest, Program
from minipool.mpi.names import NameService
from minipool.mpi.spawn_request import MAX_REQUEST_BYTES, SpawnRequest
from minipool.mpi.universe import SpawnCapacity
from minipool.protocol.execution import GangNode

HEAD = b"mcmd=spawn\nnprocs=2\nexecname=my worker\ntotspawns=1\nspawnssofar=1\n"


def read(text):
    request = SpawnRequest()
    assert [request.add(line) for line in text.split(b"\n")][-2:] == [False, True]
    return request


def test_a_request_keeps_every_byte_of_its_arguments():
    request = read(
        HEAD + b"argcnt=3\narg1= a=b \nc=d\n\narg2=\narg3=\xff\npreput_num=1\npreput_key_0=k\n"
        b"preput_val_0=v\ninfo_num=1\ninfo_key_0=wdir\ninfo_val_0=/a b\nendcmd"
    )
    argv = [b"my worker", b" a=b \nc=d\n", b"", b"\xff"]
    assert request.programs == [Program(argv, 2, b"/a b", b"")]
    assert request.values == {b"k": b"v"}


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        (b"argcnt=999999999999", "malformed"),
        (b"argcnt=1\narg1=" + b"x" * MAX_REQUEST_BYTES, "over"),
    ],
    ids=["missing", "long"],
)
def test_a_bad_request_is_refused(rest, complaint):
    with pytest.raises(ValueError, match=complaint):
        read(HEAD + rest + b"\nendcmd")


def universe(cpus, ranks):
    return SpawnCapacity(RankLayout([GangNode("", "", 1, each) for each in cpus], ranks))


def test_children_fill_the_free_cpus_in_order_and_give_them_back():
    cpus = universe([3, 3, 1], [1, 1, 2])
    assert cpus.place(-1, 0, 3, [2, 1, 0]) == [1, 2, 0]
    assert cpus.place(-2, 0, 2, [0, 1, 2]) is None
    cpus.release(-1)
    assert cpus.place(-2, 0, 2, [0, 1, 2]) == [2, 0, 0]


def test_a_request_waits_only_for_cpus_that_its_own_ancestors_do_not_hold():
    cpus = universe([4], [1])
    cpus.place(-1, 0, 2, [0])
    assert [cpus.may_fit(0, 3), cpus.may_fit(0, 4)] == [True, False]
    assert [cpus.may_fit(-1, 1), cpus.may_fit(-1, 2)] == [True, False]


def test_the_advice_is_for_each_node():
    assert "`run --cpus 3`" in universe([1, 1], [1, 1]).shortage(3)


def test_a_name_is_published_once_and_found_until_it_is_withdrawn():
    names = NameService()
    commands = b"lookup publish publish lookup unpublish lookup".split()
    answers = [names.serve(NameRequest(0, 0, command, b"s", b"p")) for command in commands]
    assert [b"rc=0" in answer for answer in answers] == [False, True, False, True, True, False]
    assert answers[3] == b"lookup_result rc=0 port=p"
