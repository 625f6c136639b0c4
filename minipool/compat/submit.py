"""condor_submit."""

import os
import sys
from contextlib import nullcontext

from minipool.client.submitting import NothingToQueueError
from minipool.compat.flags import Arguments
from minipool.compat.selection import NAME_FLAG, connect, warn_of
from minipool.errors import MinipoolError
from minipool.languages.macros.sources import input_text
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.description import Description, from_text, read_file

MAX_DOTS = 1000
_FLAGS = {
    "te|rse": "Print only the first and last job ids",
    "v|erbose": "Print the jobs' ads too",
    "a|ppend LINE": "Add LINE just before `queue`; may be repeated",
    "q|ueue ARGUMENTS...": "The queue statement, for a file that has none",
    "bat|ch-name NAME": "The name of the batch",
    "batch-id ID": "The id of the batch",
    "dr|y-run FILE": "Write the ads to FILE, or - for standard output, and queue nothing",
    "dis|able": "Do not check that the jobs' files exist",
    "i|nteractive": "Run a shell in place of the job, and wait for it",
    "f|ile FILE": "The submit file",
    "maxj|obs N": "Refuse a submit of more than N jobs",
    **NAME_FLAG,
}
# With -interactive, these take the place of what a file says of its program and its retries.
_AS_A_SHELL = [
    "shell = test -x /bin/bash && exec /bin/bash; exec /bin/sh",
    *(f"{name} =" for name in ("arguments", "input", "output", "error", "max_retries")),
    *(f"{name} =" for name in ("retry_until", "on_exit_remove", "on_exit_hold")),
]


def submit(words: list[str]) -> None:
    arguments = Arguments(words, "condor_submit [flags] [NAME=VALUE]... [FILE]", _FLAGS)
    description = _description(arguments)
    if "interactive" in arguments:
        from minipool.compat.interactive import run_shell

        for flag in ("dry-run", "terse", "verbose"):
            arguments.one_of("interactive", flag)
        run_shell(connect(arguments), description)
    if (most := arguments.integer("maxjobs")) and (count := _trial(description).count) > most:
        raise MinipoolError(f"This would queue {count} jobs, and -maxjobs is {most}.")
    if (file := arguments.last("dry-run")) is not None:
        _dry_run(description, file)
        return
    pool = connect(arguments)
    try:
        jobs = pool.submit(description, check_fit=True)
    except NothingToQueueError as error:
        warn_of(error.warnings)
        print("" if "terse" in arguments else "Submitting job(s)\n0 job(s) submitted.\n", end="")
        return
    warn_of(jobs.warnings)
    if "terse" in arguments:
        print(f"{jobs.cluster}.0 - {jobs.cluster}.{jobs.count - 1}")
        return
    print(f"Submitting job(s){'.' * min(jobs.count, MAX_DOTS)}")
    if "verbose" in arguments:
        from minipool.languages.classad import format_ad

        for ad in jobs.ads():
            print(f"\n** Proc {jobs.cluster}.{ad['ProcId']}:\n{format_ad(ad)}\n")
    print(f"{jobs.count} job(s) submitted to cluster {jobs.cluster}.")


def _description(arguments: Arguments) -> Description:
    assignments = [w for w in arguments.positional if "=" in w and not os.path.isfile(w)]
    files = [*arguments.all("file"), *(w for w in arguments.positional if w not in assignments)]
    statement = arguments.all("queue")
    if len(statement) == 2 and not files and os.path.isfile(statement[1]):
        files.append(statement.pop())
    if len(files) > 1:
        raise MinipoolError(f"Give one submit file, not both {files[0]} and {files[1]}.")
    append = arguments.all("append")
    for flag in ("batch-name", "batch-id"):
        append += [f"{flag.replace('-', '_')} = {value}" for value in arguments.all(flag)]
    if "disable" in arguments:
        append.append("skip_filechecks = true")
    queue = " ".join(statement) or None
    if "interactive" in arguments:
        append += _AS_A_SHELL
        if not files:
            return from_text("", assignments, append=append, queue=queue or "1")
    if files in ([], ["-"]):
        text = input_text()
        return from_text(text, assignments, append=append, queue=queue, name="standard input")
    return read_file(files[0], assignments, append=append, queue=queue)


def _trial(description: Description) -> Cluster:
    return description.build(1, cwd=os.getcwd(), environ=os.environ, dry_run=True)


def _dry_run(description: Description, file: str) -> None:
    from minipool.languages.classad import format_ad

    cluster = _trial(description)
    warn_of(cluster.warnings)
    print(f"Dry-Run job(s){'.' * min(cluster.count, MAX_DOTS)}")
    with nullcontext(sys.stdout) if file == "-" else open(file, "w", encoding="utf-8") as out:
        out.writelines(f"{format_ad(cluster.job(proc))}\n\n" for proc in range(cluster.count))
    print(f"{cluster.count} job(s) dry-run to cluster 1.")
