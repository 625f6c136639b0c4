"""`python -m tests.sim --seeds N`, or `--seed S --trace` to watch one of them."""

import multiprocessing
import sys
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial

import click

from tests.sim.scenario import Outcome, run_seed

MAX_FAILURES_SHOWN = 20


@click.command()
@click.option("--seeds", default=100, show_default=True, type=click.IntRange(1), help="How many.")
@click.option("--seed", "first", type=int, help="The first seed, and without --seeds the only one.")
@click.option("--trace", is_flag=True, help="Print every message, fault and process of one seed.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Processes to run seeds in.")
@click.option("--coverage", is_flag=True, help="Count the faults, crash points and job events met.")
@click.option("--shares", is_flag=True, help="Check fair share and waiting times, without faults.")
@click.pass_context
def main(
    context: click.Context,
    seeds: int,
    first: int | None,
    trace: bool,
    jobs: int,
    coverage: bool,
    shares: bool,
) -> None:
    """Runs the daemons' cores under faults, and checks the pool's promise after every step."""
    counted = context.get_parameter_source("seeds") is click.core.ParameterSource.COMMANDLINE
    if trace and counted:
        raise click.UsageError("--trace follows one seed. Name it with --seed.")
    run = partial(run_seed, shares=shares)
    began, outcomes = time.monotonic(), []
    failed: list[Outcome] = []
    if not counted and (trace or first is not None):
        results: Iterable[Outcome] = [run(first or 0, print if trace else None)]
    else:
        workers = context.with_resource(multiprocessing.Pool(jobs))
        results = workers.imap(run, range(first or 0, (first or 0) + seeds), chunksize=10)
    for outcome in results:
        outcomes.append(outcome)
        if outcome.failure:
            failed.append(outcome)
            if len(failed) <= MAX_FAILURES_SHOWN:
                print(f"Seed {outcome.seed} failed {outcome.failure}", flush=True)
    if coverage:
        for what, count in sorted(sum((each.seen for each in outcomes), Counter[str]()).items()):
            print(f"{count:9,} {what}")
    steps = sum(outcome.steps for outcome in outcomes)
    digest = sum(outcome.digest for outcome in outcomes) % 2**32
    passed, seconds = len(outcomes) - len(failed), time.monotonic() - began
    print(
        f"{passed} of {len(outcomes)} passed: {steps:,} steps, {seconds:.1f} s, digest {digest:x}"
    )
    if failed:
        flag = " --shares" * shares
        sys.exit(f"To replay one: python -m tests.sim --seed {failed[0].seed} --trace{flag}")


if __name__ == "__main__":
    main()
