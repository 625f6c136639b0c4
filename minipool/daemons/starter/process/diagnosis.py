"""Why a program would not start, in words that say what to fix."""

import errno
import os

from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.system.files import HEAD_BYTES, peek, read_shebang


def directory_fault(directory: str, error: OSError) -> Fault:
    return Fault(
        Hold.BAD_INITIAL_DIRECTORY,
        error.errno or 0,
        f"Cannot enter the initial working directory {directory}: {error.strerror}",
    )


def stream_fault(descriptor: int, path: str, error: OSError) -> Fault:
    code = Hold.CANNOT_OPEN_OUTPUT if descriptor else Hold.CANNOT_OPEN_INPUT
    name = ("input", "output", "error")[descriptor]
    message = f"Cannot open {os.path.abspath(path)} as standard {name}: {error.strerror}"
    return Fault(code, error.errno or 0, message)


def execution_fault(
    executable: str, error: OSError | ValueError, in_container: bool = False
) -> Fault:
    """Call it in the job's directory, with the job's rights."""
    if isinstance(error, OSError):
        number, reason = error.errno or 0, _reason(executable, error)
    else:
        number, reason = errno.EINVAL, f"its arguments or environment are malformed ({error})"
    if in_container:
        executable, reason = (
            f"{executable} in the container",
            reason.removesuffix(" on this machine"),
        )
    return Fault(Hold.CANNOT_START, number, f"Cannot execute {executable}: {reason}")


def isolation_fault(error: OSError) -> Fault:
    message = f"Cannot put the job under its limits and account on this machine: {error}"
    return Fault(Hold.CANNOT_START, error.errno or 0, message)


def shepherd_fault(code: int = 0) -> Fault:
    how = f"was killed by signal {-code}, perhaps the job's own" if code < 0 else "has ended"
    return Fault(Hold.CANNOT_START, 0, f"The job was stopped, as its parent process {how}.")


def _reason(path: str, error: OSError) -> str:
    plain = error.strerror or str(error)
    if error.errno == errno.E2BIG:
        return f"its arguments and environment are too long ({plain})"
    if error.errno not in (errno.ENOENT, errno.EACCES, errno.ENOEXEC) or not os.path.exists(path):
        return plain
    if os.path.isdir(path):
        return "it is a directory"
    if not os.access(path, os.X_OK):
        return f"it is not executable ({plain}). Run chmod +x on it"
    head = peek(path, size=HEAD_BYTES)
    words, defect = read_shebang(head)
    if defect == "BOM":
        return "a byte-order mark stands before its #! line. Save it as UTF-8 without BOM"
    if defect == "CRLF":
        return "its #! line ends in a Windows line ending (CRLF). Convert it with dos2unix"
    if words:
        problem = "does not exist" if error.errno == errno.ENOENT else f"cannot be run ({plain})"
        return f"the interpreter in its #! line, {words[0]!r}, {problem} on this machine"
    if head.startswith(b"\x7fELF"):
        return f"it was built for another kind of machine, or its loader is missing here ({plain})"
    if error.errno == errno.ENOEXEC:
        return f"it is neither a program nor a script with a #! line ({plain})"
    return plain
