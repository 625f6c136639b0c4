"""Which pool, and which of its jobs, a command line means."""

import sys
from typing import NamedTuple

from minipool.client.pool import Pool
from minipool.compat.flags import Arguments
from minipool.errors import MinipoolError
from minipool.protocol.absent_attributes import absent_warnings
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests

NAME_FLAG = {"n|ame SCHEDD": "The schedd, which must be this pool's"}
CONSTRAINT_FLAG = {"con|straint EXPR": "Only those for which EXPR is true"}


class Selection(NamedTuple):
    ids: list[JobId] | None
    constraint: str | None


def connect(arguments: Arguments) -> Pool:
    pool = Pool.connect()
    if (name := arguments.last("name")) is not None:
        actual = pool.session.call(requests.Ping())["name"]
        if not names_schedd(name, actual):
            raise MinipoolError(f"-name {name}: this pool's only schedd is {actual}.")
    return pool


def names_schedd(name: str, actual: str) -> bool:
    return name.lower() in (actual.lower(), actual.lower().rpartition("@")[2], "localhost")


def is_id(word: str) -> bool:
    return word.replace(".", "").isdecimal()


def parse_id(word: str) -> JobId:
    return JobId.parse(word.removesuffix("."))


def owned_by(user: str) -> str:
    escaped = user.partition("@")[0].replace("\\", "\\\\").replace('"', '\\"')
    return f'Owner == "{escaped}"'


def all_of(clauses: list[str]) -> str | None:
    return " && ".join(f"({clause})" for clause in clauses) or None


def constraints(arguments: Arguments) -> list[str]:
    """The command line's constraints.

    Each is parsed alone, so that a mistake is reported in the user's own words.
    """
    return [expression("constraint", text) for text in arguments.all("constraint")]


def job_constraints(arguments: Arguments) -> list[str]:
    """The same for jobs. It warns if they, or the columns, read an attribute that no job gets."""
    uses = (use for use in arguments.uses if use.name in ("constraint", "af", "format"))
    texts = [text for use in uses for text in use.values[use.name == "format" :]]
    warn_of(absent_warnings(" , ".join(texts)))
    return constraints(arguments)


def warn_of(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"WARNING: {warning}", file=sys.stderr)


def expression(flag: str, text: str) -> str:
    from minipool.languages.classad import ParseError, from_old_syntax, parse

    try:
        return str(parse(from_old_syntax(text)))
    except ParseError as error:
        raise MinipoolError(f"-{flag}: {error}") from None


def select(words: list[str], conditions: list[str], with_nodes: bool = False) -> Selection:
    """The jobs with any of the ids or owners in `words`, for which all `conditions` hold.

    `with_nodes` makes the id of a DAG stand for its nodes too.
    """
    ids = [parse_id(word) for word in words if is_id(word)]
    either = [owned_by(word) for word in words if not is_id(word)]
    if with_nodes:
        either += [f"DAGManJobId =?= {job.cluster}" for job in ids]
    if not either:
        return Selection(ids or None, all_of(conditions))
    for cluster, proc in ids:
        either.append(f"ClusterId == {cluster}" + (f" && ProcId == {proc}" * (proc is not None)))
    return Selection(None, all_of([" || ".join(either), *conditions]))
