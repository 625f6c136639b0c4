"""The schedd's shell. The master passes the listening socket's descriptor."""

import sqlite3
import sys
from functools import partial

from minipool.daemons.schedd.core import Schedd
from minipool.daemons.schedd.handlers import nodes, relocation
from minipool.daemons.schedd.model.actions import Action, DiskState, FlushLogs
from minipool.daemons.schedd.storage import numbering
from minipool.daemons.schedd.storage.effects import Effects
from minipool.daemons.schedd.storage.files import perform_on_files
from minipool.daemons.schedd.storage.log_files import LogFiles
from minipool.daemons.schedd.storage.opening import open_queue
from minipool.daemons.schedd.storage.output_files import measure
from minipool.daemons.schedd.storage.output_folders import sweep_output
from minipool.daemons.schedd.storage.reserve import ReserveFile
from minipool.errors import MinipoolError
from minipool.membership.invitations import saved_nodes
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.runtime.core.context import Log
from minipool.runtime.net.shell import Shell
from minipool.system.home import Home, read_document
from minipool.system.memory import keep_collections_short
from minipool.transfer import spool

SWEEP_SECONDS = 3600.0


def main(descriptor: str) -> None:
    home = Home.locate()
    shell = Shell[Action, DiskState](home, SCHEDD)
    ctx, logs = shell.ctx, LogFiles()
    reserve = ReserveFile(home.queue_file.with_name("reserve"))
    try:
        store = open_queue(home, reserve)
        is_copy = numbering.skip_if_copied(home, store)
        known_nodes = saved_nodes(home)
    except MinipoolError as error:
        sys.exit(str(error))
    numbering.seal(home, store)
    move = read_document(home.move_file) if home.move_file.exists() else None
    if move:
        store.repoint_paths(move["former_path"], home.path)
    core = Schedd(ctx, shell.config, shell.identity(SCHEDD), store)
    core.state.measure = measure
    nodes.load(core.state, known_nodes, is_copy)
    shell.attach(core)
    effects = Effects(
        ctx, store, logs, reserve, partial(perform_on_files, home, ctx), shell.driver.event
    )
    if move:
        if move["is_twin"]:
            relocation.hold_for_original(core.state, move["former_path"])
            effects.perform([a for a in shell.driver.finish_turn() if type(a) is not Log])
        home.move_file.unlink()

    def sweep() -> None:
        """Deletes the files of jobs that had left at the last commit. Safe in mid-turn."""
        ctx.after(SWEEP_SECONDS, sweep)
        spool.sweep(home, store.is_queued)
        sweep_output(home, store)

    spool.reown_areas(home)
    sweep()
    ctx.after(0, keep_collections_short)  # once the loop has ended the start-up
    shell.listen(int(descriptor))
    shell.dial(COLLECTOR)
    try:
        shell.run(effects.perform)
    except sqlite3.Error as error:
        # Memory is now ahead of the disk. The master starts a new schedd from the last commit.
        shell.abort(
            f"The schedd cannot write its queue in {home.root}: {error}. Nothing was changed."
        )
    for _ in range(2):  # one round to flush the user logs, and one to record that
        logs.await_flush()
        effects.perform([FlushLogs()])
    numbering.seal(home, store)
    store.connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
