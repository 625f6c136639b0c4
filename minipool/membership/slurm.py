"""Asks Slurm for allocations that each become an execute node. See `glidein` for their life."""

import re
import shlex
import subprocess
from typing import NamedTuple

from minipool.errors import MinipoolError
from minipool.languages.submit.values import duration
from minipool.membership.token import Token

LONGEST_DEFAULT_GRACE_SECONDS = 300
SBATCH_SECONDS = 120

_SLURM_TIME = re.compile(r"(?:(\d{1,5})-)?(\d{1,7})(?::(\d{1,7}))?(?::(\d{1,7}))?", re.ASCII)


class GlideinRequest(NamedTuple):
    nodes: int
    seconds: int
    grace: int  # how long before its end a node begins to checkpoint and leave
    idle: int
    cpus: int | None
    memory: int | None
    configs: tuple[str, ...]
    python: str
    sbatch_options: tuple[str, ...]


def parse_time(text: str) -> int:
    """Seconds, from Slurm's own forms (where a bare number is minutes) or from 2h or 1h30m.

    Slurm counts whole minutes, and rounds up.
    """
    if found := _SLURM_TIME.fullmatch(text.strip()):
        parts = [int(part) for part in found.groups()[1:] if part]
        units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
        days = int(found[1] or 0)
        seconds = days * 86400 + sum(n * u for n, u in zip(parts, units, strict=False))
    else:
        seconds = duration(text)
    if not seconds:
        raise MinipoolError("an allocation needs a time limit above zero")
    return -(-seconds // 60) * 60


def default_grace(seconds: int) -> int:
    return min(LONGEST_DEFAULT_GRACE_SECONDS, seconds // 4)


def batch_script(growth: GlideinRequest, token: Token) -> str:
    """The script for sbatch.

    An array of one-node jobs, so that each starts, and leaves, without waiting for the rest.
    """
    options = [
        "--job-name=minipool",
        "--output=minipool-slurm-%j.out",
        f"--array=1-{growth.nodes}",
        "--nodes=1",
        "--ntasks=1",
        "--no-requeue",
        f"--time={growth.seconds // 60}",
        f"--cpus-per-task={growth.cpus}" if growth.cpus else "--exclusive",
        *([f"--mem={growth.memory}M"] if growth.memory else []),
        *growth.sbatch_options,
    ]
    if not all(option.isprintable() for option in options):
        raise MinipoolError("An option for sbatch cannot hold a line break or control character.")
    times = map(str, (growth.seconds, growth.grace, growth.idle))
    command = [growth.python, "-P", "-m", "minipool.membership.glidein", *times, *growth.configs]
    # The token goes by standard input: a command line is there for every user of the node to read.
    body = f"exec {shlex.join(command)} <<'END'\n{token}\nEND"
    return f"#!/bin/sh\n#SBATCH {shlex.join(options)}\n{body}\n"


def submit(script: str) -> str:
    """Gives the script to sbatch, and returns Slurm's id for the array."""
    try:
        done = subprocess.run(
            ["sbatch", "--parsable"],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SBATCH_SECONDS,
        )
    except FileNotFoundError:
        raise MinipoolError(
            "There is no sbatch on PATH. To submit on another host, add --script and pipe the "
            "output into: ssh HOST sbatch"
        ) from None
    except subprocess.TimeoutExpired:
        raise MinipoolError(f"sbatch did not answer in {SBATCH_SECONDS} s.") from None
    if done.returncode:
        raise MinipoolError(f"Slurm refused the request: {done.stderr.strip()}")
    return done.stdout.strip().partition(";")[0]
