"""A daemon's own rotating log."""

import logging
import os
from logging.handlers import RotatingFileHandler
from pathlib import Path

from minipool.languages.config import Config


class _Handler(RotatingFileHandler):
    def doRollover(self) -> None:
        """The master points stdout and stderr at the log too, and they must follow it."""
        super().doRollover()
        if self.stream is not None and not os.isatty(2):
            for descriptor in (1, 2):
                os.dup2(self.stream.fileno(), descriptor)


def start_logging(path: Path, config: Config) -> None:
    handler = _Handler(
        path,
        maxBytes=config.integer("MAX_DEFAULT_LOG"),
        backupCount=max(1, config.integer("MAX_NUM_DEFAULT_LOG")),
        encoding="utf-8",
        errors="backslashreplace",
    )
    logging.raiseExceptions = False  # a full disk must not stop a daemon by way of its log
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=[handler])
