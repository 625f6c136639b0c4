"""Describes one job by its command line, for `minipool run` and the executor.

Start-up time matters here: this module imports neither the macro engine nor ClassAds.
"""

import os
from collections.abc import Mapping, Sequence

from minipool.errors import SubmitError
from minipool.languages.submit.builder import AdBuilder
from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.languages.submit.columns import Column, Values, rows
from minipool.languages.submit.programs import check_program, find_on_path
from minipool.protocol import attributes
from minipool.protocol.codes import Status, Universe
from minipool.protocol.job_ad.arguments import join_arguments
from minipool.protocol.job_ad.environment import (
    inheritable,
    is_sendable,
    join_environment,
    sendable_variables,
)
from minipool.wording import excerpt

_SET_BY_SUBMIT = attributes.keys("submit")


def command_cluster(
    argv: Sequence[str],
    cluster_id: int,
    *,
    cwd: str | os.PathLike[str],
    environ: Mapping[str, str],
    ranks: int | None = None,
    cpus: int | None = None,
    memory: int | None = None,
    extra: PlainAd | None = None,
) -> Cluster:
    """A job that runs `argv` in `cwd` with `environ`; with `ranks`, as an MPI job.

    `cpus` and `memory` (MB) are for each rank. `extra` adds or replaces attributes.
    """
    cwd = os.path.abspath(cwd)
    for what, amount in (("ranks", ranks), ("cpus", cpus), ("memory", memory)):
        if amount is not None and amount < 1:
            raise SubmitError(f"{what} must be at least 1, not {amount}")
    check_words([cwd, *argv])
    variables, warnings = sendable_variables(inheritable(environ, ranks is not None))
    ad = AdBuilder(cluster_id, cwd)
    ad.set("Cmd", find_command(argv[0] if argv else "", cwd, environ))
    ad.set("TransferExecutable", False)
    ad.set("Arguments", join_arguments(argv[1:]))
    ad.set("Environment", join_environment(variables))
    if ranks is not None:
        ad.set("JobUniverse", Universe.MPI)
        ad.set_node_count(ranks)
    for name, value in (("RequestCpus", cpus), ("RequestMemory", memory), *(extra or {}).items()):
        ad.set_chosen(name, value)
        if not _is_honoured(name, value) and (warning := attributes.warning_for(name)):
            warnings.append(f"{name}: {warning}")
    if ad["Requirements"] is None:
        ad.set_requirements(resources=["GPUs"] if ad["RequestGPUs"] else [])
    return ad.finish(warnings)


def _is_honoured(name: str, value: object) -> bool:
    """Whether this stands in for a submit command, such as `hold`, since here there are none."""
    if name.lower() == "jobstatus":
        return value in (Status.IDLE, Status.HELD)
    return name.lower() in _SET_BY_SUBMIT


def joined_words(words: Sequence[Values]) -> Values:
    """Each job's words, as the text of `Arguments`."""
    if Column not in map(type, words):
        return join_arguments(words)
    return Column(map(join_arguments, rows(*words)))


def check_words(words: Sequence[str]) -> None:
    if not is_sendable("".join(words)):
        word = next(word for word in words if not is_sendable(word))
        raise SubmitError(f"{excerpt(word)} is not UTF-8 text, so a job cannot be given it")


def find_command(name: str, cwd: str, environ: Mapping[str, str]) -> str:
    """The program that a shell would run, if it could."""
    if not name:
        raise SubmitError("there is no command to run")
    if "/" in name:
        path: str | None = os.path.join(cwd, name.removeprefix("./"))
    else:
        path = find_on_path(name, environ.get("PATH", os.defpath), cwd)
    if path is None:
        here = os.path.exists(os.path.join(cwd, name))
        fix = f"for the file in this folder, write ./{name}" if here else "give its full path"
        raise SubmitError(f"there is no command {excerpt(name)} on PATH; {fix}")
    check_program(path)
    return path
