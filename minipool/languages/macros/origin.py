"""Where a value was written, and the error that says so."""

from typing import NamedTuple

from minipool.errors import MinipoolError


class Origin(NamedTuple):
    """A file and line. Line 0 is for a source without lines, such as the command line."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Origin("the command line")


def located(message: str, origin: Origin | None) -> str:
    return f"{origin}: {message}" if origin else message


class MacroError(MinipoolError):
    """A mistake in a configuration or submit file."""

    def __init__(self, cause: str, origin: Origin | None = None) -> None:
        super().__init__(located(cause, origin))
        self.cause = cause
        self.origin = origin
