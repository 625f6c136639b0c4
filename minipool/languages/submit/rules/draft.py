"""The ads of a cluster while the rules fill them in."""

from collections.abc import Mapping

from minipool.languages.submit.builder import AdBuilder
from minipool.languages.submit.commands import Commands


class Draft(AdBuilder):
    """The ads, with what the rules read: the commands, their file and the user's environment."""

    def __init__(
        self, cluster_id: int, cwd: str, commands: Commands, environ: Mapping[str, str], file: str
    ) -> None:
        super().__init__(cluster_id, cwd, commands.count)
        self.commands = commands
        self.environ = environ
        self.file = file
