"""Finding a job's program, and telling in advance that it could not start."""

import os
import shlex
import stat

from minipool.errors import SubmitError
from minipool.system.files import HEAD_BYTES, read_shebang

MPI_SCRIPTS = ("openmpiscript", "mp2script")  # HTCondor's, for which minipool has stand-ins


def find_on_path(name: str, search_path: str, cwd: str) -> str | None:
    """Where a shell in `cwd` would find the command."""
    for folder in search_path.split(os.pathsep):
        path = os.path.join(cwd, folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def check_program(path: str, *, copied: bool = False) -> None:
    """Refuse a program that cannot run. One that is `copied` becomes executable on arrival."""
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        raise SubmitError(f"cannot use the executable {path}: {error.strerror}") from None
    if not stat.S_ISREG(mode):
        raise SubmitError(f"the executable {path} is not a file; name the program itself")
    if not copied and not os.access(path, os.X_OK):
        raise SubmitError(f"{path} is not executable; run: chmod +x {shlex.quote(path)}")
    try:
        with open(path, "rb", buffering=0) as file:
            _, defect = read_shebang(file.read(HEAD_BYTES))
    except OSError as error:
        if copied:
            raise SubmitError(f"cannot read the executable {path}: {error.strerror}") from None
        return  # a program may be executable without being readable
    if defect == "CRLF":
        raise SubmitError(
            f"the script {path} has Windows (CRLF) line endings, so its #! line cannot work; "
            f"run: dos2unix {shlex.quote(path)}"
        )
    if defect == "BOM":
        raise SubmitError(
            f"the script {path} has a byte order mark before its #! line; save it without one"
        )
