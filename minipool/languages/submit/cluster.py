"""What one submit produces: an ad that all its jobs share, and columns for what differs.

A value is a JSON literal, or `{"expr": text}` for anything else. Values may be shared between
jobs and clusters, so replace them rather than change them.
"""

from typing import Any, TypeAlias

from minipool.languages.submit.columns import Column, Values, collapsed

Plain: TypeAlias = Any
PlainAd: TypeAlias = dict[str, Plain]

AWAITED = ("AfterJobs", "AfterAnyJobs")


class Cluster:
    """The jobs of one submit. A name is in `ad` or `columns`, never both, and has one spelling."""

    __slots__ = ("ad", "checks_files", "columns", "count", "warnings")

    def __init__(
        self,
        count: int,
        ad: PlainAd,
        columns: dict[str, list[Plain]] | None = None,
        warnings: list[str] | None = None,
    ) -> None:
        self.count = count
        self.ad = ad
        self.columns = columns or {}  # each `count` long, None where a job lacks the attribute
        self.warnings = warnings or []
        self.checks_files = True  # unless skip_filechecks is set

    def set(self, name: str, values: Values) -> None:
        """Replaces an attribute by one value or a `Column`. None removes it."""
        self.ad.pop(name, None)
        self.columns.pop(name, None)
        values = collapsed(values) if type(values) is Column else values
        if type(values) is Column:
            self.columns[name] = list(values)
        elif values is not None:
            self.ad[name] = values

    def job(self, proc: int) -> PlainAd:
        """The whole ad of one job."""
        if not 0 <= proc < self.count:
            raise IndexError(f"no job {proc} in a cluster of {self.count}")
        ad = {**self.ad, "ProcId": proc}
        for name, column in self.columns.items():
            if column[proc] is not None:
                ad[name] = column[proc]
        return ad
