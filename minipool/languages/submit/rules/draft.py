"""The ads of a cluster while the rules fill them in."""

from collections.abc import Iterator, Mapping

from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.languages.submit.columns import Column, Values, collapsed
from minipool.languages.submit.commands import Commands


class Draft:
    """Attributes by name, ignoring case. The first spelling of a name stays."""

    def __init__(
        self, commands: Commands, ad: PlainAd, environ: Mapping[str, str], file: str
    ) -> None:
        self.commands = commands
        self.environ = environ
        self.file = file
        self.cwd: str = ad["Iwd"]
        self._values: dict[str, Values] = ad
        self._spellings = {name.lower(): name for name in ad}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __getitem__(self, name: str) -> Values:
        """None for a job that lacks the attribute."""
        return self._values.get(self._spellings.get(name.lower(), name))

    def set(self, name: str, values: Values) -> None:
        """A job whose new value is None keeps the one it has."""
        if values is None:
            return
        old = self[name]
        if old is not None and type(values) is Column and None in values:
            olds = old if type(old) is Column else [old] * len(values)
            merged = (was if new is None else new for new, was in zip(values, olds, strict=True))
            values = collapsed(Column(merged))
        self.replace(name, values)

    def set_default(self, name: str, values: Values) -> None:
        """Only a job that lacks the attribute takes the new value."""
        given = self[name]
        self.replace(name, values)
        self.set(name, given)

    def replace(self, name: str, values: Values) -> None:
        """A job whose new value is None loses the attribute."""
        name = self._spellings.setdefault(name.lower(), name)
        if values is None:
            self._values.pop(name, None)
        else:
            self._values[name] = values

    def finish(self) -> Cluster:
        ad, columns = {}, {}
        for name, values in self._values.items():
            if type(values) is Column:
                columns[name] = list(values)
            else:
                ad[name] = values
        return Cluster(self.commands.count, ad, columns, self.commands.notes.warnings)
