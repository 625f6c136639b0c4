import sys
import weakref
from types import SimpleNamespace

from minipool.checkpoint import ranks


class LateComm:
    """Reads a vote's buffers only when it is counted, as Open MPI may, and holds no reference."""

    def __init__(self):
        self.votes = 0

    def Dup(self):
        return self

    def Get_rank(self):
        return 0

    def Get_size(self):
        return 2

    def Iallreduce(self, ballot, outcome, operation):
        self.votes += 1
        self._buffers = weakref.ref(ballot), weakref.ref(outcome)
        return self

    def Test(self):
        return False

    def Wait(self):
        ballot, outcome = (reference() for reference in self._buffers)
        outcome[:] = ballot


def test_votes_thin_out_to_ten_a_second_and_a_wish_is_met_once(monkeypatch):
    mpi = SimpleNamespace(MAX=None, Is_finalized=lambda: False)
    clock, wished = [0.0], [0]
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi))
    monkeypatch.setattr(ranks, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    comm = LateComm()
    together, saves = ranks.MpiRanks(comm), []
    for step in range(5000):
        clock[0] += 0.001
        wished[0] |= step == 2000
        if together.decide(lambda: wished[0]):
            saves.append(step)
            wished[0] = 0
    together.finish()
    assert len(saves) == 1 and 2000 < saves[0] <= 2200
    assert 50 <= comm.votes <= 65
