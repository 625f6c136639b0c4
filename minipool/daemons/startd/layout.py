"""A node's partitionable and static slots, and the accounts of what is granted from them.

Grants outlive a change of layout. So what is free is checked on the node as a whole as well as on
the slot, and a slot that shrank may have less than nothing free.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import Grant
from minipool.daemons.startd.rules import read_rules
from minipool.daemons.startd.slot import DRAINED, DRAINING, OWNER, UNCLAIMED, Slot
from minipool.languages.classad import ClassAd
from minipool.languages.config import Config
from minipool.languages.config.gpus import GPUS
from minipool.languages.config.slots import SlotSpec, slot_layout
from minipool.protocol.claims import Claim


class ConfiguredSlot:
    """A configured slot. While a static one is claimed, the claim's ad stands in for its own."""

    def __init__(self, node: Node, config: Config, spec: SlotSpec, totals: dict[str, int]) -> None:
        self.spec = spec
        self.name = f"slot{spec.slot_id}@{node.machine}"
        self.rules = read_rules(config, spec, node.ad)
        self.grants: dict[str, Grant] = {}
        self.free = dict(spec.resources)
        self.rules.ad.update(
            {
                "SlotID": spec.slot_id,
                "SlotType": "Partitionable" if spec.partitionable else "Static",
                "PartitionableSlot": spec.partitionable,
                "DynamicSlot": False,
                "MachineResources": " ".join(spec.resources),
                **{f"Total{name}": amount for name, amount in totals.items()},
                **{f"TotalSlot{name}": amount for name, amount in spec.resources.items()},
            }
        )
        if GPUS in spec.devices:
            described = node.gpus.slot_attributes(spec.devices[GPUS], spec.partitionable)
            self.rules.ad.update({k: v for k, v in described.items() if k not in self.rules.ad})
        self.slot = Slot(node, self.name, self.rules)

    def account(self, grant: Grant, sign: int) -> None:
        for name in self.free:
            self.free[name] -= sign * grant.resources.get(name, 0)
        if sign > 0:
            self.grants[grant.claim.id] = grant
        else:
            del self.grants[grant.claim.id]
        self.show()

    def show(self) -> None:
        free = {name: max(0, amount) for name, amount in self.free.items()}
        self.slot.show(free, {name: list(units) for name, units in self.spec.devices.items()})
        if self.spec.partitionable:
            self.slot.ad["NumDynamicSlots"] = len(self.grants)

    def update_state(self, node_is_busy: bool) -> bool:
        """Moves between Owner, Unclaimed and Drained. Returns whether it did."""
        slot = self.slot
        if draining := slot.node.draining:
            return slot.enter(DRAINING if node_is_busy else DRAINED, draining.message)
        state = OWNER if slot.holds("IsOwner") else UNCLAIMED
        return state != slot.state and slot.enter(state, slot.explain("IsOwner"))

    def admits_again(self, grant: Grant, job: ClassAd) -> bool:
        """Whether it would take the job if the grant were handed back, as the negotiator asks."""
        free = {name: amount + grant.resources.get(name, 0) for name, amount in self.free.items()}
        return ClassAd(free, self.slot.ad).boolean("Requirements", target=job)


class SlotLayout:
    def __init__(self, node: Node, config: Config) -> None:
        serves_jobs = config.integer("NUM_CPUS") > 0 or not node.host.submit_side
        self._gpus = gpus = node.gpus
        specs = slot_layout(config, gpus.units if gpus.is_managed else None) if serves_jobs else []
        for spec in specs:
            if spec.partitionable:
                spec.resources.update(gpus.models(spec.devices.get(GPUS, ())))
        self.totals: Counter[str] = Counter()
        self._devices: Counter[tuple[str, str]] = Counter()  # those that are free
        for spec in specs:
            self.totals.update(spec.resources)
            self._devices.update(self._units(spec.devices))
        self._free = Counter(self.totals)
        node.ad["TotalSlots"] = len(specs)
        if unused := len(gpus.units) - self.totals[GPUS]:
            node.ad["GPUsProblem"] = f"the SLOT_TYPE settings leave {unused} in no slot"
        configured = (ConfiguredSlot(node, config, spec, self.totals) for spec in specs)
        self.slots = {parent.name: parent for parent in configured}
        for parent in self.slots.values():
            parent.show()

    def offer(self, parent: ConfiguredSlot, claim: Claim, job: ClassAd) -> Grant | str:
        """What the claim would get, or why there is no room for it."""
        spec = parent.spec
        if not spec.partitionable and parent.grants:
            return f"{parent.name} is already claimed"
        spelling = {name.lower(): name for name in spec.resources}
        asked = {spelling.get(name.lower(), name): n for name, n in claim.resources.items()}
        resources = dict.fromkeys(spec.resources, 0) | asked
        for name, amount in resources.items():
            free = max(0, parent.free.get(name, 0))
            if not 0 <= amount <= free:
                return f"{parent.name} has {free} {name} free, and the claim needs {amount}"
        if not spec.partitionable:
            resources = dict(spec.resources)
        devices = {name: self._free_devices(parent, name) for name in spec.devices}
        if spec.partitionable and 0 < resources.get(GPUS, 0) <= len(devices.get(GPUS, ())):
            devices[GPUS] = self._gpus.choose(devices[GPUS], resources, job, parent.slot.ad)
            if len(devices[GPUS]) < resources[GPUS]:
                return f"the GPUs of {parent.name} that suit the job are in use"
        for name, amount in resources.items():
            if amount > max(0, len(devices[name]) if name in devices else self._free[name]):
                return f"jobs from before a reconfig still use the {name} of {parent.name}"
        return Grant(claim, resources, {n: units[: resources[n]] for n, units in devices.items()})

    def account(self, grant: Grant, sign: int) -> None:
        """Takes (1) or returns (-1) a grant."""
        for name, amount in grant.resources.items():
            self._free[name] -= sign * amount
        for unit in self._units(grant.devices):
            self._devices[unit] -= sign
        if parent := self.slots.get(grant.claim.slot):
            parent.account(grant, sign)

    def validate(self, grants: list[Grant]) -> None:
        for name, total in self.totals.items():
            assert self._free[name] == total - sum(g.resources.get(name, 0) for g in grants)
        for parent in self.slots.values():
            own = {grant.claim.id for grant in grants if grant.claim.slot == parent.name}
            assert parent.grants.keys() == own

    @property
    def overcommitted(self) -> bool:
        slots = (amount for each in self.slots.values() for amount in each.free.values())
        return any(free < 0 for free in (*self._free.values(), *self._devices.values(), *slots))

    def _free_devices(self, parent: ConfiguredSlot, resource: str) -> list[str]:
        """The slot's free devices of a resource. One that is listed twice may be given twice."""
        units = Counter(parent.spec.devices[resource])
        for grant in parent.grants.values():
            units.subtract(unit for name, unit in self._units(grant.devices) if name == resource)
        on_node = Counter({unit: self._devices[resource, unit] for unit in units})
        return list((units & on_node).elements())

    def _units(self, devices: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
        return [
            (resource, self._gpus.own_name(unit) if resource == GPUS else unit)
            for resource, units in devices.items()
            for unit in units
        ]
