"""The collector's shell. The master passes the listening socket's descriptor."""

import sys

from minipool.collector.core import Collector
from minipool.home import Home
from minipool.net.shell import Shell
from minipool.protocol.ids import COLLECTOR


def main(descriptor: str) -> None:
    shell = Shell(Home.locate(), COLLECTOR)
    shell.attach(Collector(shell.ctx, shell.identity(COLLECTOR), shell.config.stamp))
    shell.listen(int(descriptor))
    shell.run(lambda actions: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
