"""PCRE patterns on the `regex` package, which can give up on a search that runs away.

Patterns and subjects are UTF-8 bytes, as in HTCondor.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from minipool.languages.classad import ambient, limits
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import to_bytes

if TYPE_CHECKING:
    import regex

_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_PIECE = re.compile(
    rb"""(?sx) \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | \\x\{ 0*+ (?P<hex> [0-9a-fA-F]{0,2} ) \}
    | \\[gk] [{'] (?P<group> \w++ ) ['}] | \\k< (?P<named> \w++ ) >
    | \\[pP] \{ [\w^&=]*+ \} | \\.
    | \{ (?P<least> \d{1,9} ) (?: , \d{0,9} )? \}
    | \[ \^? \]?+ (?>(?: \[:\^?\w++:\] | \\. | [^]\\] )*) (?: \] | \\?\Z )
    | ."""
)
_SPELLINGS = {
    rb"\Z": rb"(?=\n?\Z)",
    rb"\z": rb"\Z",
    rb"\e": rb"\x1b",
    rb"\E": b"",
    rb"\H": rb"[^\h]",
    rb"\N": rb"[^\n]",
    b"{": rb"\{",  # plain text to PCRE, where `regex` might see a fuzzy match
}
_SMALL_PATTERN = 256
_STEPS_PER_CHARACTER = 4  # compiling is slow, and a cache must not change what passes a limit


def _respell(piece: re.Match[bytes]) -> bytes:
    if piece["quoted"] is not None:
        return re.escape(piece["quoted"])
    if piece["hex"] is not None:
        return rb"\x" + piece["hex"].zfill(2)
    if group := piece["group"] or piece["named"]:
        return rb"\g<%s>" % group
    return _SPELLINGS.get(piece[0], piece[0])


def _unrolled_size(source: bytes) -> int:
    """An upper bound on the compiled size: `regex` writes `a{1000}` out a thousand times."""
    size = last = 0
    opened: list[int] = []
    # In a comment a bracket means nothing, so then assume that a count repeats all before it.
    trust_brackets = b"#" not in source
    for piece in _PIECE.finditer(source):
        if piece["least"]:
            repeated = last if trust_brackets else size
            size += repeated * max(int(piece["least"]) - 1, 0)
            last *= max(int(piece["least"]), 1)
        elif piece[0] == b")" and opened:
            last = size - opened.pop()
        else:
            if piece[0] == b"(":
                opened.append(size)
            size += 1
            last = last + 1 if piece[0].isspace() else 1
        if size > limits.MAX_PATTERN:
            raise limits.LimitError
    return size


class Pattern:
    def __init__(self, compiled: regex.Pattern[bytes]) -> None:
        self._compiled = compiled
        self._allowance = limits.MAX_REGEX_SECONDS

    def search(self, state: EvalState, subject: bytes, start: int = 0) -> regex.Match[bytes] | None:
        allowance = min(self._allowance, limits.MAX_REGEX_SECONDS - state.regex_seconds)
        if allowance <= 0:
            raise limits.LimitError
        began = ambient.processor_seconds()
        try:
            return self._compiled.search(subject, start, timeout=allowance)
        except (TimeoutError, MemoryError):
            # The matchmaker will try it on every slot, and must not pay in full each time.
            if allowance > limits.MAX_REGEX_SECONDS / 2:
                self._allowance = limits.SUSPECT_REGEX_SECONDS
            raise limits.LimitError from None
        finally:
            state.regex_seconds += ambient.processor_seconds() - began


def _build(source: bytes, flags: int) -> Pattern | None:
    import regex  # 1.3 MiB and 4 ms for each daemon, and most pools never need it

    try:
        return Pattern(regex.compile(source, flags | regex.VERSION0, cache_pattern=False))
    except Exception:  # on odd patterns `regex` raises several kinds beside its own
        return None


_build_small = lru_cache(512)(_build)
_build_large = lru_cache(16)(_build)


@lru_cache(512)
def _translate(text: str, options: str) -> tuple[bytes, int, bool]:
    source = _PIECE.sub(_respell, to_bytes(text))
    flags = sum(flag for letter, flag in _FLAGS.items() if letter in options.lower())
    if flags & re.IGNORECASE:
        source = re.sub(rb"\[:(?:upper|lower):\]", b"[:alpha:]", source)
    return source, flags, _unrolled_size(source) <= _SMALL_PATTERN


def compile_pattern(state: EvalState, text: str, options: str) -> Pattern | None:
    """Compiles a PCRE pattern. None if it is not valid."""
    if len(text) + len(options) > limits.MAX_PATTERN:
        raise limits.LimitError
    state.spend(len(text) * _STEPS_PER_CHARACTER)
    source, flags, small = _translate(text, options)
    return (_build_small if small else _build_large)(source, flags)
