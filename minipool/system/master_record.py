"""What a running master tells `restart` of itself, and what `restart` asks of it.

Two releases meet in this file, in the master's arguments and in its signal, so none may change.
"""

import signal
from typing import NamedTuple

from minipool.system.home import Home, read_document, write_document

# A master runs its daemons, and then itself, anew. Any other daemon exits, and leaves its jobs be.
RESTART_SIGNAL = signal.SIGUSR1
# In a node's folder while its starter is from before a restart. It holds that starter's release.
OLD_STARTER = "starter.old"


class MasterRecord(NamedTuple):
    pid: int
    incarnation: str
    release: str
    link_version: int
    python: str  # with which the next master is to start

    @classmethod
    def load(cls, home: Home) -> "MasterRecord | None":
        try:
            stored = read_document(home.root / "run" / "master.json")
        except FileNotFoundError:
            return None
        return cls(*(stored[field] for field in cls._fields))

    def save(self, home: Home) -> None:
        write_document(home.root / "run" / "master.json", self._asdict())
