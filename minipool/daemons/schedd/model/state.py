"""Everything that the schedd knows. The other modules of the core are handlers over this."""

from collections.abc import Callable

from minipool.daemons.schedd.model.actions import Action, Archive
from minipool.daemons.schedd.model.autoclusters import AutoCluster, AutoClusters
from minipool.daemons.schedd.model.claims import Claims
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.journal import Journal
from minipool.daemons.schedd.model.questions import Questions
from minipool.daemons.schedd.model.queue import Queue
from minipool.daemons.schedd.model.records import Span
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.tasks import Task, Tasks
from minipool.protocol.ids import JobId, RunId
from minipool.runtime.core.context import Context, Timer
from minipool.scheduling.planning import Predictor

DISK_FULL = "The disk that holds the pool's home is full, so no job is taken or started."
DISK_FULL_FIX = "Free some space there, and the pool goes on by itself."


class State:
    def __init__(
        self, ctx: Context[Action], settings: Settings, archive: Archive, address: str
    ) -> None:
        self.ctx = ctx
        self.settings = settings
        self.archive = archive
        self.address = address
        # Gives an owner's file as it is now. Only a real shell has files, and replaces it.
        self.measure: Callable[[str, str], Span] = lambda owner, path: Span(0, 0, 0)
        self.queue = Queue(ctx, archive)
        self.autoclusters = AutoClusters(settings.groups)
        self.claims = Claims(ctx, self.autoclusters)
        self.journal = Journal(ctx)
        self.questions = Questions(ctx)
        self.predictor = Predictor()
        self.runs: dict[str, dict[RunId, Job]] = {}  # those not yet over, by machine
        self.tasks = Tasks(ctx)
        # Clusters that are stored, and join the queue once this task has logged their submits.
        self.arriving: dict[int, Task] = {}
        self.tokens: dict[tuple[str, str], tuple[int, int]] = {}  # submits of this turn
        self.watched: dict[int, None] = {}  # clusters with a policy to evaluate periodically
        self.lease_timers: dict[str, Timer] = {}  # by unreachable machine
        self.workers_asked: dict[JobId, float] = {}  # when their executors last did
        self.negotiator_linked = False
        self.report_timer: Timer | None = None
        self.started = ctx.now
        self.stopping = False
        self.disk_full = False

    @property
    def starts_jobs(self) -> bool:
        return not (self.stopping or self.disk_full)

    def running_jobs(self) -> list[Job]:
        return list({job: None for runs in self.runs.values() for job in runs.values()})

    def matches_wanted(self, autocluster: AutoCluster) -> int:
        """How many matches to ask for."""
        return 0 if self.disk_full or self.claims.roster.awaited else autocluster.wanted
