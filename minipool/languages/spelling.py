"""Suggests what a misspelt name was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches

_COMPARED_CHARACTERS = 100  # of a misspelt name, since the comparison is quadratic


def nearest(name: str, names: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The one of `names` that `name` is most likely a misspelling of, whatever its case."""
    spellings = {each.lower(): each for each in names}
    close = get_close_matches(name.lower()[:_COMPARED_CHARACTERS], spellings, 1, cutoff)
    return spellings[close[0]] if close else None
