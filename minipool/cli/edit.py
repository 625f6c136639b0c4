"""`edit`."""

import os
import re
from collections.abc import Sequence

import click

from minipool.cli.actions import report
from minipool.cli.display import constraint_option, json_option
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.languages.classad import Plain
from minipool.languages.submit.editing import attributes_for

_ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*=(?!=)(.*)", re.DOTALL)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("job", metavar="ID")
@click.argument("changes", nargs=-1, required=True, metavar="NAME=VALUE...")
@constraint_option
@json_option
def edit(job: str, changes: tuple[str, ...], constraint: str | None, as_json: bool) -> None:
    """Change attributes of jobs in the queue.

    Each change is NAME=VALUE or NAME VALUE. NAME is a submit command, with its value as in a
    submit file, or an attribute, with a ClassAd expression. A running job's new requests, files
    and arguments count from its next start.

    \b
      minipool edit 12 request_memory=4GB output=second.out
      minipool edit 12.3 Project '"soil"'
    """
    report(Pool.connect().edit(job, edited_attributes(changes), constraint), "Edited", as_json)


def edited_attributes(changes: Sequence[str]) -> dict[str, Plain]:
    attributes: dict[str, Plain] = {}
    for name, text in _pairs(list(changes)):
        attributes |= attributes_for(name, text, os.getcwd(), os.environ)
    return attributes


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    pairs = []
    while words:
        word = words.pop(0)
        if match := _ASSIGNMENT.fullmatch(word):
            pairs.append((match[1], match[2].strip()))
        elif len(words) > 1 and words[0] == "=":
            pairs.append((word, words[1]))
            del words[:2]
        elif words:
            pairs.append((word, words.pop(0)))
        else:
            raise MinipoolError(f"{word} has no value. Write NAME=VALUE.")
    return pairs
