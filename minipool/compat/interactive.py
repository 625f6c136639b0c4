"""condor_ssh_to_job, and condor_submit -interactive."""

import os
import sys
import time
from typing import NoReturn

from minipool.client import attached
from minipool.client.listing import printable
from minipool.client.pool import Pool
from minipool.client.sessions import run_here
from minipool.client.streams.stdio import fill_closed_streams, own_input
from minipool.compat.flags import Arguments
from minipool.compat.selection import NAME_FLAG, connect, is_id, parse_id
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.languages.submit.description import Description
from minipool.protocol.codes import GANG_UNIVERSES, Universe
from minipool.protocol.ids import JobId

RETRY_SECONDS = 0.5
_FLAGS = {"auto|-retry": "Wait for a job that is idle to start", **NAME_FLAG}


def ssh_to_job(words: list[str]) -> int:
    fill_closed_streams()
    end = next((n + 1 for n, word in enumerate(words) if is_id(word)), len(words))
    usage = "condor_ssh_to_job [flags] CLUSTER[.PROC[.NODE]] [COMMAND]"
    arguments = Arguments(words[:end], usage, _FLAGS)
    if len(arguments.positional) != 1:
        raise MinipoolError(f"Give one job. Usage: {usage}")
    name, node = arguments.positional[0], "0"
    if is_id(name) and name.count(".") == 2:
        name, _, node = name.rpartition(".")
    job, pool = parse_id(name), connect(arguments)
    job = JobId(job.cluster, job.proc or 0)
    while "auto-retry" in arguments and pool.progress(job).idle:
        time.sleep(RETRY_SECONDS)
    # As with ssh, a shell reads the command, and there is a terminal only without one.
    line = " ".join(words[end:])
    command, terminal = (["/bin/sh", "-c", line], False) if line else ([], None)
    code, why = run_here(pool, job, int(node or 0), command, terminal)
    if why:
        _say(why)
    return code


def run_shell(pool: Pool, description: Description) -> NoReturn:
    """Runs the first job of a description, whose program is a shell, with these streams."""
    build = pool.submitter.builder(description, 1, None, None)

    def first_job(number: int, attributes: PlainAd) -> Cluster:
        cluster = build(number)
        if cluster.ad.get("JobUniverse") in (*GANG_UNIVERSES, Universe.STANDARD):
            raise MinipoolError("-interactive is not for the parallel, mpi or standard universe.")
        if cluster.count:
            ad = cluster.job(0) | attributes | {"InteractiveJob": True}
            del ad["ProcId"]
            cluster = Cluster(1, ad, warnings=cluster.warnings)
        return cluster

    fill_closed_streams()
    attached.run(pool, first_job, _say, own_input(True), pty=os.isatty(0))


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
