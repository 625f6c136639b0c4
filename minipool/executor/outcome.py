"""The error that a program catches when a call gives it no result."""

from minipool.errors import MinipoolError


class JobFailedError(MinipoolError):
    """The call's worker died, or was held or removed, or no worker could start."""
