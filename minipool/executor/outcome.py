"""The error that a program catches when a function's job gives it no result."""

from minipool.errors import MinipoolError


class JobFailedError(MinipoolError):
    """The job was held, removed or killed before its function returned or raised."""
