"""Writes the `condor_*` commands into a folder, as shell scripts that run this Python."""

import os
import shlex
import sys
from pathlib import Path

from minipool.compat import COMMANDS
from minipool.errors import MinipoolError
from minipool.system.files import replacing

_HEAD = b"#!/bin/sh\n# Written by `minipool condor-shims`, which may replace it.\n"


def write_shims(folder: Path) -> list[Path]:
    """Writes every shim, or none if any would replace something that is not a shim."""
    paths = [folder / name for name in COMMANDS]
    if foreign := [path.name for path in paths if os.path.lexists(path) and not _is_shim(path)]:
        raise MinipoolError(
            f"{folder} has files that are not minipool's shims: {', '.join(foreign)}. "
            "Nothing was written. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        # -P keeps the caller's folder off sys.path, where a file could stand in for a module.
        line = f'exec {shlex.quote(sys.executable)} -P -m minipool.compat {path.name} "$@"\n'
        with replacing(path, 0o777) as file:
            file.write(_HEAD + os.fsencode(line))
    return paths


def _is_shim(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(_HEAD)) == _HEAD
