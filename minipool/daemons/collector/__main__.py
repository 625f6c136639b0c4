"""The collector's shell. The master passes the listening socket's descriptor."""

import logging
import sys
from typing import Never

from minipool.daemons.collector.core import Collector, Enrolling
from minipool.errors import MinipoolError
from minipool.membership.invitations import Invitations
from minipool.protocol.ids import COLLECTOR
from minipool.runtime.net.shell import Shell
from minipool.system.home import Home

log = logging.getLogger(__name__)


def main(descriptor: str) -> None:
    shell = Shell[Enrolling, Never](Home.locate(), COLLECTOR)
    shell.attach(Collector(shell.ctx, shell.identity(COLLECTOR), shell.config.stamp))
    shell.listen(int(descriptor))
    shell.run(lambda actions: _enrol(shell, actions))


def _enrol(shell: Shell[Enrolling, Never], actions: list[Enrolling]) -> None:
    for caller, request in actions:
        try:
            answer = Invitations(shell.home).enrol(caller.principal.name, request)
        except (MinipoolError, OSError) as error:
            log.info("Refused to enrol a key: %s", error)
            shell.ctx.refuse(caller, str(error))
        else:
            log.info("Enrolled a key for %s", answer["name"])
            shell.ctx.reply(caller, answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
