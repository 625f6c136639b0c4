"""Writes the `condor_*` commands into a folder, as scripts that run this Python."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from minipool.compat import COMMANDS
from minipool.errors import MinipoolError
from minipool.system.files import replacing

_MARK = "# Written by `minipool condor-shims`, which may replace it."
MAX_SHEBANG_BYTES = 127  # of Linux before 5.1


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
        with replacing(path, 0o777) as file:
            file.write(os.fsencode(_script(path.name)))
    return paths


def _script(name: str) -> str:
    """A shim. It avoids /bin/sh, which may drop variables with names such as `a.b`."""
    # -P keeps the caller's folder off sys.path, where a file could stand in for a module.
    shebang = f"#!{sys.executable} -P"
    if len(shebang.split()) == 2 and len(os.fsencode(shebang)) <= MAX_SHEBANG_BYTES:
        run = f"import sys\nfrom minipool.compat.__main__ import main\nsys.exit(main({name!r}, "
        return f"{shebang}\n{_MARK}\n{run}sys.argv[1:]))\n"
    # With -p, bash reads no start-up file, and passes exported functions on as they came.
    shell = f"{bash} -p" if (bash := shutil.which("bash", path=os.defpath)) else "/bin/sh"
    run = f'exec {shlex.quote(sys.executable)} -P -m minipool.compat {name} "$@"'
    return f"#!{shell}\n{_MARK}\n{run}\n"


def _is_shim(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(4096).split(b"\n")[1:2] == [_MARK.encode()]
