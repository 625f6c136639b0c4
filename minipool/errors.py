"""The root of every error that is the user's to fix."""

import os


class MinipoolError(Exception):
    """A mistake or refusal whose message gives the cause and, where there is one, the fix."""


def os_message(error: OSError) -> str:
    name = (
        error.filename.decode(errors="replace") if type(error.filename) is bytes else error.filename
    )
    where = f"{name}: " if name else ""
    return f"{where}{os_cause(error)}"


def os_cause(error: OSError) -> str:
    """The system says only "No such file" when it is the working folder that has gone."""
    name = error.filename
    is_absolute = isinstance(name, str | bytes | os.PathLike) and os.path.isabs(name)
    if isinstance(error, FileNotFoundError) and not is_absolute:
        try:
            os.getcwd()
        except FileNotFoundError:
            return 'the working folder has been deleted; cd to another, or cd "$PWD" if it is back'
    return str(error.strerror or error)
