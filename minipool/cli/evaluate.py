"""`minipool eval`: evaluate ClassAd expressions, alone or against ads in files. Needs no pool."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from minipool.errors import MinipoolError
from minipool.languages import classad
from minipool.languages.classad.limits import MAX_TEXT
from minipool.languages.classad.values import AbsTime, RelTime, Special

_TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "real",
    str: "string",
    list: "list",
    classad.ClassAd: "classad",
}
_AD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _EvalCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets an expression start with a minus sign, but not a mistyped option like `--jsno`."""
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        ctx.ignore_unknown_options = True
        for argument in args[: args.index("--")] if "--" in args else args:
            name = argument.partition("=")[0]
            if name.startswith("--") and name[2:].isalpha() and name not in known:
                raise click.NoSuchOption(name, ctx=ctx)
        return super().parse_args(ctx, args)


@click.command("eval", cls=_EvalCommand, context_settings={"help_option_names": ["--help"]})
@click.option("--my", "my_file", type=_AD_FILE, help="The ad that MY refers to.")
@click.option("--target", "target_file", type=_AD_FILE, help="The ad that TARGET refers to.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of {type, value} objects.")
@click.argument("expressions", nargs=-1, metavar="[EXPR]...")
def evaluate(
    my_file: Path | None, target_file: Path | None, as_json: bool, expressions: tuple[str, ...]
) -> None:
    """Evaluate ClassAd expressions.

    With no EXPR, each line of standard input is one. An ad file has `Name = value` lines, or
    `[ Name = value; ... ]`.
    """
    my = _read_ad(my_file) if my_file else None
    target = _read_ad(target_file) if target_file else None
    results = (_result(text, my, target) for text in expressions or _input_lines())
    if as_json:
        click.echo(json.dumps([_describe(result) for result in results], allow_nan=False))
        return
    failed = False
    for result in results:
        if isinstance(result, classad.ParseError):
            failed = True
            click.echo(f"Syntax error: {result}", err=True)
        else:
            click.echo(classad.unparse(result))
    if failed:
        raise SystemExit(1)


def _read_ad(path: Path) -> classad.ClassAd:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return classad.parse_ad(file.read(MAX_TEXT + 1))
    except OSError as error:
        raise MinipoolError(f"{path}: {error.strerror}") from None
    except classad.ParseError as error:
        raise MinipoolError(f"{path}:{error.line}: {error.cause} (column {error.column})") from None


def _input_lines() -> Iterator[str]:
    lines = (line.decode("utf-8-sig", "replace").strip() for line in sys.stdin.buffer)
    return filter(None, lines)


def _result(
    text: str, my: classad.ClassAd | None, target: classad.ClassAd | None
) -> classad.Value | classad.ParseError:
    try:
        return classad.parse(text).evaluate(my, target)
    except classad.ParseError as error:
        return error


def _describe(result: classad.Value | classad.ParseError) -> dict[str, Any]:
    if isinstance(result, classad.ParseError):
        return {"type": "syntax", "value": str(result)}
    if isinstance(result, Special):
        return {"type": result.name, "value": None}
    if isinstance(result, AbsTime | RelTime):
        result = result.seconds
    return {"type": _TYPE_NAMES[type(result)], "value": _json_value(result)}


def _json_value(value: classad.Value) -> Any:
    if isinstance(value, list):
        return list(map(_json_value, value))
    return value.to_plain() if isinstance(value, classad.ClassAd) else classad.value_to_plain(value)
