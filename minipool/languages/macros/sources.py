"""Gets text from files and commands, within the size limit."""

import os
import shlex

from minipool.languages.macros.limits import MAX_COMMAND_SECONDS, MAX_FILE_BYTES
from minipool.languages.macros.origin import MacroError, Origin
from minipool.system.files import os_cause
from minipool.wording import excerpt


def file_text(path: str | os.PathLike[str], origin: Origin | None = None) -> str:
    """A file's text. Bytes that are not UTF-8 survive as surrogates, harmless in a comment."""
    return _read(os.fspath(path), os.fspath(path), origin)


def input_text() -> str:
    """Standard input, read as a file is."""
    return _read(0, "standard input", None)


def command_text(command: str, origin: Origin | None = None, *, cwd: str | None = None) -> str:
    """What a command prints. It is split into words as a shell would, but no shell runs."""
    import subprocess
    import tempfile

    with tempfile.TemporaryFile() as output:
        try:
            subprocess.run(
                shlex.split(command) or [""],
                stdin=subprocess.DEVNULL,
                stdout=output,
                timeout=MAX_COMMAND_SECONDS,
                check=True,
                cwd=cwd,
            )
        except subprocess.TimeoutExpired:
            cause = f"the command {command!r} did not end within {MAX_COMMAND_SECONDS} s"
            raise MacroError(cause, origin) from None
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise MacroError(f"the command {excerpt(command)} failed: {error}", origin) from None
        output.seek(0)
        return _read(output.fileno(), f"the output of {command}", origin)


def _read(source: str | int, name: str, origin: Origin | None) -> str:
    """The text at a path, or in a descriptor, which stays open."""
    try:
        with open(source, "rb", closefd=not isinstance(source, int)) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise MacroError(f"cannot read {name}: {os_cause(error)}", origin) from None
    if len(data) > MAX_FILE_BYTES:
        raise MacroError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MB", origin)
    return data.decode("utf-8-sig", "surrogateescape")
