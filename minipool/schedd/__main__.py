"""The schedd's shell. The master passes the listening socket's descriptor."""

import sqlite3
import sys

from minipool.errors import MinipoolError
from minipool.home import Home
from minipool.net.shell import Shell
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.schedd.core import Schedd
from minipool.schedd.database import open_database
from minipool.schedd.effects import Effects
from minipool.schedd.store import Store
from minipool.transfer import spool


def main(descriptor: str) -> None:
    home = Home.locate()
    shell = Shell(home, SCHEDD)
    try:
        store = Store(open_database(home.queue_file))
    except MinipoolError as error:
        sys.exit(str(error))
    core = Schedd(shell.ctx, shell.config, shell.identity(SCHEDD), store)
    effects = Effects(home, shell.ctx, store)

    def is_queued(number: int, proc: int | None) -> bool:
        cluster = core.state.queue.clusters.get(number)
        return cluster is not None and (proc is None or cluster.holds(proc))

    spool.sweep(home, is_queued)
    shell.attach(core)
    shell.listen(int(descriptor))
    shell.dial(COLLECTOR)
    try:
        shell.run(effects.perform)
        effects.logs.close()
    except sqlite3.OperationalError as error:
        # Memory is now ahead of the disk. The master starts a new schedd from the last commit.
        shell.abort(
            f"The schedd cannot write its queue in {home.root}: {error}. Nothing was changed."
        )
    store.connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
