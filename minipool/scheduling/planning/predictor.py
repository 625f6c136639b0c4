"""Run-time predictions from what the user states and from that user's finished jobs."""

from collections.abc import Hashable
from itertools import islice
from math import exp, log

MAX_REMEMBERED = 100_000  # averages; past this the older half is forgotten
NEWEST_WEIGHT = 0.3  # of the latest run in an average
CLOSER_WEIGHT = 0.7  # of a group's average against that of the wider group around it
SHORTEST = 0.001  # seconds; keeps logarithms finite


class Predictor:
    """Keeps moving geometric means, which one long run among many short ones barely moves.

    There is one for each user and executable, and within it one for each stated time, and within
    that one for each width. A prediction blends them, leaning towards the most similar jobs.
    """

    def __init__(self) -> None:
        self._log_means: dict[Hashable, float] = {}

    def record(
        self, submitter: str, executable: str, width: int, stated: float | None, run_time: float
    ) -> None:
        """Learn from a finished job."""
        means = self._log_means
        sample = log(run_time if run_time > SHORTEST else SHORTEST)
        for key in _groups(submitter, executable, width, stated):
            mean = means.get(key, sample)
            means[key] = mean + NEWEST_WEIGHT * (sample - mean)
        if len(means) > MAX_REMEMBERED:
            self._log_means = dict(islice(means.items(), MAX_REMEMBERED // 2, None))

    def predict(
        self, submitter: str, executable: str, width: int, stated: float | None
    ) -> float | None:
        """The likely run time in seconds, or None when there is nothing to go by."""
        blend, same_stated, same_width = map(
            self._log_means.get, _groups(submitter, executable, width, stated)
        )
        # A time that the user has not stated before is news, and so is believed.
        if blend is None or (stated and same_stated is None):
            return stated or None
        closest = blend
        for mean in same_stated, same_width:
            if mean is not None:
                blend += CLOSER_WEIGHT * (mean - blend)
                closest = mean
        return min(exp(blend), max(stated, exp(closest))) if stated else exp(blend)


def _groups(
    submitter: str, executable: str, width: int, stated: float | None
) -> tuple[Hashable, Hashable, Hashable]:
    return (
        (submitter, executable),
        (submitter, executable, stated),
        (submitter, executable, stated, width),
    )
