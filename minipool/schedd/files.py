"""The actions that touch users' files and the spool. None is needed for the queue to be right."""

import contextlib
import logging
import os
import re
import shutil
import time
from typing import Any

from minipool.core.context import Context
from minipool.home import Home
from minipool.net.rights import acting_as
from minipool.schedd.actions import (
    ClearSpool,
    EmptyFiles,
    FinishCluster,
    PruneCheckpoints,
    ReadFile,
)
from minipool.schedd.database import Reader
from minipool.schedd.log_files import NEVER_BLOCK, read_as
from minipool.transfer import spool

OUTPUT_RETENTION_SECONDS = 86_400  # from when the job that used the folder left the queue
_OUTPUT_FOLDER = re.compile(rb"/output/([0-9a-f]+)/")

log = logging.getLogger(__name__)


def touch_files(home: Home, ctx: Context, action: Any) -> None:
    try:
        match action:
            case ReadFile():
                _read(ctx, action)
            case EmptyFiles(owner, paths):
                for path in paths:
                    # A node that cannot write the file reports that, with the right hold code.
                    with contextlib.suppress(OSError, ValueError), acting_as(owner):
                        os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | NEVER_BLOCK))
            case PruneCheckpoints(cluster, proc, keep):
                spool.prune_checkpoints(home, cluster, proc, keep)
            case ClearSpool(cluster, proc):
                spool.remove_job(home, cluster, proc)
            case FinishCluster(cluster):
                spool.remove_cluster(home, cluster)
    except OSError as error:
        log.info("%s failed: %s", type(action).__name__, error)


def sweep_output(home: Home, reader: Reader) -> None:
    """Removes the folders of `run` and of executors whose clients were killed."""
    before = time.time() - OUTPUT_RETENTION_SECONDS
    old = {}
    for folder in (home.root / "output").glob("*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_mtime < before:
                old[os.fsencode(folder.name)] = folder
    for record in reader.records_since(before) if old else ():
        for name in _OUTPUT_FOLDER.findall(record):
            old.pop(name, None)
    for folder in old.values():
        shutil.rmtree(folder, ignore_errors=True)


def _read(ctx: Context, action: ReadFile) -> None:
    data = b""
    try:
        data = read_as(action.owner, action.path, action.offset, action.limit)
    except (OSError, ValueError) as error:
        if not (isinstance(error, FileNotFoundError) and action.answer["live"]):
            cause = getattr(error, "strerror", error)
            ctx.refuse(action.caller, f"Cannot read {action.path}: {cause}")
            return
    ctx.reply(action.caller, action.answer | {"data": data})
