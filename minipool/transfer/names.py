"""The names that transfers keep for themselves, or give to a second file of one name."""

import itertools
import os
from collections.abc import Iterator

MAX_NAME_BYTES = 255
DRAFT_PREFIX = ".minipool-draft-"
# A sandbox's top-level names that begin with one of these never count as the job's own.
RESERVED = ("_condor_", ".minipool", ".job.ad", ".machine.ad")


def beside(path: str, label: str) -> Iterator[str]:
    """The names to try for a second file of this name."""
    folder, name = os.path.split(path)
    for number in itertools.count(1):
        suffix = f".{label}" + (f"-{number}" if number > 1 else "")
        while len(os.fsencode(name + suffix)) > MAX_NAME_BYTES:
            name = name[:-1]
        yield os.path.join(folder, name + suffix)
