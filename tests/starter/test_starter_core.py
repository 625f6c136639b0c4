"""The starter's bookkeeping, with fake processes and a fake clock."""

import pytest

from minipool.daemons.starter.core import IDLE_EXIT_SECONDS, StarterCore
from minipool.protocol import starter as wire
from minipool.protocol.execution import Exit, Fault, Usage
from minipool.protocol.ids import RunId
from minipool.protocol.message import Synced

RUN = RunId(1, 0, 1, 0)
PROGRAM = wire.Program("/bin/true", ["true"], {}, "/")


class FakeHost:
    fault = None

    def __init__(self):
        self.calls = []

    def prepare(self, run, setup):
        return self.fault

    def __getattr__(self, name):
        return lambda *arguments: self.calls.append(name)


class Rig:
    def __init__(self):
        self.host = FakeHost()
        self.core = StarterCore(self.host, pid=9, now=0.0)
        self.core.attach()
        self.core.take_messages()

    def step(self, *events, at=None):
        if at is not None:
            self.core.advance(at)
        for event in events:
            is_order = isinstance(event, wire.ToStarter)
            (self.core.on_message if is_order else self.core.on_report)(event)
        self.core.validate()
        return self.core.take_messages()

    def start(self):
        self.step(wire.Spawn(RUN, PROGRAM, setup()), wire.Spawned(RUN, 1, 77))


def setup():
    return wire.Setup(b"first", 10.0, "", "")


def ended(serial=1, stopped=None):
    return wire.Ended(RUN, serial, Exit(0), Usage(), stopped=stopped)


@pytest.fixture
def rig():
    return Rig()


def test_a_new_startd_hears_the_memo_and_the_latest_report_of_each_kind(rig):
    rig.start()
    rig.step(
        wire.SetMemo(RUN, b"second"), wire.Measured(RUN, Usage(1)), wire.FromJob(RUN, "a", b"1")
    )
    rig.core.detach()
    later = [
        wire.FromJob(RUN, "b", b"2"),
        wire.FromJob(RUN, "a", b"3"),
        wire.Measured(RUN, Usage(2)),
    ]
    assert rig.step(*later, ended()) == []
    rig.core.attach()
    start = [wire.Attached(9, [(RUN, b"second")]), wire.Spawned(RUN, 1, 77)]
    assert rig.step() == [*start, *later, ended(), Synced()]


def test_a_result_is_kept_until_it_is_forgotten(rig):
    rig.start()
    rig.step(ended())
    rig.core.detach()
    assert rig.step(at=3600) == [] and not rig.core.finished
    rig.core.attach()
    assert ended() in rig.step()
    rig.step(wire.Forget(RUN), wire.Forget(RUN))
    assert rig.host.calls == ["spawn", "discard"] and not rig.core.runs


def test_a_renewal_in_time_keeps_the_run_and_never_shortens_its_lease(rig):
    rig.start()
    rig.step(wire.Renew([(RUN, 20.0), (RUN, 12.0)]), at=9.9)
    rig.step(at=19.9)
    assert "kill" not in rig.host.calls and rig.core.deadline() == 20.0


def test_a_late_renewal_does_not_bring_a_lease_back(rig):
    rig.start()
    rig.step(wire.Renew([(RUN, 99.0)]), at=10.0)
    assert rig.host.calls == ["spawn", "kill"]
    assert rig.step(ended(stopped="kill")) == [ended(stopped="lease")]
    (refusal,) = rig.step(wire.Spawn(RUN, PROGRAM, serial=2))
    assert (refusal.serial, refusal.exit, refusal.stopped) == (2, None, "lease")


def test_a_program_that_ended_by_itself_keeps_its_result_when_the_lease_ends(rig):
    rig.start()
    rig.step(at=10.0)
    assert rig.step(ended()) == [ended()]


@pytest.mark.parametrize(("order", "at", "why"), [(wire.Kill(RUN), 1, "kill"), (None, 10, "lease")])
def test_a_run_that_is_only_prepared_ends_with_no_exit(rig, order, at, why):
    assert rig.step(wire.Prepare(RUN, setup())) == [wire.Prepared(RUN)]
    assert rig.step(*filter(None, [order]), at=at) == [wire.Ended(RUN, 0, None, Usage(), None, why)]


def test_a_repeated_spawn_is_ignored_and_a_higher_serial_starts_afresh(rig):
    rig.start()
    rig.step(wire.Spawn(RUN, PROGRAM, setup()), ended(), wire.Spawn(RUN, PROGRAM, setup()))
    assert rig.host.calls == ["spawn"]
    rig.step(wire.Spawn(RUN, PROGRAM, serial=2))
    rig.core.attach()
    assert rig.host.calls == ["spawn", "spawn"] and len(rig.step()) == 2


def test_a_run_with_no_directory_is_never_spawned_or_discarded(rig):
    rig.host.fault = Fault(6, 28, "No space left on device")
    (report,) = rig.step(wire.Spawn(RUN, PROGRAM, setup()))
    rig.step(wire.Forget(RUN))
    assert report.fault == rig.host.fault and rig.host.calls == []


def test_a_forgotten_run_is_listed_for_as_long_as_it_has_processes(rig):
    rig.start()
    rig.step(wire.Forget(RUN))
    rig.core.attach()
    assert rig.step()[0].runs == [(RUN, b"first")]
    assert rig.step(ended(stopped="kill")) == [ended(stopped="kill")]


def test_quit_waits_for_the_processes(rig):
    rig.start()
    rig.step(wire.Quit())
    assert not rig.core.finished
    rig.step(ended(stopped="kill"))
    assert rig.core.finished and rig.host.calls == ["spawn", "kill", "discard"]


def test_it_exits_only_when_it_has_had_no_startd_and_no_runs_for_a_while(rig):
    rig.step(at=1000)
    rig.core.detach()
    rig.step(at=1000 + IDLE_EXIT_SECONDS - 1)
    assert not rig.core.finished
    rig.step(at=1000 + IDLE_EXIT_SECONDS)
    assert rig.core.finished
