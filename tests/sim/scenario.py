"""One seed's story: work arrives while things go wrong, and then everything must finish.

Each seed draws its own few kinds of fault and command, which finds more than all of them at once.
"""

import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from minipool.languages.classad import ambient
from minipool.protocol.identity import Principal
from tests.sim import faults, users
from tests.sim.head import NegotiatorShell
from tests.sim.node import StartdShell
from tests.sim.pool import Pool
from tests.sim.promise import require
from tests.sim.sharing import Contest
from tests.sim.work import USERS, random_work
from tests.sim.world import TURN_SECONDS, Violation, World

STORMY_SECONDS = 8.0
FINISH_SECONDS = 200.0
SETTLE_SECONDS = 30.0
SHORT_LEASE, LONG_LEASE = 6, 600

QUIET_SETTINGS = (
    "",
    "CLAIM_WORKLIFE = 0\n",
    "UNUSED_CLAIM_TIMEOUT = 2\n",
    "DEDICATED_SCHEDULER_POLICY = fifo\n",
    "WANT_SUSPEND = True\nSUSPEND = KeyboardIdle < 2\nCONTINUE = KeyboardIdle > 3\n",
)
EVICTING_SETTINGS = (
    'RANK = Owner == "ann"\n',
    'PREEMPTION_REQUIREMENTS = TARGET.Owner == "bob"\nPRIORITY_HALFLIFE = 30\n',
    "START = KeyboardIdle > 2\nPREEMPT = KeyboardIdle < 2\n",
    "PREEMPT = KeyboardIdle < 2\nMaxJobRetirementTime = 5\n",
)
# The second kind of node has a static slot for every CPU.
NODE_SETTINGS = ("", "NUM_SLOTS = 2\n")


class Outcome(NamedTuple):
    seed: int
    failure: str | None
    digest: int
    steps: int
    seen: Counter[str]


def run_seed(
    seed: int,
    trace: Callable[[str], None] | None = None,
    shares: bool = False,
) -> Outcome:
    world, failure = World(seed, trace), None
    try:
        with ambient.replaced(lambda: world.wall, Random(seed)):
            (Contest if shares else Scenario)(world).play()
    except Violation as violation:
        failure = f"at {world.now:.4f} s: {violation}"
    except Exception:
        failure = f"at {world.now:.4f} s: {traceback.format_exc(-3)}"
    return Outcome(seed, failure, world.digest, world.steps, world.seen)


class Scenario:
    def __init__(self, world: World) -> None:
        self._world = world
        self._random = random = world.random
        self._undisturbed = world.chance(0.25)
        choices = QUIET_SETTINGS + EVICTING_SETTINGS * 2 * (not self._undisturbed)
        self._settings = settings = random.choice(choices)
        self._pool = pool = Pool(
            world, random.randint(1, 2), settings, random.choice(NODE_SETTINGS)
        )
        self._admin = users.Client(pool, Principal("admin", "root"))
        self._users = {name: users.Client(pool, Principal("user", name)) for name in USERS}
        self._faults = faults.Faults(pool)
        world.note("SETTINGS", settings.splitlines())

    def play(self) -> None:
        world, pool = self._world, self._pool
        for host in pool.hosts:
            pool.up(host)
        self._plan()
        world.run(STORMY_SECONDS)
        self._faults.calm()
        world.run(TURN_SECONDS)  # an ambush may just have been sprung
        self._faults.calm()
        world.run(max(0.0, self._faults.calm_from - world.now))
        world.note("CALM", "the faults have stopped")
        self._await(self._unfinished, FINISH_SECONDS)
        self._await(self._leftovers, SETTLE_SECONDS)
        pool.promise.check_at_rest(self._undisturbed)

    def _plan(self) -> None:
        random, costly = self._random, not self._undisturbed
        lease = SHORT_LEASE if costly else LONG_LEASE
        for number in range(random.randint(3, 6)):
            work = random_work(random, f"work{number}", lease)
            self._world.note("WORK", work)
            submit = partial(self._users[work.owner].submit, work, dies=random.random() < 0.1)
            self._world.after(random.uniform(0, 0.4 * STORMY_SECONDS), submit)
        if "KeyboardIdle" in self._settings:
            self._scatter(("owner_returns", "owner_unplugs"), self._faults.strike)
        self._scatter(faults.HARMLESS + faults.COSTLY * 2 * costly, self._faults.strike)
        self._scatter(users.HARMLESS_COMMANDS + users.COSTLY_COMMANDS * costly, self._admin.command)

    def _scatter(self, kinds: tuple[str, ...], happen: Callable[[str], None]) -> None:
        """Half come at any moment, and half just as a daemon has done something."""
        random, world = self._random, self._world
        chosen = random.choices(kinds, k=random.randint(1, 5))
        for _ in range(random.randint(2, 4 + 2 * len(chosen))):
            event = partial(happen, random.choice(chosen))
            if world.chance(0.5):
                event = partial(world.ambushes.append, event)
            world.after(random.uniform(0, STORMY_SECONDS), event)

    def _await(self, obstacle: Callable[[], str | None], seconds: float) -> None:
        deadline = self._world.now + seconds
        while text := obstacle():
            require(self._world.now < deadline, f"{seconds:g} s after the last fault, {text}")
            self._admin.undo_commands()
            self._world.run(1.0)

    def _unfinished(self) -> str | None:
        if queued := self._pool.queued():
            return f"clusters {queued} have not finished"
        asking = [str(client) for client in self._users.values() if client.waiting]
        return f"{asking} have no answer" if asking else None

    def _leftovers(self) -> str | None:
        """Claims are no part of the promise, but one that leaks takes a CPU for good."""
        pool = self._pool
        if any(log.text != log.committed for log in pool.disk.logs.values()):
            return "a user log is incomplete"
        for node in pool.nodes.values():
            startd = node.host.processes.get(pool.startd(node.host))
            if node.sandboxes or not isinstance(startd, StartdShell) or startd.core.slots.claims:
                return f"{node.machine} has sandboxes or claims, or no startd"
        negotiator = pool.head.processes.get("negotiator")
        if not isinstance(negotiator, NegotiatorShell) or negotiator.core.state.claims.usages:
            return "the negotiator counts claims that have ended, or is down"
        return self._unfinished()
