"""What the shell offers for a job's id, a node's name or a file."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING

from minipool.client.pool import Pool
from minipool.errors import MinipoolError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

MOST_OFFERED = 200


def complete_files(_context: object, _parameter: object, typed: str) -> "list[CompletionItem]":
    """Leaves it to the shell, for an argument that click need not check as a path."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


def complete_jobs(_context: object, _parameter: object, typed: str) -> list[str]:
    """Clusters in the queue and the newest in history; after a dot, that cluster's jobs."""

    def ids(pool: Pool) -> Iterable[str]:
        cluster, dot, _ = typed.partition(".")
        if dot:
            procs = map(str, range(pool.progress(cluster).total))
            return (f"{cluster}.{proc}" for proc in procs)
        ended = pool.history(attributes=["ClusterId"], limit=MOST_OFFERED)
        queued = (row["cluster"] for row in reversed(pool.totals()))
        return map(str, dict.fromkeys((*queued, *(ad["ClusterId"] for ad in ended))))

    return _offers(ids, typed)


def complete_nodes(_context: object, _parameter: object, typed: str) -> list[str]:
    return _offers(
        lambda pool: sorted({ad["Machine"] for ad in pool.status(None, ["Machine"])}), typed
    )


def complete_jobs_and_nodes(context: object, parameter: object, typed: str) -> list[str]:
    return complete_jobs(context, parameter, typed) + complete_nodes(context, parameter, typed)


def _offers(candidates: Callable[[Pool], Iterable[str]], typed: str) -> list[str]:
    try:
        fitting = (text for text in candidates(Pool.connect()) if text.startswith(typed))
        return list(islice(fitting, MOST_OFFERED))
    except MinipoolError:  # with no pool there is nothing to offer, and no place to say so
        return []
