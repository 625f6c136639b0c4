"""Joined nodes that are away, or on another release than the head."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.membership.members import node_rows
from minipool.wording import duration, lost_node_fix, plural


def troubled_nodes(pool: Pool, facts: PoolFacts) -> Iterator[Finding]:
    schedd = next((ad for ad in facts.daemons if ad["MyType"] == "Scheduler"), None)
    head = schedd["MinipoolVersion"] if schedd else ""
    for node in _nodes(pool) if schedd else ():
        name, release = node["name"], node["release"]
        if node["state"] == "refused":
            message = f"The head, on {head}, refuses a node on {release}: their protocols differ."
            fix = "There, run `minipool down`, install the head's release, and run `minipool up`."
            yield Finding("node_release", "error", message, [name], fix)
        elif node["state"] == "away":
            yield _away(node)
        elif node["state"] == "connected" and release != head:
            message = f"A node runs minipool {release}, and the head {head}."
            fix = "Install the newer release where it is missing, and run `minipool restart` there."
            yield Finding("node_release", "warning", message, [name], fix)


def _nodes(pool: Pool) -> list[Mapping[str, Any]]:
    try:
        rows = pool.nodes()
    except MinipoolError:  # a node's key may not ask
        return []
    try:
        return [*node_rows(pool.home, rows)]
    except MinipoolError:  # only the keys tell an idle node that is away from one that has left
        return [row for row in rows if row["jobs"] or row["state"] != "away"]


def _away(node: Mapping[str, Any]) -> Finding:
    name, when = node["name"], node["last_contact"]
    since = f" for {duration(max(0, time.time() - when))}" if when else ""
    waiting = f", with {plural(node['jobs'], 'job')} on it" if node["jobs"] else ""
    message = f"{name} has been out of contact{since}{waiting}."
    fix = f"Bring it back with `minipool up` there, or {lost_node_fix(name)}"
    return Finding("node_away", "warning", message, [name], fix)
