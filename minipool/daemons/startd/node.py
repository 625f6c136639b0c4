"""What every slot and run of a node shares: settings, measurements and the link to the schedd."""

import math

from minipool.checkpoint.platform import processor_attributes
from minipool.daemons.startd.gpus.devices import Discovery
from minipool.daemons.startd.gpus.offer import GpuOffer
from minipool.daemons.startd.host import Action, ApptainerProbed, Host, HostActivity
from minipool.daemons.startd.record import RunState
from minipool.daemons.startd.settings import Settings
from minipool.languages.classad import ClassAd
from minipool.languages.config import Config
from minipool.protocol.claims import Cause
from minipool.protocol.ids import SCHEDD, RunId
from minipool.protocol.job_ad import urls
from minipool.protocol.message import Message
from minipool.runtime.core.context import Context

LOAD_SECONDS = 60.0  # the time constant of the kernel's one-minute load average
ROUTINE_LINES_PER_SECOND = 40

# What changes by itself, in lower case.
MEASURED = frozenset(
    {"loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg"}
    | {"keyboardidle", "consoleidle", "clockmin", "clockday"}
)

# HTCondor's names for the images that a node can run. Apptainer runs them all.
_IMAGE_KINDS = (
    "HasContainer",
    "HasSingularity",
    "HasSIF",
    "HasSandboxImage",
    "HasDockerURL",
    "HasDocker",
)


class Node:
    """One machine. `ad` is under every slot's ad, so a slot's own attributes override it."""

    def __init__(self, ctx: Context[Action], machine: str, host: Host, config: Config) -> None:
        self.ctx = ctx
        self.machine = machine
        self.host = host
        self.settings = Settings(config)
        self._described = ClassAd(host.attributes)
        self.ad = ClassAd({"MyType": "Machine", "Machine": machine, "HasFileTransfer": True})
        self.linked = False  # the schedd has had `Hello` on the present link
        self.draining: Cause | None = None
        self.shutdown: Cause | None = None
        self.changed_records: dict[RunId, RunState] = {}  # saved at the end of the turn
        self.cpu_seconds = 0.0  # used by jobs since the last measurement
        self._job_load = 0.0
        self._measured_at = ctx.now
        self._routine_lines = 0
        self.set_draining(host.draining)
        self.set_platform(host.platform)
        self.ad["HasCRIU"] = False
        self.set_probing("CRIU", True)
        self.set_plugins([], [])
        self.set_apptainer(host.apptainer or ApptainerProbed())
        self.set_gpus(config, host.gpus)
        self.measured(host.activity)

    @property
    def platform(self) -> str:
        return self.ad.string("CheckpointPlatform")

    def tell_schedd(self, message: Message) -> None:
        if self.linked:
            self.ctx.send(SCHEDD, message)

    def set_draining(self, cause: Cause | None) -> None:
        self.draining = cause
        self.ad["Draining"] = cause is not None
        self._set_optional("DrainReason", cause.message if cause else None)

    def set_platform(self, probed: str) -> bool:
        """Takes a probed checkpoint platform. Returns whether the advertised value changed."""
        self.probed_platform = probed
        before, platform = self.platform, self.settings.platform or probed
        self.ad["CheckpointPlatform"] = platform
        self.ad.parent = ClassAd(processor_attributes(probed), self._described)
        if platform != before:
            self.ctx.log(f"The checkpoint platform is {platform}")
        return platform != before

    def set_probing(self, probe: str, under_way: bool) -> None:
        """Advertises that a probe has yet to answer, so that nobody takes it to have failed."""
        others = set(self.ad.get("Probing") or ()) - {probe}
        self._set_optional("Probing", sorted(others | {probe} if under_way else others) or None)

    def set_gpus(self, config: Config, found: Discovery | None) -> None:
        """`found` is None until the first probe has answered."""
        self.gpus_found = found
        self.gpus = GpuOffer(self.machine, config, found, self.host.visible_gpus)
        for name, text in self.gpus.node_attributes().items():
            self._set_optional(name, text)

    def set_criu(self, problem: str | None) -> None:
        self.ad["HasCRIU"] = problem is None
        self._set_optional("CRIUProblem", problem)
        self.set_probing("CRIU", False)

    def set_plugins(self, schemes: list[str], problems: list[str]) -> None:
        self.ad["HasFileTransferPluginMethods"] = ",".join(sorted({*urls.BUILT_IN, *schemes}))
        self._set_optional("FileTransferPluginProblem", "; ".join(problems) or None)
        self.set_probing(urls.PROBE, False)

    def set_apptainer(self, found: ApptainerProbed) -> None:
        for name in _IMAGE_KINDS:
            self._set_optional(name, bool(found.version) or None)
        self._set_optional("SingularityVersion", found.version or None)
        self._set_optional("ContainerProblem", found.problem)
        self.set_probing("Apptainer", False)

    def set_limits(self, enforced: list[str], problem: str | None) -> None:
        self.ad["EnforcedLimits"] = ",".join(enforced)
        self._set_optional("LimitsProblem", problem)

    def measured(self, activity: HostActivity) -> None:
        elapsed = self.ctx.now - self._measured_at
        if elapsed > 0:
            kept = math.exp(-elapsed / LOAD_SECONDS)
            self._job_load = self._job_load * kept + self.cpu_seconds / elapsed * (1 - kept)
            # A new startd learns of all that its jobs have ever used at once.
            self._job_load = min(self._job_load, activity.load + 1)
            self._measured_at, self.cpu_seconds = self.ctx.now, 0.0
        load, job_load = round(activity.load, 2), round(min(self._job_load, activity.load), 2)
        self.ad.update(
            {
                "LoadAvg": load,
                "TotalLoadAvg": load,
                "CondorLoadAvg": job_load,
                "TotalCondorLoadAvg": job_load,
                "KeyboardIdle": max(0, int(self.ctx.wall - activity.keyboard)),
                "ConsoleIdle": max(0, int(self.ctx.wall - activity.console)),
                "ClockMin": activity.minute,
                "ClockDay": activity.weekday,
            }
        )

    def may_log_routine(self) -> bool:
        """Whether there is room for a line that every job causes. The rest are only counted."""
        if not self._routine_lines:
            self.ctx.after(1.0, self._summarise)
        self._routine_lines += 1
        return self._routine_lines <= ROUTINE_LINES_PER_SECOND

    def _summarise(self) -> None:
        omitted, self._routine_lines = self._routine_lines - ROUTINE_LINES_PER_SECOND, 0
        if omitted > 0:
            self.ctx.log(f"{omitted} more transitions in the last second, as jobs began and ended")

    def _set_optional(self, name: str, value: bool | str | list[str] | None) -> None:
        if value is None:
            del self.ad[name]
        else:
            self.ad[name] = value
