"""The error for a description that cannot be submitted."""

from minipool.errors import MinipoolError


class SubmitError(MinipoolError):
    """A mistake in a submit description, or a request that minipool cannot honour."""
