"""One slot ad, with the state and activity that it shows."""

from collections.abc import Iterable
from functools import cached_property

from minipool.daemons.startd.explain import explain
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.rules import Rules
from minipool.languages.classad import ClassAd, format_ad, is_true, value_to_plain
from minipool.protocol.message import Ad

State = tuple[str, str]

OWNER: State = ("Owner", "Idle")
UNCLAIMED: State = ("Unclaimed", "Idle")
MATCHED: State = ("Matched", "Idle")
IDLE: State = ("Claimed", "Idle")
BUSY: State = ("Claimed", "Busy")
SUSPENDED: State = ("Claimed", "Suspended")
RETIRING: State = ("Claimed", "Retiring")
VACATING: State = ("Preempting", "Vacating")
KILLING: State = ("Preempting", "Killing")
DRAINING: State = ("Drained", "Retiring")
DRAINED: State = ("Drained", "Idle")

JOB_ATTRIBUTES = (
    "JobId",
    "JobStart",
    "TotalJobRunTime",
    "CpusUsage",
    "GPUsUsage",
    "GPUsAverageUsage",
    "GPUsMemoryUsage",
)

_ROUTINE = frozenset({UNCLAIMED, MATCHED, IDLE, BUSY})


class Slot:
    def __init__(self, node: Node, name: str, rules: Rules, state: State = OWNER) -> None:
        self.node = node
        self.name = name
        self.rules = rules
        self.state = state
        now = int(node.ctx.wall)
        entered = {"EnteredCurrentState": now, "EnteredCurrentActivity": now}
        self.ad = ClassAd({"Name": name, "State": state[0], "Activity": state[1]} | entered)
        self.ad.parent = rules.ad

    def follow(self, name: str, rules: Rules) -> None:
        """Takes the name and rules of a new configuration. The state and its timers stay."""
        self.name, self.rules, self.ad.parent = name, rules, rules.ad
        self.ad["Name"] = name

    def take_over(self, other: "Slot") -> None:
        """Takes the state of the ad that stood in for this one while it was claimed."""
        self.state = other.state
        for name in ("State", "Activity", "EnteredCurrentState", "EnteredCurrentActivity"):
            self.ad[name] = other.ad[name]

    def enter(self, state: State, cause: str) -> bool:
        """Moves to a state and activity. Returns whether that is a change."""
        before, node, ad = self.state, self.node, self.ad
        if state == before:
            return False
        self.state = state
        now = int(node.ctx.wall)
        if state[0] != before[0]:
            ad["State"], ad["EnteredCurrentState"] = state[0], now
        ad["Activity"], ad["EnteredCurrentActivity"] = state[1], now
        if state not in _ROUTINE or before not in _ROUTINE or node.may_log_routine():
            node.ctx.log(f"{self.name}: {'/'.join(before)} -> {'/'.join(state)}: {cause}")
        return True

    def holds(self, attribute: str, job: ClassAd | None = None) -> bool:
        return is_true(self.ad.evaluate(attribute, job))

    def explain(self, attribute: str, job: ClassAd | None = None) -> str:
        return explain(attribute, self.rules, self.ad, job)

    def refusal(self, job: ClassAd) -> str | None:
        """Why the slot's Requirements turn this job down, if they do."""
        if self.holds("Requirements", job):
            return None
        check = "IsValidCheckpointPlatform" if self.holds("Start", job) else "Start"
        return self.explain(check, job)

    def show(self, resources: dict[str, int], devices: dict[str, list[str]]) -> None:
        self.ad.update(resources)
        self.ad.update({f"Assigned{name}": ",".join(units) for name, units in devices.items()})

    def hide(self, resources: Iterable[str]) -> None:
        for name in resources:
            del self.ad[name], self.ad[f"Assigned{name}"]

    def latch(self) -> None:
        for name, expr in self.rules.latches.items():
            value = expr.evaluate(self.ad)
            plain = int(value) if isinstance(value, bool) else value_to_plain(value)
            if f"{name}Time" not in self.ad or self.ad.get(f"{name}Value") != plain:
                self.ad.update({f"{name}Value": plain, f"{name}Time": int(self.node.ctx.wall)})

    @cached_property
    def text(self) -> str:
        """The ad for a claim's jobs to read. It is made once, so it leaves out any one job's."""
        lasting = {name: v for name, v in self.published().items() if name not in JOB_ATTRIBUTES}
        return format_ad(lasting) + "\n"

    def published(self) -> Ad:
        return self.ad.to_plain()
