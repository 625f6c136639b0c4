"""The errors that are the user's to fix."""


class MinipoolError(Exception):
    """A mistake or refusal whose message gives the cause and, where there is one, the fix."""


class SubmitError(MinipoolError):
    """A mistake in a submit description, or a request that minipool cannot honour."""
