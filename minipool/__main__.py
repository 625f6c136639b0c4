"""The entry point of the `minipool` command, and of `python -m minipool`."""

from minipool.system.memory import tune_gc


def main() -> None:
    tune_gc()  # before the imports, which are most of what it saves
    from minipool.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
