"""The entry point of the `minipool` command, and of `python -m minipool`."""

import atexit
import gc

ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def spare_the_collector() -> None:
    """Looking for cycles while importing, and again at exit, is a sixth of a short command."""
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main() -> None:
    spare_the_collector()
    from minipool.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
