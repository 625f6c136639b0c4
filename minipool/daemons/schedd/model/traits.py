"""What the schedd needs from a job's ad at every start and end, worked out once a cluster."""

from minipool.daemons.schedd.model.policy import PERIODIC_RULES
from minipool.languages.classad import ClassAd
from minipool.protocol import attributes
from minipool.protocol.codes import NODE_PLACEHOLDER, SUBMIT_SIDE_UNIVERSES
from minipool.protocol.execution import MIN_LEASE_SECONDS
from minipool.protocol.job_ad.elsewhere import SANDBOX_COMMAND
from minipool.protocol.job_ad.plan import lists_inputs
from minipool.protocol.message import Ad

MAX_STATED_SECONDS = 1e9  # so that an expected start is still a date
_LIMITS = ("AllowedExecuteDuration", "AllowedJobDuration")
_EXIT_POLICY = ("OnExitHold", "OnExitRemove", "LeaveJobInQueue")

PLAIN_COLUMNS = frozenset(attributes.names("varies"))
# With only these columns, a cluster's jobs share their traits, unless one of `EVALUATED` reads one.
REQUEST_COLUMNS = PLAIN_COLUMNS | {"RequestMemory", "RequestDisk", "Requirements", "Rank"}
EVALUATED = attributes.names("bounded")
_ASKS_FOR_SANDBOX = [name for name in attributes.names("sandbox") if name != "TransferInput"]
_ASKS_FOR_CHECKPOINTS = attributes.names("checkpoint")


class Traits:
    def __init__(self, ad: ClassAd) -> None:
        self.universe = ad.integer("JobUniverse")
        self.submit_side = self.universe in SUBMIT_SIDE_UNIVERSES
        self.executable = ad.string("Cmd")
        self.cpus = max(1, ad.integer("RequestCpus", 1))
        self.lease = max(MIN_LEASE_SECONDS, ad.real("JobLeaseDuration"))
        self.success_code = ad.integer("JobSuccessExitCode")
        self.has_exit_policy = any(ad.get(name) is not None for name in _EXIT_POLICY)
        self.rules = [rule for rule in PERIODIC_RULES if ad.get(rule.name)]
        limits = [limit for name in _LIMITS if (limit := ad.real(name)) > 0]
        self.watched = bool(self.rules or limits or ad.get("LeaveJobInQueue"))
        stated = max(0.0, ad.real("EstimatedRuntime")) or min(limits, default=None)
        self.stated = stated and min(stated, MAX_STATED_SECONDS)
        self._transfer = ad.string("ShouldTransferFiles", "IF_NEEDED").upper()
        self._filesystem = ad.string("FileSystemDomain").lower()
        self.may_use_sandbox = not self.submit_side and self._transfer != "NO"
        self._wants_sandbox = SANDBOX_COMMAND not in ad and (
            lists_inputs(ad) or any(ad.get(name) not in (None, "") for name in _ASKS_FOR_SANDBOX)
        )
        self.checkpoints_files = attributes.checkpoints_files(
            self.universe, ad.get("WhenToTransferOutput"), *map(ad.get, _ASKS_FOR_CHECKPOINTS)
        )

    def needs_sandbox(self, filesystem_domain: str) -> bool:
        if not self.may_use_sandbox:
            return False
        foreign = filesystem_domain.lower() != self._filesystem
        return self._transfer == "YES" or self._wants_sandbox or foreign


def late_bound(ad: Ad) -> list[str]:
    """The attributes that hold `$$()` or `$(Node)`, which only a match can fill in."""
    return [
        name
        for name, value in ad.items()
        if isinstance(text := value["expr"] if type(value) is dict else value, str)
        and ("$$(" in text or NODE_PLACEHOLDER in text)
    ]
