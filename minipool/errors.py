"""The root of every error that is the user's to fix."""

import os


class MinipoolError(Exception):
    """A mistake or refusal whose message gives the cause and, where there is one, the fix."""


def os_message(error: OSError) -> str:
    where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    return f"{where}{error.strerror or error}"
