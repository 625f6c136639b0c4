"""The items of `run --each` and `run --array`."""

import re

from minipool.errors import SubmitError
from minipool.languages.submit.limits import check_job_count
from minipool.protocol.job_ad.environment import is_sendable
from minipool.wording import excerpt

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?")


def listed_items(text: str, name: str) -> list[str]:
    """The lines of a file that are not blank, each as it is."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not is_sendable(text):
        number = next(n for n, line in enumerate(lines, 1) if not is_sendable(line))
        raise SubmitError(f"{name}:{number}: the line has a NUL, or is not UTF-8 text")
    if not (items := [line for line in lines if line.strip()]):
        raise SubmitError(f"{name} has no lines, so there are no jobs to queue")
    return items


def numbered_items(ranges: str) -> list[str]:
    """The numbers of "1-100", "0-90:10" or "1,5,7-9". "001-100" keeps its zeros."""
    items: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            limit = "; for a limit, add --set max_materialize=N" if "%" in part else ""
            cause = f"{excerpt(part)} is not a rising range such as 1-100, 0-90:10 or 7"
            raise SubmitError(f"--array: {cause}{limit}")
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        check_job_count(len(items) + len(numbers))
        items += (str(number).zfill(len(match[1])) for number in numbers)
    return items
