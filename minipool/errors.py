"""The root of every error that is the user's to fix."""


class MinipoolError(Exception):
    """A mistake or refusal whose message gives the cause and, where there is one, the fix."""
