"""Why an idle job may not start yet, whatever machines are free.

Scheduling, `why`, `q` and the invariants all ask `why_not_ready`. A new reason is a case there, and
the attributes that it reads go in `READS`.
"""

import math
from typing import NamedTuple

from minipool.daemons.schedd.model import dependencies
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.wording import duration

READS = ("DeferralTime", *dependencies.ATTRIBUTES)
# A job that exits at once and asks to run again would otherwise spin, and fill the disk with its
# user log. After the free reruns, each one puts its next start a step further from its last.
FREE_RERUNS = 10
RERUN_STEP_SECONDS = 0.1
LONGEST_RERUN_SECONDS = 60.0


class NotReady(NamedTuple):
    code: str
    message: str
    seconds: float = math.inf  # until it passes, if time alone ends it
    dependency: dependencies.Dependency | None = None


def why_not_ready(job: Job, wall: float) -> NotReady | None:
    """What keeps an idle job from being matched at this time, if anything does."""
    if job.proc >= job.cluster.admitted and not job.in_queue:
        return NotReady("max_idle", "It is behind the jobs that max_idle lets into the queue.")
    if unmet := job.cluster.queue.dependencies.unmet(job):
        text = unmet.failure or job.cluster.queue.dependencies.describe(unmet)
        return NotReady("after", text, dependency=unmet)
    ad, story, attempts = job.ad(), job.record.story, job.record.attempts
    if (left := ad.real("DeferralTime") - wall) > 0:
        return NotReady("deferred", f"Its deferral_time is {duration(left)} away.", left)
    if attempts > FREE_RERUNS and story[-1].kind == "requeued":
        gap = min(LONGEST_RERUN_SECONDS, (attempts - FREE_RERUNS) * RERUN_STEP_SECONDS)
        if (left := ad.real("JobCurrentStartDate") + gap - wall) > 0:
            text = f"{story[-1].message}. After {attempts} runs, it waits {duration(left)}."
            return NotReady("deferred", text, left)
    return None


def is_same_for_all(cluster: Cluster) -> bool:
    """Whether one untouched job's answer holds for the rest, so that none need be materialized."""
    if cluster.size == 1:
        return True
    reads, _, volatile = cluster.ad.dependencies(READS)
    return not (volatile or cluster.varies_in(reads))
