"""The scheduling pass that both the negotiator and `minipool simulate` run. No I/O, no clock.

    planner = Planner(POLICIES["default"])      # keep it: it remembers who holds the reservation
    planner.put(Entry(...))                     # add or replace one waiting entry
    planner.remove(entry_id)
    reservation = planner.run(machine, now, fair_share)

`run` starts work through `machine` (see `Machine`), one job or gang a call, and returns the
`Reservation` of the first blocked entry, if there is one. Each start lowers `Entry.count`, and
the planner forgets an entry at zero. `fair_share` orders the submitters (see `FairShare`); it is
asked again after every start.

    predictor = Predictor()
    predictor.record(submitter, executable, width, stated, run_time)    # each finished job
    predictor.predict(submitter, executable, width, stated)             # seconds, or None

`stated` is the job's `estimated_runtime` or else its tightest limit on run time, or None. For
each running job, the machine keeps the start time and its entry's `predicted` and `stated`, and
gets its expected end from `planner.policy.expected_end`. Expected ends move as time passes, so
run a pass every second or so while a reservation stands, as well as on every change.
"""

from minipool.scheduling.planning.model import Entry, Machine, Reservation
from minipool.scheduling.planning.planner import Planner
from minipool.scheduling.planning.policy import POLICIES, Policy
from minipool.scheduling.planning.predictor import Predictor

__all__ = ["POLICIES", "Entry", "Machine", "Planner", "Policy", "Predictor", "Reservation"]
