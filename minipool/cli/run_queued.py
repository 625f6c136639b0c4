"""A `run` whose jobs write their output to files: a detached one, or a sweep."""

import os
import select
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import click

from minipool.cli.display import print_json, say, warn
from minipool.cli.logs import Sinks, print_output
from minipool.cli.wait import await_jobs
from minipool.client import attached
from minipool.client.commands import CommandJobs
from minipool.client.jobs import Jobs
from minipool.client.pool import Pool
from minipool.client.streams.stdio import own_input
from minipool.errors import SubmitError
from minipool.languages.macros.sources import file_text, input_text
from minipool.languages.submit.items import listed_items, numbered_items
from minipool.languages.submit.shell_script import ITEM, ITEM_VARIABLE
from minipool.protocol.ids import JobId
from minipool.wording import plural

MAX_GANGS = 10_000


def read_items(each: str | None, array: str | None, words: Sequence[str]) -> list[str] | None:
    if each is None and array is None:
        return None
    if each is not None and array is not None:
        raise click.UsageError("Give --each or --array, not both.")
    if not any(ITEM in word or ITEM_VARIABLE in word for word in words):
        warn(f"the command has no {ITEM}, so the jobs differ only in ${ITEM_VARIABLE}")
    if each is None:
        return numbered_items(str(array))
    name = "standard input" if each == "-" else each
    return listed_items(input_text() if each == "-" else file_text(each), name)


def input_command(stdin: BinaryIO | None, reads_items: bool) -> dict[str, str]:
    """The submit command for the jobs' input. They may start when a pipe is long gone."""
    if stdin is None:
        if not reads_items and own_input() is not None and _has_data(0):
            warn("a queued job does not get this command's standard input; give it --input FILE")
        return {}
    path = os.path.realpath(stdin.name)
    if stdin.fileno() == 0 or not os.path.isfile(path):
        raise click.UsageError("For a queued job, --input must name a file, not a pipe.")
    return {"input": path.replace("$", "$(DOLLAR)")}


def batches(
    pool: Pool,
    argv: Sequence[str],
    commands: Mapping[str, object],
    items: list[str] | None,
    send: Sequence[str],
    exclude: Sequence[str],
) -> Iterator[CommandJobs]:
    """What to submit. A gang is a whole cluster, so a sweep of gangs is a cluster for each item."""
    groups: list[list[str] | None] = [items]
    if items and "machine_count" in commands:
        if len(items) > MAX_GANGS:
            raise SubmitError(f"A sweep with -n may have at most {MAX_GANGS:,} items.")
        groups = [[item] for item in items]
    return (CommandJobs(pool, argv, commands, group, send, exclude) for group in groups)


def run(
    pool: Pool, commands: Iterable[CommandJobs], detach: bool, as_json: bool, is_sweep: bool
) -> None:
    clusters: list[Jobs] = []
    for command in commands:
        jobs = pool.submit_cluster(command.build_detached, check_fit=detach and not clusters)
        warn(*(() if clusters else jobs.warnings))
        clusters.append(jobs)
        if not detach:
            say(f"minipool: cluster {jobs.cluster} has {plural(jobs.count, 'job')}.")
        elif not as_json:
            click.echo(jobs.cluster)
    if as_json:
        numbers, count = [jobs.cluster for jobs in clusters], sum(map(len, clusters))
        warnings = clusters[0].warnings
        print_json(
            {"cluster": numbers[0], "clusters": numbers, "count": count, "warnings": warnings}
        )
    if not detach:
        code = _follow(pool, clusters, command.commands)
        sys.exit(code if is_sweep or not code else _own_code(pool, clusters[0]))


def _follow(pool: Pool, clusters: list[Jobs], commands: Mapping[str, object]) -> int:
    """Prints each job's output in turn, but for that which the user sent to a file."""
    sinks: Sinks = {} if "output" in commands else {"stdout": sys.stdout.buffer}
    sinks |= {} if "error" in commands else {"stderr": sys.stderr.buffer}
    attached.hold_back_signals()
    with attached.removing_on_failure(pool, clusters):
        attached.wait_explaining(pool, clusters[0], say, lambda now: now.idle < now.total)
        members = (JobId(jobs.cluster, proc) for jobs in clusters for proc in range(jobs.count))
        print_output(pool, members, sinks, follow=True)
    return await_jobs(pool, clusters, None)[0]


def _own_code(pool: Pool, job: Jobs) -> int:
    """For one job that did not succeed, as a shell would give it."""
    ad = pool.ads(job)[0]
    return int(128 + ad["ExitSignal"] if ad.get("ExitSignal") else ad.get("ExitCode") or 1)


def _has_data(descriptor: int) -> bool:
    """Whether a file has more, or a pipe has been written to. It takes nothing from them."""
    status = os.fstat(descriptor)
    if os.path.isfile(descriptor):
        return status.st_size > 0 == os.lseek(descriptor, 0, os.SEEK_CUR)
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return any(events & select.POLLIN for _, events in poller.poll(0))
