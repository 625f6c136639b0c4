"""The negotiator's shell."""

import logging
import sys
from typing import Never

from minipool.daemons.negotiator.accounts import SaveAccounts
from minipool.daemons.negotiator.core import Negotiator
from minipool.daemons.negotiator.store import load_accounts, save_accounts
from minipool.errors import MinipoolError
from minipool.protocol.ids import COLLECTOR, NEGOTIATOR, SCHEDD
from minipool.runtime.net.shell import Shell
from minipool.system.home import Home

log = logging.getLogger(__name__)


def main() -> None:
    shell = Shell[SaveAccounts, Never](Home.locate(), NEGOTIATOR)
    path = shell.home.accounts_file
    try:
        saved = load_accounts(path)
    except MinipoolError as error:
        log.info("%s", error)
        sys.exit(str(error))

    def perform(actions: list[SaveAccounts]) -> None:
        for action in actions[-1:]:
            try:
                save_accounts(path, action.accounts)
            except OSError as error:  # a full disk must not stop matching
                log.info("Could not save %s: %s", path, error.strerror)

    shell.attach(Negotiator(shell.ctx, shell.identity(), shell.config, saved))
    shell.dial(COLLECTOR)
    shell.dial(SCHEDD)
    shell.run(perform)


if __name__ == "__main__":
    main()
