"""A daemon's own rotating log."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from minipool.config import Config


def start_logging(path: Path, config: Config) -> None:
    handler = RotatingFileHandler(
        path,
        maxBytes=config.integer("MAX_DEFAULT_LOG"),
        backupCount=max(1, config.integer("MAX_NUM_DEFAULT_LOG")),
        encoding="utf-8",
        errors="backslashreplace",
    )
    logging.raiseExceptions = False  # a full disk must not stop a daemon by way of its log
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=[handler])
