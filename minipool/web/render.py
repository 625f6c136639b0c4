"""Fills the templates. Every value is escaped, and none is ever marked safe."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2

from minipool.client import listing
from minipool.client.explanation import some_names
from minipool.client.jobs import Ad
from minipool.client.usage import node_note, use_phrase
from minipool.protocol.requests import MAX_SEARCH_CHARACTERS
from minipool.web import pages, slots
from minipool.web.job_page import Node
from minipool.web.parameters import address
from minipool.wording import duration, number_ranges, plural

LONGEST_TEXT = 240
LONGEST_UNFOLDED = 10_000  # in a list. A job's own page has all of it
LATEST_EVENTS = 20
PLATFORM_FIELDS = 5  # those before the CPU's flags


def render(template: str, values: Mapping[str, Any]) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _when(seconds: float) -> str:
    moment = time.localtime(seconds)
    today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", moment)


def _outcome(ad: Ad) -> str:
    name = listing.status_name(ad)
    return "succeeded" if name == "completed" and "ExitCode" in ad else name  # else another user's


def _text(value: object, most: int = LONGEST_TEXT) -> str:
    """Any attribute's value as short text: a user may set it to an expression or to a megabyte."""
    text = str(value.get("expr", value) if isinstance(value, dict) else value)
    return listing.without_colour(text if len(text) <= most else f"{text[:most]}…")


def _request(ad: Ad) -> str:
    """What one node asks for, as in "2 CPUs, 512 MB"."""
    cpus, gpus = ad.get("RequestCpus", 1), ad.get("RequestGPUs")
    amounts = [_counted(cpus, "CPU"), _counted(gpus, "GPU") if gpus else ""]
    if not ad.get("RequestMemoryDefaulted"):
        amounts.insert(1, _megabytes(ad.get("RequestMemory", 0)))
    return ", ".join(filter(None, amounts))


def _counted(count: object, noun: str) -> str:
    return plural(count, noun) if isinstance(count, int) else f"{_text(count)} {noun}s"


def _writers(numbers: Sequence[int], nodes: Sequence[Node]) -> str:
    """Names some of a gang's nodes, as in "ranks 2-3 on node1"."""
    ranks = number_ranges([rank for number in numbers for rank in nodes[number].ranks])
    machines = list(dict.fromkeys(filter(None, (nodes[number].machine for number in numbers))))
    where = f" on {some_names(machines)}" if machines else ""
    return _text(f"rank{'' if ranks.isdecimal() else 's'} {ranks}{where}")


def _megabytes(value: object) -> str:
    if not isinstance(value, int | float):
        return _text(value)
    return f"{value / 1024:,.1f} GB" if value >= 1024 else f"{value:g} MB"


def _platform(text: str) -> str:
    fields = text.split()
    flags = len(fields) - PLATFORM_FIELDS
    return " ".join(fields[:3]) + (f", {flags} CPU flags" if flags > 0 else "")


def _shares(counts: Mapping[str, float], order: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """For a stacked bar: each part's name, count, left edge and width."""
    total, left = sum(counts.get(name, 0) for name in order), 0.0
    for name in order:
        if count := counts.get(name, 0):
            yield name, count, round(left, 2), round(100 * count / total, 2)
            left += 100 * count / total


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("minipool.web"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    command=listing.command_line,
    counted=_counted,
    duration=duration,
    megabytes=_megabytes,
    n="{:,.0f}".format,
    node_note=node_note,
    note=listing.note,
    outcome=_outcome,
    platform=_platform,
    request=_request,
    shares=_shares,
    text=_text,
    use=use_phrase,
    when=_when,
    without_colour=listing.without_colour,
    writers=_writers,
)
_templates.globals.update(
    address=address,
    ENDINGS=pages.ENDINGS,
    LATEST_EVENTS=LATEST_EVENTS,
    LONGEST_TEXT=LONGEST_TEXT,
    LONGEST_UNFOLDED=LONGEST_UNFOLDED,
    MAX_SEARCH_CHARACTERS=MAX_SEARCH_CHARACTERS,
    OVERVIEW_ROWS=pages.OVERVIEW_ROWS,
    PAGE_ROWS=pages.PAGE_ROWS,
    SPANS=pages.SPANS,
    STAGES=pages.STAGES,
    STATES=slots.STATES,
    TIMELINE_HISTORY_JOBS=pages.TIMELINE_HISTORY_JOBS,
)
