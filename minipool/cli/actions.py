"""The commands that do one thing to jobs: `rm`, `hold`, `release` and their kin."""

from typing import TYPE_CHECKING, Any

import click

from minipool.cli.completion import complete_jobs
from minipool.cli.display import Option, constraint_option, json_option, print_json, say
from minipool.client.jobs import Outcome
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.wording import plural

if TYPE_CHECKING:
    from minipool.protocol.requests import Verb


def report(outcome: Outcome, done: str, as_json: bool) -> None:
    """Prints what an action did. Doing nothing at all is an error, which says why."""
    if as_json:
        print_json(outcome._asdict())
    if not outcome.changed:
        raise MinipoolError(f"{outcome.why_not or 'No job matches'}, so nothing was done.")
    if not as_json:
        click.echo(f"{done} {plural(outcome.changed, 'job')}.")
    if outcome.unchanged:
        say(f"Left {plural(outcome.unchanged, 'job')} alone. {outcome.why_not}.")
    elif outcome.why_not:
        say(f"{outcome.why_not}.")


def _action(name: str, verb: "Verb", done: str, text: str, *extra: Option) -> click.Command:
    def act(
        ids: tuple[str, ...],
        everything: bool,
        constraint: str | None,
        as_json: bool,
        reason: str | None = None,
        discard: bool = False,
    ) -> None:
        if bool(ids) == everything and (everything or not constraint):
            raise click.UsageError("Name the jobs by ID or by --constraint, or give --all alone.")
        outcome = Pool.connect().act(
            "discard_checkpoint" if discard else verb, ids or None, constraint, reason
        )
        if everything and not outcome.changed and not as_json:
            click.echo(f"{done} 0 jobs.")
        else:
            report(outcome, "Discarded the checkpoint of" if discard else done, as_json)

    command: Any = act
    for decorate in (
        json_option,
        *extra,
        constraint_option,
        click.option("--all", "everything", is_flag=True, help="Every job that you may change."),
        click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete_jobs),
    ):
        command = decorate(command)
    described = click.command(name, help=f"{text}\n\nAn ID is 12.3, or 12 for the whole cluster.")
    return described(command)


_reason = click.option("--reason", metavar="TEXT", help="Why, for the job's ad and its log.")
_discard = click.option(
    "--discard", is_flag=True, help="Throw away an idle or held job's checkpoints instead."
)

rm = _action("rm", "remove", "Removed", "Remove jobs, ending all of their processes.", _reason)
hold = _action(
    "hold", "hold", "Held", "Stop jobs, and keep them from running until released.", _reason
)
release = _action("release", "release", "Released", "Let held jobs run again.", _reason)
vacate = _action(
    "vacate", "vacate", "Vacating", "Checkpoint and evict jobs, to run again.", _reason
)
suspend = _action("suspend", "suspend", "Suspended", "Pause running jobs where they are.")
resume = _action("continue", "continue", "Continued", "Let suspended jobs go on.")
checkpoint = _action(
    "checkpoint",
    "checkpoint",
    "Asked for a checkpoint of",
    "Ask jobs to save a checkpoint.",
    _discard,
)
