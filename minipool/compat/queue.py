"""condor_q and condor_history."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import dropwhile, islice, takewhile
from operator import itemgetter

from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.compat import job_tables as tables
from minipool.compat import listing, selection
from minipool.compat.analysis import analyze, summarize
from minipool.compat.flags import Arguments
from minipool.compat.selection import CONSTRAINT_FLAG, NAME_FLAG, Selection, expression, select
from minipool.errors import MinipoolError
from minipool.protocol.codes import STATUS_NAMES, Status
from minipool.protocol.plain import requests

_Q_FLAGS = {
    "all|users": "Everyone's jobs, not only yours",
    "sub|mitter USER": "That user's jobs",
    **CONSTRAINT_FLAG,
    "ho|ld,he|ld": "Held jobs, with the reasons",
    "r|un,running": "Running jobs, with their slots",
    "id|le": "Idle jobs",
    "lim|it N": "At most N jobs",
    "nob|atch": "A line for each job",
    "ba|tch": "A line for each batch (the default)",
    "dag": "A line for each job, with the names of DAG nodes",
    "tot|als": "Only the totals",
    "w|ide:X": "Cut no line short (none ever is)",
    "cur|rentrun": "RUN_TIME without a running job's earlier runs",
    "an|alyze,analyse:summary": "Say why jobs wait; with :summary, a line for each",
    "bet|ter-analyze,better-analyse:summary": "The same, with the slots that each condition leaves",
    **listing.FLAGS,
    "g|lobal": "Every schedd; a pool has one",
    **NAME_FLAG,
}
_HISTORY_FLAGS = {
    **CONSTRAINT_FLAG,
    "lim|it,m|atch N": "At most N jobs",
    "since ID_OR_EXPR": "Stop at that job, or at the newest for which EXPR is true",
    "completedsince TIME": "Stop at the newest job that ended by that Unix time",
    "back|wards": "Newest first (the default)",
    "forw|ards": "Oldest first",
    "w|ide:X": "Cut no line short (none ever is)",
    **listing.FLAGS,
    **NAME_FLAG,
}
_STATUS_OF = {"hold": Status.HELD, "run": Status.RUNNING, "idle": Status.IDLE}


def q(words: list[str]) -> None:
    arguments = Arguments(words, "condor_q [ID | OWNER]... [flags]", _Q_FLAGS)
    pool, limit = selection.connect(arguments), arguments.integer("limit", 1)
    named = [*arguments.positional, *arguments.all("submitter")]
    conditions = selection.job_constraints(arguments)
    if only := arguments.one_of(*_STATUS_OF):
        conditions.append(f"JobStatus == {_STATUS_OF[only]}")
    is_filtered = bool(conditions or limit or any("." in word for word in named))
    if not named and not any(flag in arguments for flag in ("allusers", "global", "constraint")):
        conditions.append(selection.owned_by(pool.session.call(requests.Ping())["user"]))

    def fetch(attributes: Sequence[str] | None) -> Iterable[Ad]:
        return pool.iterate(*select(named, conditions, "dag" in arguments), attributes, limit=limit)

    if "analyze" in arguments or "better-analyze" in arguments:
        is_summary = _wants_summary(arguments)
        print(f"\n\n{_banner(pool)}")
        if is_summary:
            summarize(pool, fetch(None))
        else:
            analyze(pool, fetch(None), detailed="better-analyze" in arguments)
    elif not listing.print_listing(arguments, fetch, empty_json=""):
        _print_queue(pool, arguments, fetch, is_filtered)


def _wants_summary(arguments: Arguments) -> bool:
    uses = [use for use in arguments.uses if use.name.endswith("analyze") and use.modifiers]
    for use in uses:
        if not "summary".startswith(use.modifiers.lower()):
            raise MinipoolError(f"-{use.name}:{use.modifiers} is not supported; only :summary is.")
    return bool(uses)


def _banner(pool: Pool) -> str:
    address = pool.session.contact.endpoint("schedd").removeprefix("tcp://")
    return f"-- Schedd: {pool.session.call(requests.Ping())['name']} : <{address}?..."


def _print_queue(pool: Pool, arguments: Arguments, fetch: listing.Fetch, is_filtered: bool) -> None:
    ads = list(fetch(["JobStatus"] if "totals" in arguments else tables.ATTRIBUTES))
    if "currentrun" in arguments and "totals" not in arguments:
        ads = list(map(tables.with_current_run, ads))
    lines: Iterable[str]
    if "totals" in arguments:
        lines = []
    elif "hold" in arguments:
        lines = tables.held(ads)
    elif "run" in arguments:
        lines = tables.running(ads)
    elif "nobatch" in arguments or ("dag" in arguments and "batch" not in arguments):
        lines = tables.jobs(ads, node_names="dag" in arguments)
    else:
        lines = tables.batches(ads, whole_clusters=not is_filtered)
    print(f"\n\n{_banner(pool)} @ {time.strftime('%m/%d/%y %H:%M:%S')}")
    sys.stdout.writelines(f"{line}\n" for line in lines)
    if "run" not in arguments or "totals" in arguments:
        everyone = tables.totals("all users", Counter(pool.session.call(requests.CountStatuses())))
        chosen = Counter(STATUS_NAMES[ad["JobStatus"]] for ad in ads)
        print(f"\n{tables.totals('query', chosen)} \n{everyone}\n")


def history(words: list[str]) -> None:
    arguments = Arguments(words, "condor_history [ID | OWNER]... [flags]", _HISTORY_FLAGS)
    pool, limit = selection.connect(arguments), arguments.integer("limit", -1)
    chosen = select(arguments.positional, selection.job_constraints(arguments))
    limit, stop = None if limit == -1 else limit, _stop(arguments)

    def fetch(attributes: Sequence[str] | None) -> Iterable[Ad]:
        forwards = arguments.one_of("forwards", "backwards") == "forwards"
        ads: Iterable[Ad]
        if stop:
            ads = newer_than(pool, stop, chosen, attributes)
        else:
            ads = pool.iterate(*chosen, attributes, limit=None if forwards else limit, history=True)
        return islice(list(ads)[::-1] if forwards else ads, limit)

    if not listing.print_listing(arguments, fetch):
        sys.stdout.writelines(f"{line}\n" for line in tables.past(fetch(tables.ATTRIBUTES)))


def _stop(arguments: Arguments) -> Selection | None:
    """The jobs at which a scan of the history ends."""
    if (flag := arguments.one_of("since", "completedsince")) is None:
        return None
    text = arguments.all(flag)[-1]
    if flag == "completedsince":  # a removed job has no CompletionDate
        return Selection(None, f"EnteredCurrentStatus <= ({expression(flag, text)})")
    return select([text], []) if selection.is_id(text) else Selection(None, expression(flag, text))


def newer_than(
    pool: Pool, stop: Selection, chosen: Selection, attributes: Sequence[str] | None
) -> Iterable[Ad]:
    """The jobs newer than the one that ends the scan, which need not be among the chosen."""
    names = ["ClusterId", "ProcId"]
    key = itemgetter(*names)
    last = [key(ad) for ad in pool.iterate(*stop, names, limit=1, history=True)]
    if not last:
        yield from pool.iterate(*chosen, attributes, history=True)
        return
    every = map(key, pool.iterate(attributes=names, history=True))
    newer = set(takewhile(lambda job: job not in last, every))
    asked = set(map(str.lower, attributes or ()))
    added = [name for name in names if asked and name.lower() not in asked]
    ads = pool.iterate(*chosen, attributes and [*attributes, *added], history=True)
    unseen_skipped = dropwhile(lambda ad: key(ad) not in newer, ads)  # those that have just ended
    for ad in takewhile(lambda ad: key(ad) in newer, unseen_skipped):
        yield {name: value for name, value in ad.items() if name not in added}
