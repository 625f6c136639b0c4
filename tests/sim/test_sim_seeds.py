"""The quick set of seeds, and that a seed replays exactly."""

import os
import subprocess
import sys
from collections import Counter

from tests.sim import faults
from tests.sim.scenario import run_seed

QUICK_SEEDS = 100
QUICK_CONTESTS = 4


def simulate(*arguments, **variables):
    command = [sys.executable, "-m", "tests.sim", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_the_promise_holds_under_every_kind_of_fault():
    outcomes = [run_seed(seed) for seed in range(QUICK_SEEDS)]
    assert {each.seed: each.failure for each in outcomes if each.failure} == {}
    seen = sum((each.seen for each in outcomes), Counter())
    wanted = {f"fault {kind}" for kind in faults.HARMLESS + faults.COSTLY}
    wanted |= {f"job {kind}" for kind in ("checkpointed", "node_failed", "policy_preempt", "held")}
    assert wanted | {"crash between its actions and its messages"} <= seen.keys()


def test_equal_users_get_equal_shares_and_nobody_waits_past_the_bound():
    outcomes = [run_seed(seed, shares=True) for seed in range(QUICK_CONTESTS)]
    assert {each.seed: each.failure for each in outcomes if each.failure} == {}


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    first, second = (simulate("--seed", 7, "--trace", PYTHONHASHSEED=n).stdout for n in "12")
    *trace, verdict = first.splitlines()
    assert trace == second.splitlines()[:-1] and any("FAULT" in line for line in trace)
    assert verdict.endswith(f"digest {run_seed(7).digest:x}")
