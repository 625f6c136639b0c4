"""The actions that touch users' files and the spool. None is needed for the queue to be right."""

import contextlib
import itertools
import logging
import os

from minipool.daemons.schedd.model import actions
from minipool.daemons.schedd.storage.output_files import make_log, read_output
from minipool.runtime.core.context import Context
from minipool.system.files import NEVER_BLOCK
from minipool.system.home import Home, write_document
from minipool.system.rights import acting_as
from minipool.transfer import spool
from minipool.transfer.names import beside

log = logging.getLogger(__name__)


def perform_on_files(home: Home, ctx: Context[actions.Action], action: actions.FileAction) -> None:
    try:
        match action:
            case actions.ReadFile():
                _read(home, ctx, action)
            case actions.AppendLog():
                make_log(action)
            case actions.EmptyFiles(owner, paths):
                for path in paths:
                    # A node that cannot write the file reports that, with the right hold code.
                    with contextlib.suppress(OSError, ValueError), acting_as(owner):
                        os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | NEVER_BLOCK))
            case actions.SetAside(owner, paths):
                with acting_as(owner):
                    for path in filter(os.path.lexists, paths):
                        names = beside(path, "discarded")
                        os.rename(path, next(itertools.filterfalse(os.path.lexists, names)))
            case actions.PruneCheckpoints(cluster, proc, keep):
                spool.prune_checkpoints(home, cluster, proc, keep)
            case actions.SaveNodes(rows):
                write_document(home.nodes_file, {"nodes": rows})
            case actions.ClearSpool(cluster, proc):
                spool.remove_job(home, cluster, proc)
            case actions.FinishCluster(cluster):
                spool.remove_cluster(home, cluster)
    except (OSError, ValueError) as error:
        log.info("%s failed: %s", type(action).__name__, error)


def _read(home: Home, ctx: Context[actions.Action], action: actions.ReadFile) -> None:
    if action.path.startswith((f"{home.root}/output/", f"{home.spool}/")):
        action = action._replace(written=None)  # no other job has that name, so trust no clock
    data: bytes | None = b""
    try:
        data = read_output(action)
    except (OSError, ValueError) as error:
        if not (isinstance(error, FileNotFoundError) and action.answer["live"]):
            cause = getattr(error, "strerror", error)
            ctx.refuse(action.caller, f"Cannot read {action.path}: {cause}")
            return
    ctx.reply(action.caller, action.answer | {"data": data or b"", "changed": data is None})
