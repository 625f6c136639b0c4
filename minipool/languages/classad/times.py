"""Absolute and relative times: their text, their arithmetic and their calendar fields."""

from __future__ import annotations

import calendar
import re
import time

from minipool.languages.classad.values import ERROR, AbsTime, RelTime, Special

DAY = 86_400
_FIRST, _LAST = -30_610_224_000, 253_402_300_799  # the years 1000 to 9999
_INSTANT = (
    r"(?a)\s*(\d{4})\D?(\d\d)\D?(\d\d)(?:[T ]?(\d\d)(?::?(\d\d)(?::?(\d\d))?)?)?"
    r"\s*+(?:([Zz])|([-+])(\d\d):?(\d\d))?\s*"
)
_SPAN = (
    r"(?ai)(-?)(?:(\d++)[d+])?(?:(\d++)(?:h|:(?=\d++[:m])))?(?:(\d++)[m:])?(?:(\d++(?:\.\d*+)?)s?)?"
)


def instant(seconds: float, offset: float | None = None) -> AbsTime | Special:
    """An absolute time, in the local time zone unless an offset is given."""
    if not _FIRST <= seconds <= _LAST or not -DAY < (offset or 0) < DAY:
        return ERROR
    return AbsTime(int(seconds), local_offset(seconds) if offset is None else int(offset))


def span(seconds: float) -> RelTime | Special:
    return RelTime(float(seconds)) if abs(seconds) < 2**63 else ERROR


def parse_instant(text: str) -> AbsTime | Special:
    match = re.fullmatch(_INSTANT, text)
    if match is None:
        return ERROR
    year, month, day, hour, minute, second = (int(field or 0) for field in match.groups()[:6])
    fields = (year, month, day, hour, minute, second)
    utc, sign, hours, minutes = match.groups()[6:]
    if year < 1000 or not 1 <= month <= 12:
        return ERROR
    if not utc and not sign:
        return instant(time.mktime((*fields, 0, 0, -1)))
    offset = 0 if utc else int(sign + hours) * 3600 + int(sign + minutes) * 60
    return instant(calendar.timegm(fields) - offset, offset)


def parse_span(text: str) -> RelTime | Special:
    match = re.fullmatch(_SPAN, "".join(text.split()))
    if match is None or not any(match.groups()[1:]):
        return ERROR
    days, hours, minutes, seconds = (float(field or 0) for field in match.groups()[1:])
    total = days * DAY + hours * 3600 + minutes * 60 + seconds
    return span(-total if match[1] else total)


def local_offset(seconds: float) -> int:
    """How far this host's time zone is ahead of UTC at that instant."""
    return time.localtime(seconds).tm_gmtoff


def formatted(layout: str, moment: AbsTime, in_own_zone: bool) -> str:
    fields = calendar_fields(moment) if in_own_zone else time.localtime(moment.seconds)
    return time.strftime(layout, fields)


def calendar_fields(value: AbsTime) -> time.struct_time:
    return time.gmtime(value.seconds + value.offset)


def span_fields(seconds: int) -> tuple[int, int, int, int]:
    """Days, hours, minutes and seconds, ignoring the sign."""
    minutes, seconds = divmod(abs(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (*divmod(hours, 24), minutes, seconds)


def span_text(total: int, width: int) -> str:
    """days+hh:mm:ss without its leading zero fields; the first clock field has this width."""
    days, hours, minutes, seconds = span_fields(total)
    sign = "-" * (total < 0)
    if days:
        return f"{sign}{days}+{hours:02}:{minutes:02}:{seconds:02}"
    if hours:
        return f"{sign}{hours:0{width}}:{minutes:02}:{seconds:02}"
    return f"{sign}{minutes:0{width}}:{seconds:02}" if minutes else f"{sign}{seconds:0{width}}"


def time_text(value: AbsTime | RelTime) -> str:
    if isinstance(value, RelTime):
        return span_text(int(value.seconds), 2)
    _, hours, minutes, _ = span_fields(value.offset)
    zone = f"{'+' if value.offset > 0 else '-'}{hours:02}:{minutes:02}"
    return time.strftime("%Y-%m-%dT%H:%M:%S", calendar_fields(value)) + zone
