"""Messages only ever gain, so that hosts one release apart work together."""

import json
import socket

import msgspec
import pytest

from minipool.protocol.message import Message
from minipool.protocol.starter import Quit, ToStarter
from minipool.system.channel import Channel
from tests.upgrade.message_shapes import CHANNELS, RECORDED, VERSIONS, breaches, shapes_of


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_last_release_can_still_be_talked_to(channel):
    recorded = json.loads(RECORDED.read_text())
    assert recorded["versions"] == VERSIONS, "a new version shuts the last release out"
    present = shapes_of(CHANNELS[channel])
    assert not list(breaches(recorded[channel], present, may_require=channel == "replies"))


def message(*fields):
    return msgspec.defstruct("Report", fields, bases=(Message,))


OLD = message(("run", int), ("note", str, ""))


def test_a_last_field_with_a_default_is_read_both_ways():
    new = message(("run", int), ("note", str, ""), ("size", int, 7))
    assert not list(breaches(shapes_of([OLD]), shapes_of([new])))
    encode, decode = msgspec.msgpack.encode, msgspec.msgpack.decode
    assert decode(encode(OLD(1, "a")), type=new) == new(1, "a", 7)
    assert decode(encode(new(1, "a", 2)), type=OLD) == OLD(1, "a")


def test_an_older_starter_passes_over_a_new_kind_of_message():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Channel(ours, ToStarter).send([OLD(1), Quit()])
        assert Channel(theirs, ToStarter).receive() == [Quit()]


@pytest.mark.parametrize(
    "fields",
    [
        [("run", int)],
        [("run", str), ("note", str, "")],
        [("run", int), ("note", str)],
        [("run", int), ("size", int, 0), ("note", str, "")],
    ],
)
def test_any_other_change_is_caught(fields):
    assert list(breaches(shapes_of([OLD]), shapes_of([message(*fields)])))
