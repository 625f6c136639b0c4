"""All of a node's slots: grants and ends claims, and gives each claim a slot ad of its own."""

from collections.abc import Callable, Iterator
from itertools import count

from minipool.daemons.startd import slot as states
from minipool.daemons.startd.adverts import Adverts
from minipool.daemons.startd.layout import Layout
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import Grant
from minipool.daemons.startd.rules import submit_side_rules
from minipool.daemons.startd.slot import Slot
from minipool.daemons.startd.tenancy import Tenancy
from minipool.languages.classad import ClassAd
from minipool.languages.config import Config
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.message import Ad


class Slots:
    def __init__(
        self, node: Node, config: Config, adverts: Adverts, on_vacancy: Callable[[], None]
    ) -> None:
        self._node = node
        self._adverts = adverts
        self._on_vacancy = on_vacancy
        self._no_policy = submit_side_rules(node.ad)
        self._names: dict[str, Tenancy] = {}  # the advertised claims, by their slots' names
        self.claims: dict[str, Tenancy] = {}
        self.layout = Layout(node, config)
        self.review()

    @property
    def are_unclaimed(self) -> bool:
        return not self._names

    def reconfigure(self, config: Config) -> None:
        """Claims keep what they have. One whose slot has changed takes no further job."""
        old, self.layout = self.layout.partitions, Layout(self._node, config)
        for name, partition in self.layout.partitions.items():
            if name in old and old[name].spec.partitionable == partition.spec.partitionable:
                partition.slot = old[name].slot
                partition.slot.follow(name, partition.rules)
                partition.show()
        for tenancy in self._names.values():
            self.layout.account(tenancy.grant, 1)
        self.reseat()
        for tenancy in list(self.claims.values()):
            tenancy.closing = "the node has been reconfigured"
            tenancy.close_if_idle(tenancy.closing)
        self.poll()

    def reseat(self) -> None:
        """Names the claims' slots afresh. They keep their names where they can."""
        tenancies, self._names = list(self._names.values()), {}
        for tenancy in tenancies:
            self._place(tenancy)
        self.review()
        self._adverts.changed()

    def grant(self, claim: Claim, job_ad: Ad) -> Tenancy | str:
        """The new claim, or why it is refused."""
        job = ClassAd(job_ad)
        grant = self._offer(claim, job)
        if isinstance(grant, str):
            return grant
        tenancy = self.admit(grant)
        tenancy.show_owner(job)
        tenancy.slot.enter(states.MATCHED, f"matched to {claim.submitter}")
        tenancy.slot.enter(states.IDLE, f"claim {claim.id} granted")
        return tenancy

    def admit(self, grant: Grant) -> Tenancy:
        """With no check: also for the grants of the startd before this one."""
        partition = self.layout.partitions.get(grant.claim.slot)
        state = partition.slot.state if partition else states.UNCLAIMED
        slot = Slot(self._node, f"{SUBMIT_SIDE_SLOT}@{self._node.machine}", self._no_policy, state)
        tenancy = self.claims[grant.claim.id] = Tenancy(grant, slot, self._adverts, self._remove)
        if tenancy.is_advertised:
            self.layout.account(grant, 1)
            self._place(tenancy)
            self._adverts.changed()
        return tenancy

    def poll(self) -> None:
        for tenancy in list(self._names.values()):
            tenancy.poll()
        self.review()

    def review(self) -> None:
        for partition in self.layout.partitions.values():
            partition.slot.latch()
            if partition.name not in self._names and partition.review(bool(self._names)):
                self._adverts.changed()

    def ads(self) -> Iterator[Ad]:
        for partition in self.layout.partitions.values():
            if partition.name not in self._names:
                yield partition.slot.published()
        for tenancy in self._names.values():
            yield tenancy.slot.published()

    def validate(self) -> None:
        advertised = [tenancy for tenancy in self.claims.values() if tenancy.is_advertised]
        assert {tenancy.slot.name: tenancy for tenancy in advertised} == self._names
        assert all(tenancy.is_open for tenancy in self.claims.values())
        self.layout.validate([tenancy.grant for tenancy in advertised])
        # Only claims from before a reconfig or a restart can hold more than there is.
        assert not self.layout.overcommitted or any(tenancy.closing for tenancy in advertised)

    def _offer(self, claim: Claim, job: ClassAd) -> Grant | str:
        node = self._node
        if node.leaving:
            return node.leaving.message
        if claim.slot == SUBMIT_SIDE_SLOT and node.host.submit_side:
            return Grant(claim, {}, {})
        if node.draining:
            return node.draining.message
        partition = self.layout.partitions.get(claim.slot)
        if partition is None:
            return f"{node.machine} has no slot {claim.slot}"
        grant = self.layout.offer(partition, claim)
        return grant if isinstance(grant, str) else partition.slot.refusal(job) or grant

    def _place(self, tenancy: Tenancy) -> None:
        """A claim whose static slot a reconfig has taken away shows as a dynamic slot."""
        grant, slot, partitions = tenancy.grant, tenancy.slot, self.layout.partitions
        partition = partitions.get(grant.claim.slot)
        name = grant.claim.slot
        dynamic = not partition or partition.spec.partitionable or name in self._names
        if dynamic:
            prefix, _, machine = name.partition("@")
            numbers = (n for n in count(1) if f"{prefix}_{n}@{machine}" not in self._names)
            if not grant.number or f"{prefix}_{grant.number}@{machine}" in self._names:
                grant.number = next(numbers)
            name = f"{prefix}_{grant.number}@{machine}"
        governor = partition or next(iter(partitions.values()), None)
        slot.follow(name, governor.rules if governor else self._no_policy)
        slot.show(grant.resources, grant.devices)
        slot.ad.update({f"TotalSlot{name}": amount for name, amount in grant.resources.items()})
        kind = "Dynamic" if dynamic else "Static"
        slot.ad.update({"SlotType": kind, "PartitionableSlot": False, "DynamicSlot": dynamic})
        slot.latch()
        self._names[name] = tenancy

    def _remove(self, tenancy: Tenancy) -> None:
        del self.claims[tenancy.grant.claim.id]
        if not tenancy.is_advertised:
            return
        del self._names[tenancy.slot.name]
        self.layout.account(tenancy.grant, -1)
        if partition := self.layout.partitions.get(tenancy.slot.name):
            partition.slot.take_over(tenancy.slot)
            partition.review(bool(self._names))
        if self._node.draining:
            self.review()
        self._adverts.changed()
        self._on_vacancy()
