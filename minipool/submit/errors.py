"""The error for a description that cannot be submitted."""

from minipool.errors import MinipoolError


class SubmitError(MinipoolError):
    """A mistake in a submit description, or a request that minipool cannot honour."""


def shown(text: str, width: int = 80) -> str:
    """User text quoted for a message, cut short if it is long."""
    return repr(text if len(text) <= width else text[:width] + "...")
