"""Phrases that the daemons and the commands both use."""

import re
from itertools import groupby
from signal import Signals

EXCERPT_CHARACTERS = 80


def duration(seconds: float) -> str:
    """As in "8 h 3 min" or "45 s": the two largest units."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    units = [(days, "d"), (hour, "h"), (minute, "min"), (second, "s")]
    while len(units) > 1 and not units[0][0]:
        del units[0]
    return " ".join(f"{n} {unit}" for i, (n, unit) in enumerate(units[:2]) if n or not i)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def number_ranges(numbers: list[int]) -> str:
    """Ascending numbers, as in "0-2,5"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "..."


def excerpt(text: str) -> str:
    """A user's text, quoted for a message and cut short if it is long."""
    return repr(clipped(text, EXCERPT_CHARACTERS))


def with_origin(setting: str, origin: object) -> str:
    """As in "START (worker.conf:3)", where the file and line are known."""
    return f"{setting} ({origin})" if origin else setting


def signal_phrase(number: int) -> str:
    try:
        return f"signal {number} ({Signals(number).name})"
    except ValueError:
        return f"signal {number}"


def exit_phrase(code: int | None, signal_number: int | None) -> str:
    if signal_number is None:
        return f"exited with code {code}"
    return f"was killed by {signal_phrase(signal_number)}"


def lost_node_fix(machine: str) -> str:
    return f"if it is gone for good, the administrator runs: minipool node lost {machine}"


def natural_order(name: str) -> str:
    """A sort key that puts node10 after node9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
