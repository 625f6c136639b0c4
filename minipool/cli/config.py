"""`minipool config`: what the settings come to."""

import json
from pathlib import Path

import click

from minipool.cli.display import warn
from minipool.errors import MinipoolError
from minipool.languages.config import Config
from minipool.languages.config.checking import check_config
from minipool.languages.config.loading import load_config
from minipool.languages.config.snapshot import config_in_force
from minipool.languages.config.unused import unused_lines
from minipool.system.home import Home

_file_option = click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Read this file instead of the pool's settings. May be repeated.",
)


@click.group()
def config() -> None:
    """Show and check settings."""


@config.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@_file_option
@click.option("--json", "as_json", is_flag=True, help="Print an object of name to text or null.")
@click.option("--verbose", "-v", is_flag=True, help="Add each value's file and line.")
def get(names: tuple[str, ...], files: tuple[Path, ...], as_json: bool, verbose: bool) -> None:
    """Print the expanded value of each NAME."""
    settings = _load(files)
    warn(*settings.warnings)
    values = {name: settings.expanded(name) for name in names}
    if as_json:
        detailed = {name: _details(settings, name) for name in names} if verbose else values
        click.echo(json.dumps(detailed, indent=2))
        return
    for name in names:
        if values[name] is not None:
            click.echo(_described(settings, name) if verbose else values[name])
    if unset := [name for name in names if values[name] is None]:
        raise MinipoolError(f"not set, or empty: {', '.join(unset)}")


@config.command()
@_file_option
def check(files: tuple[Path, ...]) -> None:
    """Report wrong values, and lines that have no effect."""
    settings = _load(files)
    warn(*unused_lines(settings))
    check_config(settings)
    click.echo("The configuration is valid.")


def _load(files: tuple[Path, ...]) -> Config:
    return load_config(files) if files else config_in_force(Home.locate())


def _details(settings: Config, name: str) -> dict[str, str | None]:
    macro = settings.macro(name)
    return {
        "value": settings.expanded(name),
        "raw": macro.raw if macro else None,
        "origin": str(macro.origin or "default") if macro else None,
    }


def _described(settings: Config, name: str) -> str:
    details = _details(settings, name)
    lines = [f"{name} = {details['value']}", f"  # from {details['origin']}"]
    if details["raw"] != details["value"]:
        lines.append(f"  # written as {details['raw']}")
    return "\n".join(lines)
