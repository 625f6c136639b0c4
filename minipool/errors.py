"""The root of every error that is the user's to fix."""


class MinipoolError(Exception):
    """A mistake or refusal whose message gives the cause and, where there is one, the fix."""


def os_message(error: OSError) -> str:
    name = (
        error.filename.decode(errors="replace") if type(error.filename) is bytes else error.filename
    )
    where = f"{name}: " if name else ""
    return f"{where}{error.strerror or error}"
