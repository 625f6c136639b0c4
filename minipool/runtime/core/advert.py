"""The ad by which a daemon shows up in `status --daemons`."""

from typing import NamedTuple

from minipool.protocol.message import Ad
from minipool.version import __version__


class Identity(NamedTuple):
    """What a core cannot find out about its own process."""

    machine: str
    pid: int
    address: str = ""


def daemon_ad(my_type: str, name: str, identity: Identity, started: float, stamp: str) -> Ad:
    """A daemon's own ad. By `stamp`, `reconfig` can tell which configuration is in force."""
    return {
        "MyType": my_type,
        "Name": name,
        "Machine": identity.machine,
        "Pid": identity.pid,
        "MyAddress": identity.address,
        "DaemonStartTime": int(started),
        "ConfigStamp": stamp,
        "MinipoolVersion": __version__,
    }
