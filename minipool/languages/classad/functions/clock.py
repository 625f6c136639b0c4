"""Making, formatting and taking apart times."""

from __future__ import annotations

import re
from collections.abc import Callable

from minipool.languages.classad import ambient, times
from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.conversions import as_integer, as_real
from minipool.languages.classad.limits import CHARACTERS_PER_STEP
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, AbsTime, RelTime, Special, Value

_SPAN_FIELDS = ("Days", "Hours", "Minutes", "Seconds")


@builtin("absTime")
def absolute_time(value: Value | None = None, offset: Value | None = None) -> AbsTime | Special:
    if value is None:
        return times.instant(ambient.now())
    if isinstance(value, str):
        return times.parse_instant(value) if offset is None else ERROR
    if isinstance(value, AbsTime) and offset is None:
        return value
    seconds = ERROR if isinstance(value, bool) else as_real(value)
    east = None if offset is None else as_real(offset)
    if not isinstance(seconds, float):
        return seconds
    return east if isinstance(east, Special) else times.instant(seconds, east)


@builtin("relTime")
def relative_time(value: Value) -> Value:
    if isinstance(value, str):
        return times.parse_span(value)
    seconds = ERROR if isinstance(value, bool) else as_real(value)
    return times.span(seconds) if isinstance(seconds, float) else seconds


@builtin("currentTime")
def current_time() -> Value:
    return absolute_time()


@builtin("timeZoneOffset")
def time_zone_offset() -> Value:
    return times.span(times.local_offset(ambient.now()))


@builtin("dayTime")
def day_time() -> Value:
    now = ambient.now()
    return times.span((now + times.local_offset(now)) % times.DAY)


@builtin("interval")
def interval(value: Value) -> Value:
    seconds = as_integer(value)
    return times.span_text(seconds, 1) if isinstance(seconds, int) else ERROR


@builtin("formatTime")
def format_time(state: EvalState, value: Value | None = None, layout: Value = "%c") -> Value:
    moment = ERROR if isinstance(value, str) else absolute_time(value)
    if not isinstance(moment, AbsTime) or not isinstance(layout, str):
        return ERROR
    widths = re.findall(r"%[-_^#0]*+(\d{0,9})", layout)
    state.spend(sum(2 + int(width or 0) // CHARACTERS_PER_STEP for width in widths))
    try:
        return times.formatted(layout, moment, in_own_zone=isinstance(value, AbsTime))
    except ValueError:
        return ERROR


def _fields(value: AbsTime | RelTime) -> dict[str, float]:
    if isinstance(value, RelTime):
        sign = -1 if value.seconds < 0 else 1
        parts = times.span_fields(int(value.seconds))
        return {name: sign * part for name, part in zip(_SPAN_FIELDS, parts, strict=True)}
    names = ("Year", "Month", "Day", *_SPAN_FIELDS[1:])
    return dict(zip(names, times.calendar_fields(value), strict=False))


@builtin("splitTime")
def split_time(value: Value) -> Value:
    if isinstance(value, RelTime):
        fields = _fields(value)
        fields["Seconds"] += value.seconds - int(value.seconds)
        return ClassAd({"Type": "RelativeTime", **fields})
    moment = ERROR if isinstance(value, str) else absolute_time(value)
    if not isinstance(moment, AbsTime):
        return mismatch(value)
    return ClassAd({"Type": "AbsoluteTime", **_fields(moment), "Offset": moment.offset})


def _getter(field: str) -> Callable[[Value], Value]:
    def function(value: Value) -> Value:
        if not isinstance(value, AbsTime | RelTime):
            return ERROR
        fields = _fields(value)
        if isinstance(value, AbsTime):
            date = times.calendar_fields(value)
            fields["DayOfMonth"] = date.tm_mday
            fields["DayOfWeek"] = (date.tm_wday + 1) % 7
            fields["DayOfYear"] = date.tm_yday - 1
        return fields.get(field, ERROR)

    return function


for _field in ("Year", "Month", "DayOfMonth", "DayOfWeek", "DayOfYear", *_SPAN_FIELDS):
    builtin(f"get{_field}")(_getter(_field))
