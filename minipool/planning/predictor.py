"""Run-time predictions from what the user states and from that user's finished jobs."""

from collections.abc import Hashable
from itertools import islice
from math import exp, log

MAX_REMEMBERED = 100_000  # averages; past this the older half is forgotten
NEWEST_WEIGHT = 0.5
SHORTEST = 0.001  # seconds; keeps logarithms finite


class Predictor:
    """Keeps moving geometric means, which one long run among many short ones barely moves.

    A job is predicted from the most similar jobs seen. Jobs that state a time are compared by the
    share of it that they use, so a stated time is believed until its user is seen to be off.
    """

    def __init__(self) -> None:
        self._log_means: dict[Hashable, float] = {}

    def record(
        self, submitter: str, executable: str, width: int, stated: float | None, run_time: float
    ) -> None:
        """Learn from a finished job."""
        means = self._log_means
        sample = log((run_time if run_time > SHORTEST else SHORTEST) / (stated or 1.0))
        for key in _kinds(submitter, executable, width, stated):
            mean = means.get(key, sample)
            means[key] = mean + NEWEST_WEIGHT * (sample - mean)
        if len(means) > MAX_REMEMBERED:
            self._log_means = dict(islice(means.items(), MAX_REMEMBERED // 2, None))

    def predict(
        self, submitter: str, executable: str, width: int, stated: float | None
    ) -> float | None:
        """The likely run time in seconds, or None when there is nothing to go by."""
        for key in _kinds(submitter, executable, width, stated):
            mean = self._log_means.get(key)
            if mean is not None:
                return exp(mean) * (stated or 1.0)
        return stated or None


def _kinds(
    submitter: str, executable: str, width: int, stated: float | None
) -> tuple[Hashable, ...]:
    """The groups that a job belongs to, the most similar first."""
    return (
        (submitter, executable, stated, width),
        (submitter, executable, stated),
        (submitter, not stated),
    )
