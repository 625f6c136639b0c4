"""The forms of output that every listing shares: -af, -format, -long and -json."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minipool.client.jobs import Ad
from minipool.compat.flags import Arguments, Use
from minipool.errors import MinipoolError

# Gets the ads, with only these attributes or else whole.
Fetch = Callable[[Sequence[str] | None], Iterable[Ad]]

FLAGS = {
    "af,auto|format:X EXPR...": "A line each. X: j job id, h headings, l labels, r unevaluated, "
    "V quoted, and t , n g separators",
    "f|ormat FORMAT EXPR": "EXPR as printf would print it; may be repeated",
    "l|ong": "Whole ads",
    "js|on": "Whole ads, as a JSON list",
    "jsonl": "Whole ads, a line of JSON each",
    "at|tributes NAMES": "Only these attributes, separated by commas",
}
MAX_FIELD_DIGITS = 4
_MODIFIERS = "jhlrovVt,ng"  # v asks for values, which is the default
_KEYWORDS = ("true", "false", "undefined", "error", "currenttime", "my", "target")
_SIZE = rf"\d{{0,{MAX_FIELD_DIGITS}}}"
_FORMAT = re.compile(
    r"((?>(?:[^%]++|%%)*))"
    rf"(?:%([-+ #0]*+{_SIZE}(?:\.{_SIZE})?)[lh]{{0,2}}([a-zA-Z])((?>(?:[^%]++|%%)*)))?"
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


def print_listing(arguments: Arguments, fetch: Fetch, empty_json: str = "[\n]\n") -> bool:
    """Prints ads in the form that the command line asks for. False if it asks for none."""
    columns = [use for use in arguments.uses if use.name in ("af", "format")]
    form = arguments.one_of("json", "jsonl") or ("long" if "long" in arguments else None)
    names = " ".join(arguments.all("attributes")).replace(",", " ").split() or None
    if columns and form:
        raise MinipoolError(f"-{columns[0].name} and -{form} cannot go together.")
    if columns:
        _print_columns(columns, fetch)
    elif form in ("json", "jsonl"):
        _print_json(fetch(names), form == "jsonl", empty_json)
    elif form or names:
        from minipool.languages.classad import format_ad

        sys.stdout.writelines(f"{format_ad(_sorted(ad))}\n\n" for ad in fetch(names))
    return bool(columns or form or names)


def among(ads: list[Ad]) -> Fetch:
    """A source of ads that reads them from a list, and asks no daemon."""
    from minipool.languages.classad.selection import project

    def fetch(attributes: Sequence[str] | None) -> Iterable[Ad]:
        names = frozenset(map(str.lower, attributes or ()))
        return [project(ad, names) for ad in ads] if names else ads

    return fetch


def _sorted(ad: Ad) -> Ad:
    return {name: ad[name] for name in sorted(ad, key=str.lower)}


def _print_json(ads: Iterable[Ad], as_lines: bool, empty: str) -> None:
    def encoded(value: Any) -> str:
        if type(value) is dict:
            return f'"\\/Expr({json.dumps(value["expr"])[1:-1]})\\/"'
        return f"[{', '.join(map(encoded, value))}]" if type(value) is list else json.dumps(value)

    write, lead = sys.stdout.write, "[\n"
    for ad in ads:
        members = [f'"{name}": {encoded(value)}' for name, value in _sorted(ad).items()]
        if as_lines:
            write(f"{{{', '.join(members)}}}\n")
        else:
            write(lead + "{\n  " + ",\n  ".join(members) + "\n}\n")
            lead = ",\n"
    if not as_lines:
        write(empty if lead == "[\n" else "]\n")


class _Row:
    """One ad to evaluate in. ClassAds are loaded only for what is more than a plain attribute."""

    def __init__(self, ad: Ad) -> None:
        self._ad = {name.lower(): value for name, value in ad.items()}

    def value(self, text: str, raw: bool = False) -> Any:
        """An expression's plain value. With `raw`, an attribute is left unevaluated."""
        if _is_name(text):
            value = self._ad.get(text.lower())
            if raw or type(value) not in (dict, list):
                return value
        from minipool.languages.classad import ClassAd, from_old_syntax, parse, value_to_plain

        return value_to_plain(parse(from_old_syntax(text)).evaluate(ClassAd(self._ad)))


