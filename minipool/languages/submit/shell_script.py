"""Puts a sweep's item into the script of `sh -c SCRIPT`, so that the shell takes it as data.

An item that needs quoting goes through a variable. So if the script's own quoting is misread here,
the item still does not run as code.
"""

import os
import re
import shlex
from collections.abc import Sequence

ITEM = "{}"
ITEM_VARIABLE = "MINIPOOL_ITEM"

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_VALUE = f"${{{ITEM_VARIABLE}}}"
_DOCUMENT = "<<"
_CODE = (("'", "$'", '"', "`", "(", "$(", "#"), f'"{_VALUE}"')
# By what begins a kind of text: what ends it, what may begin inside it, and how it names the item.
_PLACES = {
    "": (None, *_CODE),
    "(": (")", *_CODE),
    "$(": (")", *_CODE),
    "`": ("`", *_CODE),
    "#": ("\n", (), f'"{_VALUE}"'),
    '"': ('"', ("`", "$("), _VALUE),
    _DOCUMENT: (None, ("`", "$("), _VALUE),
    "'": ("'", (), f"'\"{_VALUE}\"'"),
    "$'": ("'", (), f"'\"{_VALUE}\"$'"),
}
_PIECE = re.compile(r"""\\?\{\}|\\.|\$['(]|<<<|<<|(?<![^\s;&|(])#|['"()`\n]""", re.DOTALL)
_LITERAL_PIECE = re.compile(r"\{\}|['\n]")  # where a backslash escapes nothing
_DELIMITER = re.compile(r"""-?[ \t]*(['"\\]?)([A-Za-z_][\w.-]*)""")


def script_position(argv: Sequence[str]) -> int | None:
    """Where the script is, also behind a wrapper such as `env` or `time`."""
    for shell in (n for n, word in enumerate(argv) if os.path.basename(word) in _SHELLS):
        position, letters = shell + 1, ""
        while position < len(argv) and argv[position].startswith(("-", "+")):
            option = "" if argv[position].startswith("--") else argv[position]
            letters += option
            position += 1 + option.lower().count("o")  # as in -o pipefail
        if "c" in letters:
            return position
    return None


def scripts(script: str, items: Sequence[str]) -> list[str]:
    """The script for each item. One that is only `{}` asks for the item itself to be run."""
    if script.strip() == ITEM:
        return list(items)
    direct, indirect = script.split(ITEM), _with_variable(script, "").split(ITEM)
    return [
        item.join(direct)
        if (quoted := shlex.quote(item)) == item
        else f"{ITEM_VARIABLE}={quoted}; {item.join(indirect)}"
        for item in items
    ]


def _with_variable(text: str, outermost: str) -> str:
    """It leaves `{}` only in a here-document with a quoted word, of which a shell reads nothing."""
    opened, written, position = [outermost], [], 0
    documents: list[re.Match[str]] = []  # those that begin on the next line
    while match := (_LITERAL_PIECE if opened[-1] in ("'", "#") else _PIECE).search(text, position):
        piece, (closer, openers, reference) = match[0], _PLACES[opened[-1]]
        written.append(text[position : match.start()])
        position = match.end()
        if piece.endswith(ITEM):
            piece = reference if piece == ITEM or "'" in openers else f"\\\\{reference}"
        elif closer and piece in (closer, f"${closer}"):
            opened.pop()
        elif piece in openers:
            opened.append(piece)
        elif piece == _DOCUMENT and "'" in openers and (word := _DELIMITER.match(text, position)):
            documents.append(word)
        written.append(piece)
        while piece == "\n" and documents and "'" in _PLACES[opened[-1]][1]:
            quote, delimiter = documents.pop(0).groups()
            if end := re.compile(rf"^\t*{re.escape(delimiter)}$", re.M).search(text, position):
                body, position = text[position : end.end()], end.end()
                written.append(body if quote else _with_variable(body, _DOCUMENT))
    return "".join(written) + text[position:]
