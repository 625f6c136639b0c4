"""Reads a trace in the Standard Workload Format, plain or gzipped.

The clean-up is the one that published figures use: take the requested processors, else the
allocated ones; drop jobs with no run time or wider than the machine; and cut a run time to the
requested time.
"""

import gzip
import math
import re
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.scheduling.replay.workload import TraceJob, Workload

MAX_LINES = 20_000_000
MAX_LINE_LENGTH = 10_000
MAX_VALUE = 1e15

FIELDS = (
    "job number",
    "submit time",
    "wait time",
    "run time",
    "allocated processors",
    "average CPU time",
    "used memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
)
_PARTIAL_RUNS = (2, 3, 4)  # statuses of lines that detail a job which has its own summary line
_SIZE_HEADER = re.compile(r"\s*;[;\s]*(MaxProcs|MaxNodes)\s*:\s*(\S+)", re.IGNORECASE)


def read_swf(path: Path, cpus: int | None = None) -> Workload:
    """The trace's jobs, on `cpus` CPUs or else on the machine that its header describes."""
    sizes: dict[str, int] = {}
    jobs = []
    for number, line in _lines(path):
        try:
            if not cpus and (size := _SIZE_HEADER.match(line)):
                sizes.setdefault(size[1].lower(), max(_count(size[2], size[1]), 0))
            elif (fields := line.partition(";")[0].split()) and (job := _job(fields)):
                jobs.append(job)
        except ValueError as error:
            raise MinipoolError(f"{path}, line {number}: {error}") from None
    cpus = cpus or sizes.get("maxprocs") or sizes.get("maxnodes")
    if not jobs:
        raise MinipoolError(f"{path} holds no jobs; expected a Standard Workload Format trace")
    if not cpus:
        raise MinipoolError(f"{path} has no MaxProcs or MaxNodes header; give the size with --cpus")
    timed = [job for job in jobs if job.run_time > 0 and job.submitted >= 0]
    return Workload.of(timed, cpus, records=len(jobs), source=str(path))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if number > MAX_LINES:
                    raise MinipoolError(f"{path} has more than {MAX_LINES:,} lines; split it")
                if "\0" in line:
                    raise MinipoolError(
                        f"{path}, line {number}: not text; save the trace as UTF-8,"
                        " and end its name in .gz if it is gzipped"
                    )
                if len(line) > MAX_LINE_LENGTH:
                    raise MinipoolError(
                        f"{path}, line {number}: longer than {MAX_LINE_LENGTH:,} characters"
                    )
                yield number, line
    except (OSError, EOFError, zlib.error) as error:
        raise MinipoolError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _job(fields: list[str]) -> TraceJob | None:
    if len(fields) != len(FIELDS):
        raise ValueError(
            f"expected {len(FIELDS)} numbers separated by spaces, found {len(fields)} fields;"
            " write -1 for an unknown value, and begin a comment with ';'"
        )
    values = list(map(_number, fields, FIELDS))
    _, submitted, _, run_time, allocated, _, _, requested, stated, _, status = values[:11]
    if status in _PARTIAL_RUNS:
        return None
    width = requested if requested > 0 else allocated
    if not width.is_integer():
        raise ValueError(f"the number of processors is {width}; it must be a whole number")
    user, executable = sys.intern(fields[11]), sys.intern(fields[13])
    if stated <= 0:
        return TraceJob(submitted, run_time, int(width), None, user, executable)
    return TraceJob(submitted, min(run_time, stated), int(width), stated, user, executable)


def _count(text: str, name: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{name} is {text[:40]!r}; write a whole number, or give --cpus") from None


def _number(text: str, name: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_VALUE:
        raise ValueError(f"the {name} is {text[:40]!r}; expected a number up to {MAX_VALUE:g}")
    return value
