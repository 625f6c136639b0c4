"""Turns what a function's job left behind into its result, or the exception to raise."""

import pickle
import sys
from typing import Any, TextIO

from minipool.client.file_systems import foreign_machines
from minipool.client.output import Stream
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.executor.outcome import JobFailedError
from minipool.executor.results import split_results

LAST_ERROR_BYTES = 2000


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a job raised: where it happened there."""


def collect(pool: Pool, cluster: int, marker: bytes, ranks: int | None) -> Any:
    """The result of a function's job. What it printed goes to this program's own streams."""
    outcomes = {}
    for printed, payload in split_results(marker, _output(pool, cluster, "stdout")):
        _pass_on(printed, sys.stdout)
        if payload is not None:
            rank, pickled, trace = pickle.loads(payload)
            outcomes[rank] = (pickled, trace)
    errors = _output(pool, cluster, "stderr")
    for rank, (pickled, trace) in outcomes.items():
        if trace is not None:
            where = f"job {cluster}.0" + ("" if ranks is None else f", rank {rank}")
            error = pickle.loads(pickled)
            if isinstance(error, ImportError | FileNotFoundError):
                _note_other_hosts(pool, cluster, error)
            raise error from RemoteTraceback(f"in {where}\n{trace.rstrip()}")
    if len(outcomes) < (ranks or 1):
        causes = " ".join(reason["message"] for reason in pool.why(cluster)["reasons"])
        tail = errors[-LAST_ERROR_BYTES:].decode(errors="replace")
        tail = "" if tail.strip() in causes else f"\n{tail}"
        raise JobFailedError(
            f"Job {cluster}.0 gave no result. {causes or 'It exited early.'}{tail}"
        )
    _pass_on(errors, sys.stderr)
    results = [pickle.loads(outcomes[rank][0]) for rank in sorted(outcomes)]
    return results[0] if ranks is None else results


def _note_other_hosts(pool: Pool, cluster: int, error: BaseException) -> None:
    for ad in pool.ads(cluster):
        if machines := foreign_machines(pool.session, ad):
            error.add_note(
                f"The call ran on {', '.join(machines)}, away from this host's files. It got only "
                "its arguments, and those of your own modules that this program had imported."
            )


def _output(pool: Pool, cluster: int, stream: Stream) -> bytes:
    try:
        return pool.output(cluster, stream)
    except MinipoolError:  # it never got as far as making the file
        return b""


def _pass_on(printed: bytes, stream: TextIO) -> None:
    if printed:
        stream.write(printed.decode(errors="replace"))
