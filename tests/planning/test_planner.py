"""The pass on its own, against a machine that records what it is asked."""

import math
from collections import Counter

import pytest

from minipool.scheduling.planning import POLICIES, Entry, Planner


class Slots:
    """Each pass frees `cpus`; a reservation is 20 s away and needs them all."""

    def __init__(self, cpus, never=(), not_now=()):
        self.cpus, self.never, self.not_now = cpus, never, not_now
        self.started, self.tries, self.usage = [], 0, Counter()

    def free(self):
        return self.cpus

    def spare(self):
        return 0

    def start(self, entry, spare_only):
        self.tries += 1
        if spare_only or entry.width > self.cpus or entry.id in (*self.never, *self.not_now):
            return False
        self.cpus -= entry.width
        self.started.append(entry.id)
        self.usage[entry.submitter] += entry.width
        return True

    def start_ahead(self, entry, as_trial):
        return False

    def is_closed(self, submitter):
        return False

    def share(self, submitter):
        return self.usage[submitter]

    def turn(self, submitter, width):
        return self.usage[submitter]

    def passes(self, rival, holder):
        return self.usage[rival.submitter] < self.usage[holder.submitter]

    def reserve(self, entry, cutoff):
        return None if entry.id in self.never else 20.0


def serial(name, user="ann", at=0.0, width=1, **rest):
    return Entry(name, user, at, width, **rest)


def gang(name, user="ann", at=0.0, width=4, **rest):
    return Entry(name, user, at, width, gang=True, **rest)


def planner_of(*entries, policy="default"):
    planner = Planner(POLICIES[policy])
    for entry in entries:
        planner.put(entry)
    return planner


def holder(planner, machine, now=0.0):
    reservation = planner.run(machine, now, machine)
    return reservation and reservation.entry.id


def test_fair_share_interleaves_groups_one_job_at_a_time():
    machine = Slots(6)
    machine.usage["bob"] = 2
    first, second = serial("a", count=100), serial("b", "bob", 1, count=100)
    holder(planner_of(first, second), machine)
    assert machine.started == ["a", "a", "a", "b", "a", "b"]
    assert (first.count, second.count) == (96, 98)


def test_priority_orders_one_submitter_and_gains_nothing_over_others():
    machine = Slots(3)
    entries = serial("low", at=1), serial("high", at=2, priority=9), serial("b", "bob")
    assert holder(planner_of(*entries), machine) is None
    assert machine.started == ["b", "high", "low"]


def test_serial_jobs_keep_their_order_and_gangs_go_shortest_first():
    for kind, expected in (serial, ["long", "short"]), (gang, ["short", "long"]):
        machine = Slots(8)
        holder(planner_of(kind("long", predicted=900), kind("short", at=1, predicted=9)), machine)
        assert machine.started == expected


def test_a_newer_serial_job_does_not_jump_a_gang():
    machine = Slots(4)
    holder(planner_of(gang("g", predicted=10), serial("s", at=1, predicted=3600)), machine)
    assert machine.started == ["g"]


def test_an_old_gang_goes_before_a_short_one():
    machine, now = Slots(4), 49 * 3600
    holder(planner_of(gang("old", predicted=1e6), gang("new", at=now, predicted=1)), machine, now)
    assert machine.started == ["old"]


@pytest.mark.parametrize("policy", POLICIES)
def test_what_can_never_fit_blocks_nobody_and_stays_queued(policy):
    planner = planner_of(gang("huge"), gang("g", at=1), policy=policy)
    machine = Slots(4, never=["huge"])
    assert holder(planner, machine) is None
    assert machine.started == ["g"]
    assert holder(planner, Slots(0)) == "huge"


@pytest.mark.parametrize(
    ("policy", "expected"), [("default", ["short"]), ("easy", ["short"]), ("fifo", [])]
)
def test_only_what_is_known_to_end_in_time_uses_the_gap(policy, expected):
    machine = Slots(3)
    others = (
        serial("unknown", at=1),
        serial("long", at=2, stated=21),
        serial("short", at=3, stated=2),
    )
    assert holder(planner_of(gang("g"), *others, policy=policy), machine) == "g"
    assert machine.started == expected


def test_the_reservation_outlives_a_replaced_entry_and_others_whose_turn_comes_first():
    planner = planner_of(gang("g"))
    assert holder(planner, Slots(1)) == "g"
    for entry in (serial("flood", "bob", count=99), gang("other", "bob", width=2), gang("g")):
        planner.put(entry)
    machine = Slots(3)
    machine.usage["ann"] = 1000
    assert holder(planner, machine) == "g"
    assert machine.started == ["flood"] * 3


def test_a_gang_of_higher_priority_takes_the_reservation():
    planner = planner_of(gang("g"))
    holder(planner, Slots(0))
    planner.put(gang("urgent", at=5, priority=1))
    assert holder(planner, Slots(0)) == "urgent"
    planner.remove("urgent")
    assert holder(planner, Slots(0)) == "g"


def test_a_job_that_waits_for_a_gpu_leaves_the_reservation_to_a_gang():
    planner = planner_of(serial("gpu"), gang("g", "bob", at=1))
    assert holder(planner, Slots(3, not_now=["gpu"])) == "g"


def test_a_refused_entry_does_not_hide_others_of_its_width():
    machine = Slots(2, not_now=["gpu"])
    entries = gang("g"), serial("gpu", at=1, stated=1), serial("plain", at=2, stated=1)
    holder(planner_of(*entries), machine)
    assert machine.started == ["plain"]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_long_queue_costs_the_machine_few_calls(policy):
    entries = [gang(n, at=n, width=2 + n % 7, stated=100 + n) for n in range(1, 5000)]
    machine = Slots(8)
    assert holder(planner_of(gang("g", width=9), *entries, policy=policy), machine) == "g"
    assert machine.tries == 1


@pytest.mark.parametrize(
    ("predicted", "stated", "now", "cutoff", "end"),
    [
        (100, None, 50, math.inf, 100),
        (100, 500, 50, math.inf, 500),
        (100, None, 250, math.inf, 400),
        (0.01, None, 1, math.inf, 60),
        (None, None, 61, math.inf, 120),
        (100, None, 250, -1, 250),
    ],
)
def test_expected_end(predicted, stated, now, cutoff, end):
    assert POLICIES["default"].expected_end(0, predicted, stated, now, cutoff) == end
