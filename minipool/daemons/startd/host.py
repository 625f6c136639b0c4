"""The startd's actions and events: what passes between its core and its shell.

The actions of one turn that are for the starter must reach it as one batch.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from minipool.daemons.startd.gpus.devices import NO_DRIVER, Discovery, Sample
from minipool.protocol.claims import Cause
from minipool.protocol.ids import Account, RunId
from minipool.protocol.message import Ad
from minipool.protocol.starter import FromStarter, ToStarter
from minipool.protocol.transfer import FromMover, ToMover

NO_CLAIM_EXIT_CODE = 99  # tells the master to stop rather than restart the startd
NOTES = "notes"  # in the node's directory, where no job can write


class Login(NamedTuple):
    """Who a job runs as. `account` is None for the startd's own, `home` if there is none."""

    name: str
    home: str | None
    account: Account | None
    passwd_entry: str = ""  # if the uid is only lent


class HostActivity(NamedTuple):
    """An event: the host's load, when it was last used by hand (wall clock), and its local time."""

    load: float
    keyboard: float
    console: float
    minute: int = 0  # since midnight
    weekday: int = 0  # Sunday is 0


class Location(NamedTuple):
    """How the ranks of a gang reach this node. `GangNode` describes the fields."""

    address: str
    network: str = ""
    shared_memory: str = ""


class Reservation(Protocol):
    port: int

    def close(self) -> None: ...


class ApptainerProbed(NamedTuple):
    """An event: its version if it works, or else the problem."""

    version: str = ""
    problem: str | None = None


NO_APPTAINER = ApptainerProbed(problem="it is not installed")


class Host(NamedTuple):
    """The facts that a startd begins with. `login` gives who runs a job of that Owner."""

    locate: Callable[[], Location]  # asked for each new link, since an address can change
    submit_side: bool
    pool_home: str
    node_directory: str
    path: str  # a job's default PATH
    platform: str
    activity: HostActivity
    login: Callable[[str], Login]
    draining: Cause | None = None
    attributes: Ad | None = None  # further facts for every slot to advertise
    variables: dict[str, str] | None = None  # defaults for every job, which may extend `path`
    gpus: Discovery | None = NO_DRIVER  # None if they must be probed for
    visible_gpus: str | None = None  # the pool's own CUDA_VISIBLE_DEVICES
    head: str = ""  # its address
    reserve_port: Callable[[], Reservation] | None = None
    apptainer: ApptainerProbed | None = NO_APPTAINER  # None if it must be probed


class MeasureActivity(NamedTuple):
    """An action, answered with `HostActivity`."""

    console_devices: list[str]


class ProbePlatform(NamedTuple):
    """An action, answered with `PlatformProbed`."""


class ProbeGpus(NamedTuple):
    """An action, answered later with `Discovery`."""


class ProbePlugins(NamedTuple):
    """An action, answered later with `PluginsProbed`."""

    paths: list[str]


class PluginsProbed(NamedTuple):
    """An event: the URL schemes that these file transfer plug-ins handle."""

    paths: list[str]
    schemes: list[str]
    problems: list[str]


class ProbeApptainer(NamedTuple):
    """An action, answered later with `ApptainerProbed`."""

    setting: str


class SampleGpus(NamedTuple):
    """An action, answered later with `Sample`."""


class SaveDrain(NamedTuple):
    """An action: keep this for the next startd's `Host.draining`."""

    cause: Cause | None


class RemoveNotes(NamedTuple):
    """An action: the mover's notes on this run are no longer needed."""

    run: RunId


class SweepNotes(NamedTuple):
    """An action: only the mover's notes on these runs are still needed."""

    runs: list[RunId]


class PlatformProbed(NamedTuple):
    """An event."""

    platform: str


class StarterLost(NamedTuple):
    """An event: later actions go to a new link, which begins with `Attached`."""


class MoverLost(NamedTuple):
    """An event: later orders go to a new mover."""


HostAction = (
    MeasureActivity
    | ProbePlatform
    | ProbePlugins
    | ProbeGpus
    | ProbeApptainer
    | SampleGpus
    | SaveDrain
    | RemoveNotes
    | SweepNotes
)
Action = ToStarter | ToMover | HostAction
Event = (
    FromStarter
    | FromMover
    | HostActivity
    | PlatformProbed
    | PluginsProbed
    | ApptainerProbed
    | Discovery
    | Sample
    | StarterLost
    | MoverLost
)
