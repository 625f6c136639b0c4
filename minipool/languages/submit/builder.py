"""Builds the ads of a cluster, for a submit description and for `minipool run` alike.

Start-up time matters here: this module imports neither the macro engine nor ClassAds.
"""

import re
from collections.abc import Iterator, Sequence

from minipool.languages.submit.cluster import Cluster, Plain
from minipool.languages.submit.columns import Column, Values, collapsed, each, spread, transform
from minipool.languages.submit.defaults import default_ad, requirements
from minipool.languages.submit.file_sizes import add_sizes
from minipool.protocol import attributes

_STRING_OR_NAME = r'"(?>(?:[^"\\]++|\\.)*)"|(\w+)'


class AdBuilder:
    """The attributes of `count` jobs by name, ignoring case. They start as the default ad."""

    def __init__(self, cluster_id: int, cwd: str, count: int = 1) -> None:
        self.cwd = cwd
        self.count = count
        self._values: dict[str, Values] = default_ad(cluster_id, cwd)
        self._spellings = {name.lower(): name for name in self._values}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __getitem__(self, name: str) -> Values:
        """Each job's value of the attribute, or None for a job that lacks it."""
        return self._values.get(self._spellings.get(name.lower(), name))

    def has(self, name: str) -> Values:
        """True for each job whose attribute is set and not empty, and None for the others."""
        return transform(lambda value: value not in (None, "") or None, self[name])

    def replace(self, name: str, values: Values) -> None:
        """Set an attribute. A job whose new value is None loses it."""
        name = self._spellings.setdefault(name.lower(), attributes.spelling(name))
        if values is None:
            self._values.pop(name, None)
        else:
            self._values[name] = values

    def set(self, name: str, values: Values) -> None:
        """Set an attribute. A job whose new value is None keeps the one it has."""
        if values is None:
            return
        old = self[name]
        if old is not None and type(values) is Column and None in values:
            pairs = zip(values, spread(old), strict=False)
            values = collapsed(Column(was if new is None else new for new, was in pairs))
        self.replace(name, values)

    def set_default(self, name: str, values: Values) -> None:
        """Set an attribute for only those jobs that lack it."""
        given = self[name]
        self.replace(name, values)
        self.set(name, given)

    def set_chosen(self, name: str, values: Values) -> None:
        """Set a value that the user chose, and which therefore no longer counts as a default."""
        self.set(name, values)
        if name.lower() == "requestmemory":
            job = (transform(lambda mb: mb is not None, values), self["RequestMemoryDefaulted"])
            self.replace("RequestMemoryDefaulted", each(lambda own, d: None if own else d, *job))

    def set_node_count(self, nodes: Values) -> None:
        self.set("MinHosts", nodes)
        self.set("MaxHosts", nodes)

    def set_requirements(self, wanted: Values = None, resources: Sequence[str] = ()) -> None:
        """Join the user's condition to the clauses that follow from the other attributes.

        `resources` are those that some job may request beside CPUs, memory and disk.
        """

        def joined(text: str, universe: int, transfer: str, saves: bool, *asked: bool) -> Plain:
            read = {name.lower() for name in re.findall(_STRING_OR_NAME, text)} if text else ()
            needed = [name for name, is_asked in zip(resources, asked, strict=True) if is_asked]
            return {"expr": requirements(universe, transfer, needed, text or "", read, saves)}

        universe, listed = self["JobUniverse"], map(self.has, attributes.names("checkpoint"))
        saves = each(attributes.checkpoints_files, universe, self["WhenToTransferOutput"], *listed)
        asked = [transform(_is_amount, self[f"Request{name}"]) for name in resources]
        job = (wanted, universe, self["ShouldTransferFiles"], saves, *asked)
        self.replace("Requirements", each(joined, *job))

    def finish(self, warnings: list[str]) -> Cluster:
        ad, columns = {}, {}
        for name, values in self._values.items():
            if type(values) is Column:
                columns[name] = list(values)
            else:
                ad[name] = values
        add_sizes(cluster := Cluster(self.count, ad, columns, warnings))
        return cluster


def _is_amount(value: Plain) -> bool:
    if isinstance(value, dict):
        return value != {"expr": "undefined"}
    return type(value) in (int, float) and bool(value > 0)
