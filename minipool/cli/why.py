"""`why`."""

import textwrap
from typing import Any

import click

from minipool.cli.display import date, json_option, print_json, printable
from minipool.client.pool import Pool

MACHINES_SHOWN = 8


@click.command()
@click.argument("subject", metavar="ID|NODE")
@json_option
def why(subject: str, as_json: bool) -> None:
    """Say why a job waits, is held or was evicted, or why a node takes nothing."""
    pool = Pool.connect()
    is_job = subject.replace(".", "", 1).isdecimal()
    answer = pool.why(subject) if is_job else pool.why_machine(subject)
    if as_json:
        print_json(answer)
    else:
        click.echo(explanation(answer))


def explanation(answer: dict[str, Any]) -> str:
    lines = [
        f"Job {answer['job']} is {answer['status']}."
        if "job" in answer
        else f"{answer['machine']}:"
    ]
    for reason in answer["reasons"]:
        lines += entry_lines(reason, "")
    if answer.get("evictions"):
        lines += ["", "Evictions:"]
        for eviction in answer["evictions"]:
            lines += entry_lines(
                eviction, f"Attempt {eviction['attempt']}, {date(int(eviction['time']))}: "
            )
    return printable("\n".join(lines))


def entry_lines(entry: dict[str, Any], lead: str) -> list[str]:
    lines = ["", *_indented(lead + entry["message"], "  * ")]
    if machines := entry["machines"]:
        more = len(machines) - MACHINES_SHOWN
        names = ", ".join(machines[:MACHINES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        lines += _indented(f"On: {names}", "    ")
    if entry.get("fix"):
        lines += _indented(f"Fix: {entry['fix']}", "    ")
    return lines


def _indented(text: str, lead: str) -> list[str]:
    """Lines are not broken inside, so that a clause or a command can be searched for and pasted."""
    return (lead + textwrap.indent(text, " " * len(lead)).lstrip()).splitlines()
