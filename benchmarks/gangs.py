"""MPI jobs, beside bare mpiexec, HyperQueue and Slurm."""

import sys
from collections.abc import Callable, Iterator

import click

import minipool
from benchmarks import slurm
from benchmarks.measure import (
    BIN,
    CPI,
    SLOTS,
    Row,
    command,
    finish,
    interleaved,
    milliseconds,
    rates,
    running_pool,
)
from benchmarks.peers import batch, hyperqueue

RANKS = 4
GANGS = 20
PROGRAM = [sys.executable, str(CPI)]
MPIEXEC = [str(BIN / "mpiexec"), "-n", str(RANKS), *PROGRAM]
GANG = {"universe": "mpi", "executable": CPI, "machine_count": RANKS, "output": "cpi.$(Cluster)"}


def rows(repeats: int) -> Iterator[Row]:
    with running_pool("--nodes", RANKS, "--cpus", SLOTS // RANKS) as pool:
        spread = GANG | {"mpi_placement": "spread"}
        timings = interleaved(
            5 * repeats,
            lambda: command(*MPIEXEC),
            lambda: finish(pool, pool.submit(GANG)),
            lambda: finish(pool, pool.submit(spread)),
            lambda: command("minipool", "run", "-n", RANKS, *PROGRAM),
        )
        bare, api, across, cli = map(milliseconds, timings)
        yield Row("4-rank cpi, by API", "ms", api, "`mpiexec`", bare, "1.05x")
        yield Row("the same across 4 nodes", "ms", across, "`mpiexec`", bare)
        yield Row("4-rank cpi, by `run -n 4`", "ms", cli, "`mpiexec`", bare, "1.35x")
        yield from _many_gangs(pool, repeats)


def _many_gangs(pool: minipool.Pool, repeats: int) -> Iterator[Row]:
    def ours() -> None:
        finish(pool, [pool.submit(GANG) for _ in range(GANGS)])

    def row(peer: str, theirs: Callable[[], object], target: str = "") -> Row:
        mine, others = (rates(GANGS, taken) for taken in interleaved(repeats, ours, theirs))
        return Row(f"{GANGS} cpi gangs at once", "/s", mine, peer, others, target)

    yield row("HyperQueue", lambda: hyperqueue(batch, MPIEXEC, GANGS, False, RANKS))
    if not slurm.is_available():
        click.echo("Slurm is left out: it needs root, slurm-wlm and munge.", err=True)
        return
    with slurm.running():
        yield row("Slurm, `sbatch`", lambda: slurm.batch_gangs(GANGS, RANKS, PROGRAM), "2x")
        yield row("Slurm, `srun`", lambda: slurm.run_gangs(GANGS, RANKS, PROGRAM), "2x")
