"""Messages between a job's processes and its startd."""

import sys

import pytest

from minipool.protocol import starter as wire
from minipool.system.channel import ChannelClosed, connect
from minipool.system.job_client import JobClient

ECHO = """
from minipool.system.job_client import JobClient
client = JobClient.from_environment()
(topic, payload), = client.receive(None)
client.send(topic, payload.upper())
"""


def test_a_late_listener_gets_the_latest_and_its_last_word_is_heard_and_replayed(driver):
    run = driver.new_run()
    spawn = wire.Spawn(
        run, driver.program([sys.executable, "-c", ECHO]), wire.Setup(b"", 1e12, "", "")
    )
    driver.send(spawn, wire.ToJob(run, "t", b"old"), wire.ToJob(run, "t", b"new"))
    assert driver.expect(wire.Ended, run).exit.code == 0
    assert wire.FromJob(run, "t", b"NEW") in driver.inbox
    assert wire.FromJob(run, "t", b"NEW") in driver.attach()


def test_only_the_runs_key_is_admitted_and_garbage_does_no_harm(driver):
    run = driver.spawn('echo "$MINIPOOL_CHANNEL"; echo $MINIPOOL_CHANNEL_KEY; sleep 60')
    path, key = driver.lines(2)
    stranger = JobClient(path, key[:-1] + "x")
    with pytest.raises(ChannelClosed):
        stranger.receive(None)
    for garbage in (b"\0\xff\xff\xff\xff", b"\0\0\0\0\2\xc1\xc1"):
        with connect(path) as connection:
            connection.sendall(garbage)
            assert connection.recv(1) == b""
    member = JobClient(path, key)
    with pytest.raises(ValueError, match="too long"):
        member.send("t", bytes(wire.MAX_JOB_MESSAGE_BYTES + 1))
    member.send("t", b"hello")
    assert driver.expect(wire.FromJob, run).payload == b"hello"
