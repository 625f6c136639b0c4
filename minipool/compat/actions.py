"""condor_rm, condor_hold, condor_release, condor_vacate_job, condor_vacate and condor_qedit."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from minipool.client.editing import edit_warnings, edited_attributes
from minipool.client.jobs import id_text
from minipool.client.pool import Pool
from minipool.compat import selection
from minipool.compat.flags import Arguments, Table
from minipool.compat.selection import NAME_FLAG, Selection, all_of, connect, is_id
from minipool.errors import MinipoolError
from minipool.protocol.codes import Status

if TYPE_CHECKING:
    from minipool.protocol.requests import Verb

_CONSTRAINT_FLAG = {"c|onstraint EXPR": "The jobs for which EXPR is true"}
_FLAGS = {
    "a|ll": "Every job that you may change",
    **_CONSTRAINT_FLAG,
    "r|eason TEXT": "Why, for the job's ad and its log",
    **NAME_FLAG,
}


def rm(words: list[str]) -> int:
    extra = {"f|orcex": "Succeed even if the jobs are already removed"}
    return _act("rm", "remove", "marked for removal", words, extra)


def hold(words: list[str]) -> int:
    return _act("hold", "hold", "held", words, {})


def release(words: list[str]) -> int:
    return _act("release", "release", "released", words, {})


def vacate_job(words: list[str]) -> int:
    extra = {"f|ast": "Kill at once, with no checkpoint"}
    return _act("vacate_job", "vacate", "vacated", words, extra)


def _act(command: str, verb: "Verb", done: str, words: list[str], extra: Table) -> int:
    arguments = Arguments(words, f"condor_{command} [ID | OWNER]... [flags]", {**_FLAGS, **extra})
    if not (targets := list(_targets(arguments))):
        raise MinipoolError("Name the jobs by id, by owner or by -constraint, or give -all.")
    pool, code = connect(arguments), 0
    reason = arguments.last("reason") or f"via condor_{command}"
    if "fast" in arguments:
        verb, done = "vacate_fast", "fast-vacated"
    for subject, chosen in targets:
        try:
            outcome = pool.act(verb, *chosen, reason)
            problem = None if outcome.changed else outcome.why_not or "no job matches"
            if "forcex" in arguments or chosen == (None, None):
                problem = None
        except MinipoolError as error:
            if type(error) is not MinipoolError:  # not the schedd's answer about these jobs
                raise
            problem = str(error)
        if problem:
            print(f"{subject} could not be {done}: {problem}", file=sys.stderr)
            code = 1
        else:
            print(
                f"{subject} {done}" if subject.startswith("Job") else f"{subject} have been {done}"
            )
    return code


def _targets(arguments: Arguments) -> Iterator[tuple[str, Selection]]:
    """The jobs that a command line names.

    A -constraint narrows ids and owners, so that it can never reach more than was named.
    """
    conditions = selection.job_constraints(arguments)
    constraint = all_of(conditions)
    if "all" in arguments and arguments.positional:
        raise MinipoolError("-all cannot go with ids or owners.")
    for word in arguments.positional:
        if not is_id(word):
            yield f'All jobs of user "{word}"', selection.select([word], conditions)
        elif (job := selection.parse_id(word)).proc is None:
            yield f"All jobs in cluster {job}", Selection([job], constraint)
        else:
            yield f"Job {job}", Selection([job], constraint)
    if constraint and not arguments.positional:
        yield f"All jobs matching constraint {constraint}", Selection(None, constraint)
    elif "all" in arguments:
        yield "All jobs", Selection(None, None)


def vacate(words: list[str]) -> None:
    flags = {
        "a|ll": "Every machine",
        "n|ame MACHINE": "That machine or slot",
        "g|raceful": "Let jobs save a checkpoint (the default)",
    }
    arguments = Arguments(words, "condor_vacate [MACHINE | SLOT]... [flags]", flags)
    pool, names = Pool.connect(), [*arguments.positional, *arguments.all("name")]
    slots = pool.status(attributes=["Name", "Machine"])
    if not names:
        machines = sorted({slot["Machine"] for slot in slots})
        names = [m for m in machines if "all" in arguments or pool.home.node_directory(m).exists()]
    reached = {name: _slots_of(name, slots) for name in names}
    running = f"JobStatus == {Status.RUNNING} || JobStatus == {Status.SUSPENDED}"
    ads = pool.query(None, running, ["ClusterId", "ProcId", "RemoteHost", "RemoteHosts"])
    for name, is_within in reached.items():
        jobs = [
            id_text(ad)
            for ad in ads
            if is_within.intersection((ad.get("RemoteHosts") or ad["RemoteHost"]).split(","))
        ]
        pool.act("vacate", jobs, reason="via condor_vacate")
        print(f'Sent "Vacate-All-Claims" command to startd {name}')


def _slots_of(name: str, slots: list[dict[str, str]]) -> set[str]:
    """The named slots. A partitionable slot stands for its dynamic slots too."""
    found = set()
    for slot in slots:
        parent = f"{slot['Name'].partition('@')[0].partition('_')[0]}@{slot['Machine']}"
        if name.lower() in (slot["Name"].lower(), slot["Machine"].lower(), parent.lower()):
            found.add(slot["Name"])
    if not found:
        raise MinipoolError(f"There is no machine or slot {name}. condor_status lists them.")
    return found


def qedit(words: list[str]) -> None:
    usage = "condor_qedit {ID... | OWNER | -constraint EXPR} {NAME VALUE | NAME=VALUE}..."
    arguments = Arguments(words, usage, {**_CONSTRAINT_FLAG, "o|wner USER": "Theirs", **NAME_FLAG})
    changes, named = list(arguments.positional), arguments.all("owner")
    conditions = selection.job_constraints(arguments)
    while changes and (is_id(changes[0]) or not (named or conditions)):
        named.append(changes.pop(0))
    if not changes:
        raise MinipoolError(f"Name the jobs, and then an attribute and its value: {usage}")
    attributes, (ids, constraint) = edited_attributes(changes), selection.select(named, conditions)
    selection.warn_of(edit_warnings(attributes))
    outcome = connect(arguments).edit(ids, attributes, constraint)
    if not outcome.changed:
        raise MinipoolError(f"{outcome.why_not or 'No job matches'}, so nothing was set.")
    for name in (name for name, value in attributes.items() if value is not None):
        print(f'Set attribute "{name}" for {outcome.changed} matching jobs.')
