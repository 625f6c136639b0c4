"""Fills the templates. Every value is escaped, and none is ever marked safe."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2

from minipool.client import listing
from minipool.client.jobs import Ad
from minipool.protocol.codes import STATUS_NAMES, Status
from minipool.web import pages, slots
from minipool.wording import duration

LONGEST_TEXT = 240
PLATFORM_FIELDS = 5  # those before the CPU's flags


def render(template: str, values: Mapping[str, Any]) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _when(seconds: float) -> str:
    moment = time.localtime(seconds)
    today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", moment)


def _outcome(ad: Ad) -> str:
    if ad["JobStatus"] != Status.COMPLETED:
        return STATUS_NAMES[ad["JobStatus"]]
    if "ExitCode" not in ad and "ExitSignal" not in ad:  # another user's
        return "completed"
    return "succeeded" if ad.get("ExitCode") == ad.get("JobSuccessExitCode", 0) else "failed"


def _text(value: object) -> str:
    """Any attribute's value as short text: a user may set it to an expression or to a megabyte."""
    text = str(value.get("expr", value) if isinstance(value, dict) else value)
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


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
    duration=duration,
    megabytes=_megabytes,
    n="{:,.0f}".format,
    note=listing.note,
    outcome=_outcome,
    platform=_platform,
    shares=_shares,
    text=_text,
    when=_when,
)
_templates.globals.update(
    OVERVIEW_ROWS=pages.OVERVIEW_ROWS,
    PAGE_ROWS=pages.PAGE_ROWS,
    SPANS=pages.SPANS,
    STAGES=pages.STAGES,
    STATES=slots.STATES,
    TIMELINE_HISTORY_JOBS=pages.TIMELINE_HISTORY_JOBS,
)
