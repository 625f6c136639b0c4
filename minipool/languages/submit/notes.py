"""The warnings of one submit, and what it does about things that a dry run only warns of."""

from minipool.errors import SubmitError
from minipool.languages.macros import Origin
from minipool.languages.macros.origin import located
from minipool.languages.submit.limits import MAX_WARNINGS


class Warnings:
    """Collects the warnings of one submit, without repeats and up to a limit."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._warnings: dict[str, None] = {}

    @property
    def full(self) -> bool:
        return len(self._warnings) >= MAX_WARNINGS

    @property
    def warnings(self) -> list[str]:
        return [*self._warnings, *["any further warnings are left out"] * self.full]

    def warn(self, message: str, origin: Origin | None = None) -> None:
        if not self.full:
            self._warnings[located(message, origin)] = None

    def refuse(self, message: str, origin: Origin | None = None) -> None:
        """Stop a real submit with this error. A dry run only warns of it."""
        if not self.dry_run:
            raise SubmitError(located(message, origin))
        self.warn(message + " (a real submit stops here)", origin)
