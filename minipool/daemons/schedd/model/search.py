"""Finds jobs by words. The words are only ever text: no expression is made of them."""

from collections.abc import Sequence

from minipool.daemons.schedd.model.records import ClusterRecord
from minipool.protocol.message import Ad

_SEARCHED = ("JobBatchName", "Cmd", "Args", "Arguments")


def words_of(search: str) -> list[str]:
    return search.casefold().split()


def has_words(words: list[str], record: ClusterRecord, own: Ad, owned: bool) -> bool:
    """Whether each is in a job's owner, or for a job of the caller's, its name or command line."""
    texts = [record.owner]
    for name in _SEARCHED if owned else ():
        if isinstance(value := own.get(name, record.ad.get(name)), str):
            texts.append(value.rpartition("/")[2] if name == "Cmd" else value)
    text = " ".join(texts).casefold()
    return all(word in text for word in words)


def distinct_procs(record: ClusterRecord) -> Sequence[int]:
    """The procs of a cluster that a search may tell apart."""
    return (0,) if record.columns.keys().isdisjoint(_SEARCHED) else range(record.count)
