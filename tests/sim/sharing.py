"""One seed's contest: two equal users keep their queues full, with jobs of any shape.

They must end with equal use, and no job may wait longer than docs/backfill.md says. Both are
measured from outside, on the fake processes.
"""

from collections import Counter

from minipool.protocol.codes import Universe
from minipool.protocol.identity import Principal
from tests.sim import users
from tests.sim.pool import Pool
from tests.sim.programs import Rank
from tests.sim.promise import require
from tests.sim.work import USERS, Work
from tests.sim.world import World

LONGEST_JOB_SECONDS = 4.0
CONTEST_SECONDS = 60 * LONGEST_JOB_SECONDS
JOB_LENGTHS_PER_SUBMITTER = 5  # the stated bound
TOLERANCE = 0.1
NEWCOMER = "cat"


class Contest:
    def __init__(self, world: World) -> None:
        self._world = world
        self._random = random = world.random
        self._hosts, self._cpus = random.choice([(1, 3), (1, 4), (1, 8), (2, 2), (2, 4), (3, 2)])
        self._pool = pool = Pool(world, self._hosts - 1, cpus=self._cpus)
        self._users = {
            name: users.Client(pool, Principal("user", name)) for name in (*USERS, NEWCOMER)
        }
        self._shapes = {
            name: [self._shape(name) for _ in range(random.choice([1, 1, 2]))] for name in USERS
        }
        self._unstarted: dict[str, Work] = {}  # the submits of which no job has started
        self._waiting_since: dict[str, float] = {}  # by user, or by the name of a lone submit
        self._used: Counter[str] = Counter()
        self._check_spawn, pool.promise.on_spawn = pool.promise.on_spawn, self._on_spawn
        world.note("SHAPES", (self._hosts, self._cpus, self._shapes))

    def play(self) -> None:
        world, random = self._world, self._random
        for host in self._pool.hosts:
            self._pool.up(host)
        for name in random.sample(USERS, 2):
            world.run(random.uniform(1, 2))
            for shape in self._shapes[name] * 2:
                self._submit(shape)
        self._waiting_since = dict.fromkeys(USERS, world.now)
        for name in self._users:
            seconds = random.uniform(0, CONTEST_SECONDS / 2)
            world.after(seconds, lambda name=name: self._submit_lone(name))
        self._used.clear()
        bound = JOB_LENGTHS_PER_SUBMITTER * len(self._users) * LONGEST_JOB_SECONDS
        for _ in range(int(CONTEST_SECONDS)):
            world.run(1.0)
            for name, since in self._waiting_since.items():
                require(world.now - since <= bound, f"{name} has waited for over {bound:g} s")
        least, most = sorted(self._used[name] for name in USERS)
        require(least >= (1 - TOLERANCE) * most, f"equal users have had {dict(self._used)}")

    def _shape(self, owner: str) -> Work:
        """Any kind of job that could fill half the pool: with less, the rest is the other's."""
        random, total = self._random, self._hosts * self._cpus
        cpus = random.choice([1, 1, random.randint(1, self._cpus)])
        places = self._hosts * (self._cpus // cpus)
        nodes = random.choice([1, places, random.randint(1, places)])
        if 2 * (places - places % nodes) * cpus <= total:
            return self._shape(owner)
        seconds = LONGEST_JOB_SECONDS * random.choice([1, 0.25, random.uniform(0.25, 1)])
        return Work(
            random.choice(["", f"program{self._world.serial()}"]),  # or a new one each time
            owner,
            Universe.PARALLEL if nodes > 1 else Universe.VANILLA,
            jobs=1 if nodes > 1 else places,
            nodes=nodes,
            cpus=cpus,
            memory=1,
            step_seconds=seconds,
            estimate=random.choice([0, 0, seconds, seconds / 10, LONGEST_JOB_SECONDS]),
        )

    def _submit(self, shape: Work) -> None:
        work = shape._replace(name=f"work{self._world.serial()}", program=shape.name)
        self._unstarted[work.name] = shape
        self._users[work.owner].submit(work)

    def _submit_lone(self, owner: str) -> None:
        """One job as wide as the pool, behind whatever its owner has queued."""
        nodes = self._hosts * self._cpus
        work = Work(f"the gang of {owner}", owner, Universe.PARALLEL, nodes=nodes, memory=1)
        if owner == NEWCOMER:
            self._waiting_since[work.name] = self._world.now
        self._users[owner].submit(work)

    def _on_spawn(self, rank: Rank) -> None:
        self._check_spawn(rank)
        work = self._pool.promise.work_of(rank.run.cluster)
        self._used[work.owner] += work.cpus * work.step_seconds
        self._waiting_since.pop(work.name, None)
        if work.owner in self._waiting_since:
            self._waiting_since[work.owner] = self._world.now
        if shape := self._unstarted.pop(work.name, None):
            self._submit(shape)
