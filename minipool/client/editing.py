"""Edits of queued jobs: reads them from a command line, and checks them as a submit would."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from minipool.client.jobs import JobRefs, id_text
from minipool.errors import MinipoolError
from minipool.languages.classad import Plain
from minipool.languages.submit import collisions
from minipool.languages.submit.editing import attributes_for
from minipool.protocol.absent_attributes import absent_warnings
from minipool.protocol.attributes import spelling

if TYPE_CHECKING:
    from minipool.client.pool import Pool

_ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*=(?!=)(.*)", re.DOTALL)


def edited_attributes(changes: Sequence[str]) -> dict[str, Plain]:
    attributes: dict[str, Plain] = {}
    for name, text in _pairs(list(changes)):
        attributes |= attributes_for(name, text, os.getcwd(), os.environ)
    return attributes


def edit_warnings(attributes: Mapping[str, Plain]) -> list[str]:
    expressions = [value["expr"] for value in attributes.values() if isinstance(value, dict)]
    return absent_warnings(" , ".join(expressions), set(map(str.lower, attributes)))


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


def check_file_names(
    pool: "Pool", jobs: JobRefs | None, attributes: Mapping[str, object], constraint: str | None
) -> None:
    edits = {spelling(name): value for name, value in attributes.items()}
    if edits.keys().isdisjoint(collisions.ATTRIBUTES):
        return
    wanted = ["ClusterId", "ProcId", *collisions.ATTRIBUTES]
    for ad in pool.iterate(jobs, constraint, wanted):
        if not isinstance((job := ad | edits).get("Iwd"), str):
            continue  # the schedd has the words for that
        lead = f"Job {id_text(ad)} cannot be edited, so none was"
        if found := collisions.find_collision(job):
            raise MinipoolError(f"{lead}: {found.command}: {found.cause}.")
        if collisions.streams_are_aliases(job):
            names = f"{job['Out']} and {job['Err']} are one file"
            raise MinipoolError(f"{lead}: {names}; give output and error the same name.")
