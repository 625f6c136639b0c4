"""What a submit or an edit may put in a job's ad. Whatever passes is safe to store and to load."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.tasks import Task
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd, parse
from minipool.languages.classad.limits import LimitError
from minipool.languages.classad.scope import EvalState, attribute
from minipool.protocol import attributes
from minipool.protocol.attributes import MAX_NODES
from minipool.protocol.message import Ad

MAX_ATTRIBUTES = 10_000
MAX_LIST_DEPTH = 32
# An ad travels whole to the negotiator and to nodes, and a gang's ads all in one message.
MAX_AD_BYTES = 8 * 1024 * 1024
MAX_GANG_AD_BYTES = 64 * 1024 * 1024
# For all of `BOOKKEEPING` together, which the schedd evaluates for each job with no limit on time.
MAX_BOOKKEEPING_STEPS = 2000

PATHS = attributes.names("required")
BOOKKEEPING = attributes.names("bounded")

_is_name = re.compile(r"[A-Za-z_][\w.]{0,255}", re.ASCII).fullmatch
_SCALARS = frozenset({str, int, float, bool, type(None)})
_encode = msgspec.msgpack.Encoder().encode


def check_count(ad: Ad) -> None:
    if len(ad) > MAX_ATTRIBUTES:
        raise MinipoolError(f"A job may have at most {MAX_ATTRIBUTES} attributes.")


def check_values(name: str, values: list[Any], depth: int = 0) -> None:
    if not _is_name(name):
        raise MinipoolError(f"{name[:80]!r} is not an attribute name.")
    kinds = set(map(type, values))
    if name in PATHS and kinds != {str}:
        raise MinipoolError(f"{name} must be a path, as a string.")
    if str in kinds and any("\0" in value for value in values if type(value) is str):
        raise MinipoolError(f"{name} has a NUL character, which no path or argument can hold.")
    if kinds <= _SCALARS:
        return
    for value in values:
        if type(value) is list and depth < MAX_LIST_DEPTH:
            check_values(name, value, depth + 1)
        elif type(value) is dict and len(value) == 1 and type(value.get("expr")) is str:
            parse(value["expr"])
        elif type(value) not in _SCALARS:
            raise MinipoolError(
                f"{name} must be a literal, a list at most {MAX_LIST_DEPTH} deep, "
                'or {"expr": text}.'
            )


def check_size(cluster: Cluster, changes: Ad | None, proc: int) -> None:
    """Refuses too large an ad: this job's, with these changes."""
    record, shared = cluster.record, cluster.ad_bytes
    size = shared + len(_encode(record.own_ad(proc, changes)))
    if size > MAX_AD_BYTES:
        raise MinipoolError(
            f"A job's ad may take {MAX_AD_BYTES >> 20} MB, and this would take {size / 2**20:.1f}. "
            "Pass large inputs in files."
        )
    if record.is_gang and record.count * (shared + len(_encode(changes))) > MAX_GANG_AD_BYTES:
        raise MinipoolError(
            f"A gang's ads may take {MAX_GANG_AD_BYTES >> 20} MB in all. Queue fewer kinds of "
            "node, each with a larger machine_count."
        )


def check_sizes(cluster: Cluster) -> Task:
    """Refuses a new cluster that has too large an ad."""
    check_size(cluster, None, 0)
    columns = cluster.record.columns
    for procs in batches(cluster.record.count if columns else 0):
        rows = {name: column[procs.start : procs.stop] for name, column in columns.items()}
        if cluster.ad_bytes + len(_encode(rows)) > MAX_AD_BYTES:
            for proc in procs:
                check_size(cluster, None, proc)
                yield None
        yield None


def batches(count: int, size: int = 200, first: int = 0) -> Iterator[range]:
    """The numbers from `first` up to `count`, in runs that are each a step of a task."""
    return (range(start, min(start + size, count)) for start in range(first, count, size))


def check_cost(ad: ClassAd) -> None:
    run = EvalState()
    for name in BOOKKEEPING:
        try:
            attribute(ad, name.lower(), None, run)
            costly = run.steps > MAX_BOOKKEEPING_STEPS
        except (LimitError, RecursionError):
            costly = True
        if costly:
            raise MinipoolError(f"{name} takes too long to evaluate. Give it a simpler expression.")


def check_gang_size(ads: Iterable[ClassAd]) -> None:
    total = 0
    for ad in ads:
        nodes = ad.get("MinHosts", 1)
        if type(nodes) is not int or nodes < 1 or (total := total + nodes) > MAX_NODES:
            raise MinipoolError(f"machine_count must be a whole number from 1 to {MAX_NODES}.")
