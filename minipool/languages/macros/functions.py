"""The `$FUNCTION(...)` macros, as functions from argument texts to text."""

import posixpath
import random
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from minipool.languages.macros.expressions import as_text, evaluate, number
from minipool.languages.macros.origin import MacroError
from minipool.wording import excerpt

_PATH_FUNCTION = re.compile(r"F[fpduwnxbqaFPDUWNXBQA]*")
_PRINTF = re.compile(
    r"((?>(?:[^%]++|%%)*)%[-+ #0]*+\d{0,3}(?:\.\d{0,3})?)"
    r"(?:hh?|ll?|L)?([a-zA-Z])((?>(?:[^%]++|%%)*))"
)


class Function(NamedTuple):
    """A `$FUNCTION`. Its first `named` arguments may each be a macro's name, for its value.

    Commas after the last of `most` arguments belong to it.
    """

    call: Callable[..., str]
    usage: str
    least: int = 1
    most: int = 1
    named: int = 1
    random: bool = False


def find_function(name: str, environ: Mapping[str, str], cwd: str) -> Function | None:
    """The function that `$name(` calls, if there is one. Case matters."""
    if name == "ENV":
        return Function(partial(_environment, environ), "$ENV(variable[:default])", named=0)
    if _PATH_FUNCTION.fullmatch(name):
        return Function(partial(_path_parts, name[1:].lower(), cwd), f"${name}(name)")
    return _FUNCTIONS.get(name)


def _environment(environ: Mapping[str, str], body: str) -> str:
    variable, colon, default = body.partition(":")
    return environ.get(variable.strip(), default if colon else "UNDEFINED")


@lru_cache(64)
def _format(pattern: str, conversions: str) -> str:
    """A printf format with one of these conversions, as Python's `%` takes it."""
    match = _PRINTF.fullmatch(pattern)
    if not match or match[2] not in conversions:
        choices = ", ".join(f"%{letter}" for letter in conversions)
        raise MacroError(f"the format {excerpt(pattern)} needs exactly one of {choices}")
    return "".join(match.groups())


def _whole(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else int(number(text))


def _integer(text: str, pattern: str = "%d") -> str:
    return _format(pattern, "diuxXoeEfgG") % _whole(text)


def _real(text: str, pattern: str = "%.16G") -> str:
    return _format(pattern, "feEgGdi") % float(number(text))


def _string(text: str, pattern: str = "%s") -> str:
    try:
        value = evaluate(text)
    except MacroError:
        value = text
    return _format(pattern, "s") % (value if isinstance(value, str) else text)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _choice(index: str, choices: str) -> str:
    items, position = _items(choices), _whole(index)
    if not 0 <= position < len(items):
        raise MacroError(f"$CHOICE has items 0 to {len(items) - 1}, but the index is {position}")
    return items[position]


def _random_choice(choices: str) -> str:
    return random.choice(_items(choices))


def _random_integer(low: str, high: str, step: str = "1") -> str:
    first, last, stride = _whole(low), _whole(high), _whole(step)
    if first > last or stride < 1:
        raise MacroError("$RANDOM_INTEGER(min, max, step) needs min <= max and a step of 1 or more")
    return str(random.randrange(first, last + 1, stride))


def _substring(text: str, start: str, length: str | None = None) -> str:
    rest = text[_whole(start) :]
    return rest if length is None else rest[: _whole(length)]


def _basename(path: str, suffix: str = "") -> str:
    return _path_parts("nx", "", path).removesuffix(suffix.strip())


def _path_parts(letters: str, cwd: str, path: str) -> str:
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if "u" in letters:
        path = path.replace("\\", "/")
    if "f" in letters and path:
        path = posixpath.join(cwd, path.removeprefix("./"))
    cut = path.rfind("/") + 1
    folder, file = path[:cut], path[cut:]
    if "d" in letters:
        folder = "/".join(folder.split("/")[-1 - letters.count("d") :])
    wants_folder = "p" in letters or "d" in letters
    if "n" in letters or "x" in letters:
        stem, extension = posixpath.splitext(file)
        if "x" not in letters:
            file = stem
        elif "n" not in letters and not wants_folder:
            file = extension[1:] if "b" in letters else extension
        path = folder + file if wants_folder else file
    elif wants_folder:
        path = folder.removesuffix("/") if "b" in letters else folder
    if "w" in letters:
        path = path.replace("/", "\\")
    if "q" in letters:
        return f"'{path}'" if "a" in letters else f'"{path}"'
    return path


_FUNCTIONS = {
    "INT": Function(_integer, "$INT(value[,format])", most=2),
    "REAL": Function(_real, "$REAL(value[,format])", most=2),
    "STRING": Function(_string, "$STRING(value[,format])", most=2),
    "EVAL": Function(lambda text: as_text(evaluate(text)), "$EVAL(expression)"),
    "CHOICE": Function(_choice, "$CHOICE(index, list)", least=2, most=2, named=2),
    "RANDOM_CHOICE": Function(_random_choice, "$RANDOM_CHOICE(list)", random=True),
    "RANDOM_INTEGER": Function(
        _random_integer, "$RANDOM_INTEGER(min, max[, step])", least=2, most=3, named=3, random=True
    ),
    "SUBSTR": Function(_substring, "$SUBSTR(name, start[, length])", least=2, most=3, named=3),
    "DIRNAME": Function(partial(_path_parts, "p", ""), "$DIRNAME(name)"),
    "BASENAME": Function(_basename, "$BASENAME(name[, suffix])", most=2),
}
