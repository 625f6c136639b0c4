"""Mail within a gang arrives once and in order, whatever the relay loses."""

import random

import pytest

from minipool.mpi.gang_links import GangLinks
from minipool.mpi.messages import Initialised
from minipool.protocol.ids import RunId
from minipool.runtime.core.context import Context


class Network:
    def __init__(self, loss=0.0, seed=0):
        self.ctx = Context("test")
        self.loss = loss
        self.relayed = 0
        self.got = {0: [], 1: []}
        self._random = random.Random(seed)
        self.starters = [GangLinks(self.ctx, self._relay) for _ in range(2)]

    def _relay(self, relay):
        self.relayed += 1
        if self._random.random() >= self.loss:
            self.ctx.after(0.001, lambda: self.starters[relay.target].receive(relay))

    def open(self, node, links=None, serial=1):
        got = self.got[node]
        return self.starters[node if links is None else links].open(
            RunId(1, 0, 1, node),
            serial,
            2,
            lambda _, message: got.append(message.world),
            lambda _: got.append("closed"),
        )

    def run(self, seconds):
        end = self.ctx.now + seconds
        while self.ctx.next_timer() <= end:
            self.ctx.now = self.ctx.next_timer()
            for timer in self.ctx.pop_due():
                if callback := timer.callback:
                    timer.cancel()
                    callback()
        self.ctx.now = end


@pytest.mark.parametrize("seed", range(20))
def test_everything_arrives_once_and_in_order_even_after_the_sender_has_closed(seed):
    network = Network(loss=0.5, seed=seed)
    boxes = [network.open(0), network.open(1)]
    sender = seed % 2
    for number in range(30):
        boxes[sender].send(1 - sender, Initialised(number))
        network.run(0.1)
    boxes[sender].close()
    network.run(300)
    assert network.got[1 - sender] == [*range(30), "closed"]


def test_mail_for_a_run_that_is_not_yet_open_costs_no_delay():
    network = Network()
    network.open(1).send(0, Initialised(5))
    network.run(0.01)
    network.open(0)
    network.run(0)
    assert network.got[0] == [5]


def test_mail_that_was_dropped_before_a_run_opened_is_asked_for_at_once():
    network = Network(loss=1.0)
    network.open(1).send(0, Initialised(5))
    network.run(0.01)
    network.loss = 0.0
    network.open(0)
    network.run(0.01)
    assert network.got[0] == [5]


def test_runs_on_one_starter_use_no_relay_and_spawns_do_not_mix():
    network = Network()
    first, _ = network.open(0), network.open(1, links=0)
    first.send(1, Initialised(5))
    network.run(60)
    assert (network.got[1], network.relayed) == ([5], 0)
    network.open(0, serial=2).send(1, Initialised(6))
    network.run(1)
    assert network.got[1] == [5]


def test_closed_links_fall_silent_and_are_dropped():
    network = Network()
    for box in (network.open(0), network.open(1)):
        box.close()
    network.run(3600)
    assert network.relayed < 10 and network.ctx.next_timer() == float("inf")
