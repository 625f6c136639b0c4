"""Finds the lines of a configuration that have no effect, and the likely reason for each."""

import re
from collections.abc import Iterator

from minipool.languages.config.catalog import (
    EXACT,
    find_setting,
    split_subsystem,
    without_slot_prefix,
)
from minipool.languages.config.defaults import SETTINGS
from minipool.languages.config.irrelevant import why_irrelevant
from minipool.languages.config.setting import Kind
from minipool.languages.config.usage import listed_attributes, settings_in_use, views
from minipool.languages.config.values import Config, Note
from minipool.languages.macros import Macro
from minipool.languages.spelling import nearest
from minipool.protocol.absent_attributes import absent_warnings

_SURE_TYPO = 0.92
_LIKELY_TYPO = 0.8
_NEAR = 0.7
_MOST_SUGGESTIONS = 300
_OF_JOBS = ("SYSTEM_PERIODIC_", "JOB_DEFAULT_")  # evaluated in the job's own ad
_TARGETS = re.compile(r"\bTARGET\.(\w+)", re.IGNORECASE)
_SLOT_TYPE = re.compile(r"SLOT_TYPE_([0-9]{1,9})", re.IGNORECASE)


def unused_lines(config: Config) -> list[Note]:
    """A note for each line that has no effect, and for each `warning` line."""
    notes = list(config.warnings)
    wanted: list[str] = []
    config.table.forget_use()
    for view in views(config):
        in_use = list(dict.fromkeys(name for name, _ in settings_in_use(view)))
        for name in (*EXACT, *in_use):
            view.table.value(name)  # marks all that it refers to as used
        for name in filter(view.has_trailing_comment, in_use):
            message = f"the # in {name} is part of its value; a comment needs a line of its own"
            notes.append(Note("warning", name, view.origin(name), message))
        notes += _reads_of_absent(view, in_use)
        for note in _incomplete(view, in_use):
            notes.append(note)
            wanted.append(note.name)
    idle = [macro for macro in config.table if _is_reported(macro, config)]
    for index, macro in enumerate(idle):
        known = _known_names(macro.name, wanted) if index < _MOST_SUGGESTIONS else []
        notes.append(_explain(macro, known))
    return list(dict.fromkeys(notes))


def _reads_of_absent(config: Config, in_use: list[str]) -> Iterator[Note]:
    """For each policy that reads one of HTCondor's job attributes which no job gets."""
    given = {item.lower() for _, item in listed_attributes(config)}
    for name in in_use:
        setting, text = find_setting(name), config.text(name) or ""
        if not name.upper().startswith(_OF_JOBS):
            is_policy = setting is not None and setting.kind is Kind.EXPRESSION
            text = " ".join(_TARGETS.findall(text)) if is_policy else ""
        for warning in absent_warnings(text, given):
            yield Note("warning", name, config.origin(name), f"{name}: {warning}")


def _is_reported(macro: Macro, config: Config) -> bool:
    """Whether to call a macro unused. Only files' are: a job has `_CONDOR_*` names of its own."""
    origin = macro.origin
    return bool(origin and origin.line and not macro.used and macro.name not in config.excused)


def _incomplete(config: Config, in_use: list[str]) -> Iterator[Note]:
    for name in in_use:
        origin = config.origin(name)
        for missing in config.undefined_in(name):
            message = f"{name} refers to $({missing}), which nothing defines"
            yield Note("incomplete", missing, origin, message)
        match = _SLOT_TYPE.fullmatch(name)
        if match and not config.macro(count := f"NUM_SLOTS_TYPE_{match[1]}"):
            yield Note("incomplete", count, origin, f"{name} makes no slots until {count} is set")
    on_some_slot = {without_slot_prefix(name).lower() for name in in_use}
    for setting, name in listed_attributes(config):
        if not config.macro(name) and name.lower() not in on_some_slot:
            message = f"{setting} lists {name}, which nothing defines"
            yield Note("incomplete", name, config.origin(setting), message)


def _known_names(name: str, wanted: list[str]) -> list[str]:
    """What `name` may have been meant as."""
    digits = re.search(r"\d+", name)
    numbered = (each.name.replace("<n>", digits[0] if digits else "1") for each in SETTINGS)
    return [each for each in (*numbered, *wanted[:_MOST_SUGGESTIONS]) if "<" not in each]


def _explain(macro: Macro, known: list[str]) -> Note:
    name, bare = macro.name, split_subsystem(macro.name)[1].upper()[:100]
    reason = why_irrelevant(bare)
    cutoff = _LIKELY_TYPO if reason is None else _SURE_TYPO
    if not reason and (meant := nearest(bare, known, cutoff)):
        message = f"{name} is not a setting; did you mean {meant}?"
        return Note("typo", name, macro.origin, message, meant)
    if reason:
        return Note("irrelevant", name, macro.origin, f"{name} has no effect in minipool: {reason}")
    near = nearest(bare, known, _NEAR)
    hint = f"; the nearest setting is {near}" if near else ""
    if reason is None:
        message = f"{name} is not a setting of minipool, and none refers to it{hint}"
        return Note("unknown", name, macro.origin, message, near)
    return Note("irrelevant", name, macro.origin, f"{name} has no effect in minipool{hint}", near)
