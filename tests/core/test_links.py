"""Links deliver in order and at most once, whatever the network does."""

import random

import pytest

from minipool.protocol.identity import Principal
from minipool.protocol.negotiation import Withdraw
from minipool.runtime.core.base import Core
from minipool.runtime.core.context import Context
from minipool.runtime.core.driver import Driver


class Counting(Core):
    """Counts up from zero on each new link, and checks that its peer does."""

    accepts = {"schedd": Withdraw, "startd": Withdraw}

    def __init__(self, name):
        super().__init__(Context(name))
        self.peer, self.links, self.sent, self.received = None, 0, 0, 0

    def on_connect(self, peer):
        assert self.peer is None
        self.peer, self.sent, self.received = peer, 0, 0
        self.links += 1

    def on_disconnect(self, peer):
        self.peer = None

    def on_message(self, peer, message):
        assert (peer, message.request_id) == (self.peer, self.received)
        self.received += 1

    def on_event(self, event):
        if self.peer:
            self.ctx.send(self.peer, Withdraw(self.sent))
            self.sent += 1

    def settle(self):
        pass

    def validate(self):
        pass


def exchange(seed, principal, trouble):
    rng = random.Random(seed)
    listener = Driver(Counting("l"), "schedd")
    dialer = Driver(Counting("d"), "startd:a")
    dialer.dial("schedd")
    flying = []
    for step in range(1500):
        now, faults = step / 10, trouble * (step < 1000)
        for driver in (listener, dialer):
            driver.advance(now, now)
            driver.event(None)
            driver.finish_turn()
            for _, frame in driver.take_frames():
                copies = rng.choice((0, 2)) if rng.random() < faults else 1
                delays = (rng.uniform(0, 20) * (rng.random() < faults) for _ in range(copies))
                flying += [(now + delay, driver is dialer, frame) for delay in delays]
        arrived, flying = [f for f in flying if f[0] <= now], [f for f in flying if f[0] > now]
        for _, inbound, frame in arrived:
            if inbound:
                listener.from_client(b"route", principal, frame)
            else:
                dialer.from_server("schedd", frame)
        if "schedd" in dialer.ctx.confirmed:
            assert dialer.ctx.confirmed["schedd"] <= listener.ctx.heard["startd:a"]
    return listener.core, dialer.core


@pytest.mark.parametrize("seed", range(10))
def test_loss_repeats_and_delays_only_reset_the_link(seed):
    listener, dialer = exchange(seed, Principal("node", "a"), trouble=0.1)
    assert listener.links > 1
    assert listener.received > 100 and dialer.received > 100


def test_a_sound_network_never_resets():
    listener, dialer = exchange(0, Principal("node", "a"), trouble=0)
    assert listener.links == dialer.links == 1 and listener.received == dialer.sent


@pytest.mark.parametrize("principal", [Principal("node", "b"), Principal("admin", "a")])
def test_a_key_links_only_as_its_own_machine(principal):
    listener, dialer = exchange(0, principal, trouble=0)
    assert listener.links == dialer.links == 0
