"""What `minipool.checkpoint` and a startd say to each other over the job channel.

The library numbers its saves, as generations, from 1 in each start of the job. It reports
`Saved` once every rank has written its file, and then waits for `RELEASE`. Any rank may send a
note, and each is safe to repeat.
"""

from typing import NamedTuple

DIRECTORY_VARIABLE = "MINIPOOL_CHECKPOINT_DIR"

LISTENING = "listening"
SAVED = "saved"
WANTED = "wanted"
RELEASE = "release"  # carries a generation

# What the pool wants of a rank. The highest demand of all the ranks is the one that is met.
NOTHING, SAVE, SAVE_AND_LEAVE = range(3)


class Listening(NamedTuple):
    active: bool
    interval: float | None


class Saved(NamedTuple):
    """Every rank has written its state. They agree on `final`, so all nodes stop at one save."""

    generation: int
    final: bool
    error: str | None


class Wanted(NamedTuple):
    """Asks for a save. A final request stands until met; another lapses with its generation."""

    generation: int
    final: bool