def _is_name(text: str) -> bool:
    return text.isidentifier() and text.lower() not in _KEYWORDS


def _text(value: Any, quoted: bool = False) -> str:
    if value is None:
        return "undefined"
    if type(value) is bool:
        return str(value).lower()
    if type(value) is int or (type(value) is str and not quoted):
        return str(value)
    from minipool.languages.classad import unparse_plain

    return unparse_plain(value)


def _rows(texts: list[str], fetch: Fetch) -> Iterable[_Row]:
    """The rows to print. Asks for whole ads only if something needs evaluating."""
    if all(map(_is_name, texts)):
        ads = list(fetch([*texts, "ClusterId", "ProcId"]))
        if not any(type(value) in (dict, list) for ad in ads for value in ad.values()):
            return map(_Row, ads)
    for text in texts:
        try:
            _Row({}).value(text)
        except MinipoolError as error:
            raise MinipoolError(f"{text!r} is not an expression: {error}") from None
    return map(_Row, fetch(None))


def _print_columns(uses: list[Use], fetch: Fetch) -> None:
    modifiers = "".join(use.modifiers for use in uses)
    if unknown := set(modifiers) - set(_MODIFIERS):
        raise MinipoolError(f"-af:{min(unknown)} is not a modifier; use some of {_MODIFIERS}")
    texts = [text for use in uses for text in use.values[use.name == "format" :]]
    formats = [_formatter(*use.values) for use in uses if use.name == "format"]
    if formats and len(formats) < len(uses):
        raise MinipoolError("-af and -format cannot go together.")
    rows = _rows(texts, fetch)
    if formats:
        sys.stdout.writelines(show(row) for row in rows for show in formats)
    else:
        _autoformat(texts, modifiers, rows)


def _autoformat(texts: list[str], modifiers: str, rows: Iterable[_Row]) -> None:
    raw, with_id = "r" in modifiers or "o" in modifiers, "j" in modifiers

    def cells(row: _Row) -> list[str]:
        values = [_text(row.value(text, raw), raw or "V" in modifiers) for text in texts]
        if with_id:
            values.insert(0, f"{row.value('ClusterId')}.{row.value('ProcId')}")
        if "l" in modifiers:
            return [f"{label} = {value}" for label, value in zip(labels, values, strict=True)]
        return values

    labels = ["ID"] * with_id + texts
    lines: Iterable[list[str]] = map(cells, rows)
    gap = "\n" if "n" in modifiers else "\t" if "t" in modifiers else " "
    if "h" in modifiers:
        lines = [labels, *lines]
        if gap == " ":
            widths = [*(max(map(len, column)) for column in zip(*lines, strict=True))][:-1]
            lines = [list(map(str.ljust, line, [*widths, 0])) for line in lines]
    gap, lead = "," * ("," in modifiers) + gap, "\n" * ("g" in modifiers)
    sys.stdout.writelines(f"{lead}{gap.join(line)}\n" for line in lines)


def _formatter(template: str, text: str) -> Callable[[_Row], str]:
    """Compiles a -format.

    As in HTCondor, a value that is undefined or of the wrong type prints nothing at all.
    """
    match = _FORMAT.fullmatch(re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), template))
    if not match or (match[3] or "s") not in "svVdiuoxXeEfFgG":
        raise MinipoolError(f"-format {template!r} must have one conversion such as %s, %d or %v.")
    before, size, kind, after = (part.replace("%%", "%") for part in match.groups(""))

    def show(row: _Row) -> str:
        value = row.value(text)
        if not kind:
            return "" if value is None else before
        if kind in "vV" or (kind == "s" and value is not None and type(value) is not dict):
            return before + f"%{size}s" % _text(value, kind == "V") + after
        if isinstance(value, int | float):
            return before + f"%{size}{kind}" % (int(value) if kind in "diuoxX" else value) + after
        return ""

    return show
