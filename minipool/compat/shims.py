"""Writes the `condor_*` commands into a folder, as scripts that run this Python, and the modules
that stand in for HTCondor's Python bindings."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from minipool.compat import COMMANDS
from minipool.errors import MinipoolError
from minipool.system.files import replacing

_MARK = "# Written by `minipool condor-shims`, which may replace it."
_BINDINGS = Path(__file__).with_name("bindings")
_MODULES = ("htcondor.py", "htcondor2.py")
_SERVER = "minipool.compat.bindings.server"
MAX_SHEBANG_BYTES = 127  # of Linux before 5.1


def write_shims(folder: Path) -> list[Path]:
    """Writes every shim, or none if any would replace something that is not a shim."""
    paths = [folder / name for name in COMMANDS]
    modules = [python / name for name in _MODULES] if (python := module_folder(folder)) else []
    taken = [path for path in paths + modules if os.path.lexists(path) and not _is_shim(path)]
    if foreign := [str(path.relative_to(folder)) for path in taken]:
        raise MinipoolError(
            f"{folder} has files that are not minipool's shims: {', '.join(foreign)}. "
            "Nothing was written. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with replacing(path, 0o777) as file:
            file.write(os.fsencode(_script(path.name)))
    for path in modules:
        path.parent.mkdir(exist_ok=True)
        with replacing(path, 0o666) as file:
            file.write(_module().encode())
    return paths + modules


def module_folder(folder: Path) -> Path | None:
    """What goes on PYTHONPATH. None if a program has its name, as in a venv's bin."""
    python = folder / "python"
    return python if python.is_dir() or not os.path.lexists(python) else None


def _module() -> str:
    # With -E, the PYTHONPATH and PYTHONHOME of a program in another Python cannot reach ours.
    own = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry}
    path = [entry for entry in sys.path if entry in own]
    serve = f"import sys; sys.path[:0] = {path!r}; from {_SERVER} import main; main()"
    call = f"load(__name__, {str(_BINDINGS)!r}, {[sys.executable, '-EPc', serve]!r})"
    return f"#\n{_MARK}\n{(_BINDINGS / 'loader.py').read_text(encoding='utf-8')}\n\n{call}\n"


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
